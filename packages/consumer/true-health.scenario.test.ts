import { DefaultLitePullConsumer } from 'rocketmq-remoting';
import { RequestCode, ResponseCode, until, useCluster } from '../../scripts/scenario';
import { now } from '../support/time';
import { latch, never, numbered, stage } from './push/push.fixture';

const cluster = useCluster();
const pullsOf =
  (topic) =>
  ({ code, ext }) =>
    code === RequestCode.PULL_MESSAGE && ext.topic === topic;
const healthOf = (consumer) => {
  const { live, ready, problems } = consumer.status();
  return { live, ready, problems: problems.map(({ code }) => code) };
};
const HEALTHY = { live: true, ready: true, problems: [] };
const COLD = { code: ResponseCode.SYSTEM_BUSY, remark: 'This consumer group is reading cold data.' };

test.concurrent.each([
  ['SUBSCRIPTION_NOT_EXIST', { code: 24 }],
  ['SUBSCRIPTION_NOT_LATEST', { code: 25 }],
  ['FILTER_DATA_NOT_EXIST', { code: 27 }],
  ['FILTER_DATA_NOT_LATEST', { code: 28 }],
  ['cold data', COLD],
  ['SYSTEM_BUSY', { code: ResponseCode.SYSTEM_BUSY }],
])('pulls that are refused with %s are reported only when that lasts', async (words, refusal) => {
  const { topic, start, idle } = await stage(cluster, ['a']);
  await using relay = await cluster.faults();
  const pulls = relay.intercept(pullsOf(topic), ({ reply }) => reply(refusal));
  await using consumer = await start(undefined, { namesrvAddr: relay.namesrvAddr });
  await until(() => pulls.requests.length >= 2);
  expect(healthOf(consumer).ready).toBe(true);

  await until(() => !consumer.status().ready);
  expect(consumer.status().problems).toMatchObject([
    { code: 'BROKER_REFUSED', message: expect.stringContaining(words) },
  ]);
  pulls.remove();
  await idle();
  expect(healthOf(consumer)).toEqual(HEALTHY);
});

test.concurrent('a queue under flow control leaves the consumer ready while other queues make progress', async () => {
  const { topic, start } = await stage(cluster, numbered(2000), { queues: 2 });
  await using relay = await cluster.faults();
  relay.intercept(pullsOf(topic), ({ ext, reply }) => void (ext.queueId === '0' && reply(COLD)));
  const slowly = () => new Promise((resolve) => setTimeout(resolve, 50));
  await using consumer = await start(slowly, { namesrvAddr: relay.namesrvAddr, consumeConcurrency: 1 });
  await until(() => consumer.seen.length >= 240);
  expect(healthOf(consumer)).toEqual({ live: true, ready: true, problems: ['FLOW_CONTROLLED'] });
  expect(consumer.events.fault).toEqual([]);
});

test.concurrent('a lite pull consumer waits for pulls that the broker holds for flow control', async () => {
  const { topic, group } = await stage(cluster, numbered(100));
  await using relay = await cluster.faults();
  const pulls = relay.intercept(pullsOf(topic), ({ ext, delay }) =>
    ext.queueOffset === '32' ? delay(7000) : undefined,
  );
  const options = { consumerGroup: group, namesrvAddr: relay.namesrvAddr, pullBatchSize: 32 };
  await using consumer = new DefaultLitePullConsumer({ ...options, consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' });
  const faults = [];
  consumer.on('fault', (error) => faults.push(error));
  consumer.subscribe(topic);
  await consumer.start();
  const messages = await consumer.poll({ minMessages: 100, maxMessages: 100, timeoutMs: 30_000 });
  await consumer.commit();
  const held = pulls.requests.filter(({ ext }) => ext.queueOffset === '32').length;
  expect({ messages: messages.length, held, faults }).toEqual({ messages: 100, held: 1, faults: [] });
});

/** A consumer whose two calls are running when an operator resets its queue. */
async function resetDuringCalls(work, options) {
  const { topic, group, start, idle } = await stage(cluster, numbered(2));
  const signals = [];
  const listener = (_, { signal }) => {
    signals.push(signal);
    return work();
  };
  const consumer = await start(listener, { consumeConcurrency: 2, ...options });
  await until(() => signals.length === 2);
  await cluster.resetOffset(group, topic, 'end');
  await until(() => signals.every(({ aborted }) => aborted));
  return { consumer, idle };
}

test.concurrent('a reset during healthy calls leaves the consumer live', async () => {
  const work = latch();
  const { consumer, idle } = await resetDuringCalls(() => work.opened);
  expect(healthOf(consumer)).toEqual(HEALTHY);
  work.open();
  await idle();
});

test.concurrent('calls that a reset has aborted count as hung after stalledAfterMs', async () => {
  const { consumer } = await resetDuringCalls(never, { stalledAfterMs: 500 });
  await until(() => !consumer.status().live && consumer.status().problems.length > 0);
  expect(healthOf(consumer)).toEqual({ live: false, ready: false, problems: ['STALLED'] });
});

test.concurrent.each([
  ['concurrent', false, ['0', '1', '0', '0']],
  ['orderly', true, ['0', '0', '0', '1']],
])('in %s mode, a message released before stopping comes again after a pause', async (_, consumeOrderly, order) => {
  const { start, idle } = await stage(cluster, numbered(2));
  const times = [];
  const listener = ([message], context) => {
    if (message.queueOffset === 0 && times.push(now()) < 3) context.release(message);
  };
  await using consumer = await start(listener, { consumeOrderly, suspendCurrentQueueTimeMs: 500 });
  await idle();
  expect(consumer.bodies()).toEqual(order);
  expect(consumer.seen.map(({ reconsumeTimes }) => reconsumeTimes)).toEqual([0, 0, 0, 0]);
  expect(times[2] - times[0]).toBeGreaterThan(900);
});
