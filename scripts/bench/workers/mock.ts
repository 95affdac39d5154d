import { performance } from 'node:perf_hooks';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';
import type { Job, Measurement } from '../job';
import { checksum, cpuMicros, Meter, serve } from './meter';

const PUBLISH_AT_ONCE = 1000;

async function start(): Promise<Measurement> {
  const began = performance.now();
  const cluster = await MockCluster.start({ topics: { bench: 8 } });
  const elapsedMs = performance.now() - began;
  await cluster.stop();
  return { count: 0, checksum: 0, elapsedMs };
}

/** Times all of it, from the cluster's start to the last commit. */
async function drain({ count, bodyBytes, group }: Job): Promise<Measurement> {
  const [began, cpuBefore] = [performance.now(), cpuMicros()];
  const cluster = await MockCluster.start({ topics: { bench: 8 } });
  const body = Buffer.alloc(bodyBytes, 'x');
  let published = 0;
  for (let first = 0; first < count; first += PUBLISH_AT_ONCE) {
    const keys = Array.from({ length: Math.min(PUBLISH_AT_ONCE, count - first) }, (_, index) => `key-${first + index}`);
    cluster.publish(keys.map((key) => ({ topic: 'bench', tags: 'sent', keys: key, body })));
    for (const key of keys) published += checksum(body, 'sent', key);
  }
  const meter = new Meter(count, false);
  const consumer = new DefaultMQPushConsumer({ consumerGroup: group, namesrvAddr: cluster.namesrvAddr });
  consumer.subscribe('bench', '*', (messages) => {
    for (const message of messages) meter.add(checksum(message.body, message.tags, message.keys[0]));
  });
  await consumer.start();
  await cluster.waitForIdle(group, { timeoutMs: 120_000 });
  const elapsedMs = performance.now() - began;
  const cpuUs = (cpuMicros() - cpuBefore) / count;
  await consumer.shutdown();
  await cluster.stop();
  const tally = meter.tally();
  if (tally.count !== count || tally.checksum !== published)
    throw new Error('What was consumed is not what was published.');
  return { ...tally, rate: (count * 1000) / elapsedMs, elapsedMs, cpuUs };
}

serve((job) => (job.mode === 'start' ? start() : drain(job)));
