import { performance } from 'node:perf_hooks';
import { DefaultMQProducer, DefaultMQPushConsumer } from 'rocketmq-remoting';
import type { Job, Measurement } from '../job';
import { connection } from './connection';
import { checksum, Meter, serve } from './meter';

// Transactions, and request and reply. The twin of BenchProducer.java.

/** Makes `count` calls, `inFlight` at a time. With one in flight it gives the round trip, and otherwise the rate. */
async function measure(job: Job, call: (key: string) => Promise<number>): Promise<Measurement> {
  const { count, inFlight = 1 } = job;
  const meter = new Meter(count, inFlight > 1);
  const times: number[] = [];
  let next = 0;
  const caller = async (): Promise<void> => {
    while (next < count) {
      const startedAt = performance.now();
      meter.add(await call(`key-${next++}`));
      if (inFlight === 1) times.push(performance.now() - startedAt);
    }
  };
  await Promise.all(Array.from({ length: inFlight }, caller));
  if (inFlight > 1) return meter.result();
  const timed = times.slice(count / 4).sort((a, b) => a - b);
  return { ...meter.tally(), p50Ms: timed.at(timed.length * 0.5), p99Ms: timed.at(timed.length * 0.99) };
}

async function transact(job: Job): Promise<Measurement> {
  const [topic = ''] = job.topics;
  const body = Buffer.from(job.body ?? '');
  const options = { ...connection(job), producerGroup: job.group, sendMsgTimeoutMs: 20_000 };
  const producer = new DefaultMQProducer({ ...options, checkTransaction: () => 'UNKNOWN' });
  await producer.start();
  const result = await measure(job, async (key) => {
    await producer.sendInTransaction({ topic, tags: 'sent', keys: key, body }, () => 'COMMIT');
    return checksum(body, 'sent', key);
  });
  await producer.shutdown();
  return result;
}

/** The requester and the replier are in this process, on connections of their own. */
async function request(job: Job): Promise<Measurement> {
  const [topic = ''] = job.topics;
  const body = Buffer.from(job.body ?? '');
  const serving = { ...connection(job), instanceName: 'replier' };
  const requester = new DefaultMQProducer({ ...connection(job), producerGroup: job.group });
  const replier = new DefaultMQProducer({ ...serving, producerGroup: job.group });
  const consumer = new DefaultMQPushConsumer({
    ...serving,
    consumerGroup: job.group,
    consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET',
    consumeConcurrency: 64,
  });
  consumer.subscribe(topic, '*', ([message]) => replier.reply(message, { body: message.body }));
  await Promise.all([requester.start(), replier.start(), consumer.start()]);
  const result = await measure(job, async (key) => {
    const reply = await requester.request({ topic, tags: 'sent', keys: key, body }, { timeoutMs: 20_000 });
    return checksum(reply.body, 'sent', key);
  });
  await consumer.shutdown();
  await Promise.all([requester.shutdown(), replier.shutdown()]);
  return result;
}

serve((job) => (job.mode === 'transaction' ? transact(job) : request(job)));
