import { AllocateMessageQueueByConfig, MemoryOffsetStore } from 'rocketmq-remoting';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { sleep } from '../../support/time';
import { latch, numbered, stage } from './push.fixture';

const cluster = useCluster();

test('failed messages that wait for a retry in place count towards the span', async () => {
  const { topic, start } = await stage(cluster);
  let down = true;
  const consumer = await start(() => (down ? 'RECONSUME_LATER' : undefined), {
    ...{ messageModel: 'BROADCASTING', offsetStore: new MemoryOffsetStore() },
    ...{ consumeConcurrentlyMaxSpan: 10, suspendCurrentQueueTimeMs: 20, maxReconsumeTimes: 1e6 },
  });
  await cluster.publish(topic, numbered(300));
  await until(() => consumer.seen[0]?.reconsumeTimes > 3, 'some retries');
  expect(new Set(consumer.bodies()).size).toBeLessThanOrEqual(10 + 20);
  down = false;
  await until(() => consumer.status().counters.consumed === 300, 'every message');
});

test('failed messages that wait for the broker count towards the span', async () => {
  const { start, idle } = await stage(cluster, numbered(100));
  const [faults, answer] = [await cluster.faults(), latch()];
  faults.intercept(RequestCode.SEND_MESSAGE_V2, () => answer.opened);
  const options = { consumeConcurrentlyMaxSpan: 10, maxReconsumeTimes: 0, namesrvAddr: faults.namesrvAddr };
  const consumer = await start(() => 'RECONSUME_LATER', options);
  await until(() => consumer.status().queues.some(({ pullOffset }) => pullOffset === 100), 'the pulls');
  const { length } = await until(() => consumer.seen.length > 0 && [...consumer.seen], 'deliveries');
  answer.open();
  await idle();
  expect(length).toBeLessThanOrEqual(10);
  expect(consumer.seen).toHaveLength(100);
});

test('orderly calls do not overlap when aroundConsume gives up on one', async () => {
  const { start, idle } = await stage(cluster, ['a']);
  let [running, most] = [0, 0];
  const listener = async () => {
    most = Math.max(most, ++running);
    await sleep(100);
    running--;
  };
  const aroundConsume = ([message], next) => {
    const call = next();
    if (message.reconsumeTimes === 0) throw new Error('too slow');
    return call;
  };
  await start(listener, { consumeOrderly: true, suspendCurrentQueueTimeMs: 1, aroundConsume });
  await idle();
  expect(most).toBe(1);
});

test('a filter hook that rejects is logged, and its message is delivered', async () => {
  const { topic, start } = await stage(cluster);
  const consumer = await start();
  consumer.registerFilterMessageHook(() => Promise.reject(new Error('no')));
  await cluster.publish(topic, ['a']);
  await until(() => consumer.seen.length === 1, 'the delivery');
  expect(consumer.log.map(({ message }) => message).join()).toContain('filter hook');
});

test('an error whose message is not text is a failure like any other', async () => {
  const { start } = await stage(cluster, ['a']);
  const error = Object.assign(new Error('no'), { stack: 'Error', message: Object.create(null) });
  const consumer = await start(() => Promise.reject(error), { maxReconsumeTimes: 0 });
  await until(() => consumer.events.consumeFailed.length === 1, 'the event');
  expect(consumer.events.consumeFailed[0].error === error).toBe(true);
});

test('retries come back to a member whose configured queues leave the retry topic out', async () => {
  const { topic, start } = await stage(cluster, ['a']);
  const allocateMessageQueueStrategy = new AllocateMessageQueueByConfig(await cluster.queues(topic));
  const listener = ([message]) => (message.reconsumeTimes === 0 ? 'RECONSUME_LATER' : undefined);
  const consumer = await start(listener, { allocateMessageQueueStrategy });
  await until(() => consumer.seen.length === 2, 'the retry');
  expect(consumer.bodies()).toEqual(['a', 'a']);
});

test('a listener that empties its array is traced with a number for its time', async () => {
  const [{ start }, traceTopic] = [await stage(cluster, ['a']), await cluster.createTopic()];
  await start((messages) => void messages.shift(), { enableTrace: true, traceTopic });
  const records = async () => (await cluster.messages(traceTopic)).flatMap(({ body }) => String(body).split('\u0002'));
  const record = await until(async () => (await records()).find((text) => text.startsWith('SubAfter')), 'the record');
  const [, , , costMs] = record.split('\u0001');
  expect(costMs).toMatch(/^\d+$/);
});
