import type { DefaultMQProducer } from '../../packages';
import { messageOf } from '../../packages/support/errors';
import { type Send, TAGS } from './history';
import { Host } from './machine/host';
import type { Stage } from './stage';
import type { Producer } from './world';

export const PRODUCER = { name: 'producer', address: '10.0.1.1', latencyMs: 1, skewMs: 0 };
const SHARDING_KEYS = ['k1', 'k2', 'k3', 'k4', 'k5', 'k6', 'k7'];

/** Runs a process that sends to every topic until the run closes. Resolves when it has exited. */
export async function produce(stage: Stage): Promise<void> {
  const host = new Host(stage, PRODUCER);
  const { DefaultMQProducer } = stage.programs.client(host.platform);
  const producer = new DefaultMQProducer({ ...stage.clientOptions(host), producerGroup: 'producers' });
  await producer.start();
  await Promise.all(stage.world.producers.map((plan) => sendBursts(stage, host, producer, plan)));
  await producer.shutdown();
  await stage.checkLeftovers(host);
  host.end();
}

async function sendBursts(stage: Stage, host: Host, producer: DefaultMQProducer, plan: Producer): Promise<void> {
  const { scheduler, history, trace } = stage;
  const { topic, keyed, burst } = plan;
  const dice = stage.dice.fork(`sends to ${topic}`);
  while (history.closedAt === Infinity) {
    // After the faults, the messages that are put in every queue carry the checks, so few are needed here.
    for (let count = scheduler.now < history.calmAt ? dice.between(1, burst) : 1; count > 0; count--) {
      const key = `m${history.sends.length}`;
      const shardingKey = keyed ? dice.pick(SHARDING_KEYS) : undefined;
      const send: Send = { key, topic, shardingKey, from: scheduler.now, to: Infinity, acknowledged: false };
      history.sends.push(send);
      void producer
        .send({ topic, shardingKey, tags: dice.pick(TAGS), body: stage.bodyFor(key) })
        .then(
          () => (send.acknowledged = true),
          (error: unknown) => trace.detail(host.name, `could not send ${key}: ${messageOf(error)}`),
        )
        .then(() => (send.to = scheduler.now));
    }
    await host.sleep(dice.between(100, 900));
  }
}
