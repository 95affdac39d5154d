import { setTimeout as sleep } from 'node:timers/promises';
import { DefaultMQProducer, MQAdmin } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

/** What an example consumes from. */
export interface Shop extends AsyncDisposable {
  readonly namesrvAddr: string | undefined;
  readonly topic: string;
  readonly consumerGroup: string;
  readonly producer: DefaultMQProducer;
  /** How many messages the group has not committed. */
  lag(): Promise<number>;
}

/** A new topic with the orders 1 to `count`: on the cluster that NAMESRV_ADDR names, or else on a mock. */
export async function openShop(count: number): Promise<Shop> {
  const mock = process.env.NAMESRV_ADDR ? undefined : await MockCluster.start();
  const namesrvAddr = mock?.namesrvAddr;
  const run = `${Date.now()}-${process.pid}`;
  const [topic, consumerGroup] = [`orders-${run}`, `billing-${run}`];
  const admin = new MQAdmin({ namesrvAddr });
  await admin.createTopic(topic, { queues: 2 });
  const producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr });
  await producer.start();
  await Promise.all(Array.from({ length: count }, (_, index) => producer.send({ topic, body: String(index + 1) })));
  return {
    ...{ namesrvAddr, topic, consumerGroup, producer },
    lag: async () => (await admin.lag(consumerGroup, { topic })).reduce((sum, queue) => sum + queue.lag, 0),
    async [Symbol.asyncDispose]() {
      await Promise.all([producer.shutdown(), admin.shutdown()]);
      await mock?.stop();
    },
  };
}

/** Waits for a condition, for 30 s at most. */
export async function until(condition: () => boolean | Promise<boolean>): Promise<void> {
  const deadline = AbortSignal.timeout(30_000);
  while (!(await condition())) await sleep(20, undefined, { signal: deadline });
}
