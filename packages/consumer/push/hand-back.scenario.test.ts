import { once } from 'node:events';
import { MemoryOffsetStore } from 'rocketmq-remoting';
import { RequestCode, ResponseCode, until, useCluster } from '../../../scripts/scenario';
import { rocketMQSource } from '../../container';
import { startContainer } from '../../container/container.fixture';
import { never, numbered, stage } from './push.fixture';

const cluster = useCluster();
const hangAtFirst = ([{ queueOffset }]) => (queueOffset === 0 ? never() : undefined);
const deliveries = ({ seen }) => seen.map(({ topic, body, reconsumeTimes }) => [topic, String(body), reconsumeTimes]);
const retryCopies = (group) => cluster.messages(`%RETRY%${group}`);

test.concurrent.each([
  ['outlasts drainTimeoutMs', never, 0],
  ['is released', (message, context) => once(context.stopping, 'abort').then(() => context.release(message)), 0],
  ['was released earlier', (message, context) => context.release(message), 0],
  ['waits for a local retry', () => 'RECONSUME_LATER', 1],
])('a message that %s comes again alone, and loses no attempt by the handover', async (_, work, attemptsUsed) => {
  const { topic, start, committed } = await stage(cluster, numbered(31));
  await using relay = await cluster.faults();
  const refusals = relay.intercept([RequestCode.CONSUMER_SEND_MSG_BACK, RequestCode.SEND_MESSAGE_V2], ({ reply }) =>
    reply({ code: ResponseCode.SYSTEM_ERROR }),
  );
  const listener = ([message], context) => (message.queueOffset === 0 ? work(message, context) : undefined);
  const options = { namesrvAddr: relay.namesrvAddr, drainTimeoutMs: 200, suspendCurrentQueueTimeMs: 60_000 };
  const first = await start(listener, options);
  await until(() => first.status().counters.consumed === 30 && first.events.fault.length === attemptsUsed);
  refusals.remove();
  await first.shutdown();
  expect(await committed()).toEqual([31]);

  await using second = await start();
  await until(() => second.seen.length > 0);
  expect(deliveries(second)).toEqual([[topic, '0', attemptsUsed]]);
  expect(second.seen[0].msgId).toBe(first.seen[0].msgId);
});

test.concurrent('a member that joins waits for the hand-back, and repeats nothing that finished', async () => {
  const { start, idle } = await stage(cluster, numbered(62), { queues: 2 });
  const first = await start(hangAtFirst, { drainTimeoutMs: 200 });
  await until(() => first.status().counters.consumed === 60);
  await using second = await start(undefined, { drainTimeoutMs: 200 });
  await until(() => first.events.fault.length > 0);
  await first.shutdown();
  await idle();
  const later = () => [...first.seen.slice(62), ...second.seen].map(({ body }) => String(body));
  await until(() => second.seen.length >= 2);
  expect(new Set(later())).toEqual(
    new Set(
      first.seen
        .slice(0, 62)
        .filter(({ queueOffset }) => queueOffset === 0)
        .map(({ body }) => String(body)),
    ),
  );
  expect(second.events.fault).toEqual([]);
});

test.concurrent('unfinished messages with nothing finished behind them stay in their queue', async () => {
  const { group, start, committed } = await stage(cluster, numbered(5));
  const first = await start(([{ queueOffset }]) => (queueOffset === 1 ? undefined : never()), { drainTimeoutMs: 200 });
  await until(() => first.seen.length === 5);
  await first.shutdown();
  expect(await committed()).toEqual([2]);
  await until(async () => (await retryCopies(group)).length > 0);
  expect((await retryCopies(group)).map(({ body }) => String(body))).toEqual(['0']);
});

test.concurrent.each([
  ['refused', ({ reply }) => reply({ code: ResponseCode.SYSTEM_ERROR })],
  ['never answered', ({ drop }) => drop()],
])('when the hand-back is %s, the offset stays before the message', async (_, fault) => {
  const { start, committed } = await stage(cluster, numbered(5));
  await using relay = await cluster.faults();
  const sends = relay.intercept(RequestCode.SEND_MESSAGE_V2, fault);
  const listener = ([{ queueOffset }]) => (queueOffset === 1 ? never() : undefined);
  // Only the hand-back's own limit can end the wait.
  const first = await start(listener, {
    namesrvAddr: relay.namesrvAddr,
    drainTimeoutMs: 200,
    requestTimeoutMs: 600_000,
  });
  await until(() => first.status().counters.consumed === 4);
  await first.shutdown();
  expect({ tried: sends.requests.length > 0, committed: await committed() }).toEqual({ tried: true, committed: [1] });
});

test.concurrent.each([
  ['an orderly', { consumeOrderly: true, consumeMessageBatchMaxSize: 2 }],
  ['a broadcast', { messageModel: 'BROADCASTING', offsetStore: new MemoryOffsetStore() }],
])('%s consumer hands nothing back', async (_, options) => {
  const { start } = await stage(cluster, numbered(2));
  await using relay = await cluster.faults();
  const sends = relay.intercept(RequestCode.SEND_MESSAGE_V2);
  const listener = (messages, context) => {
    if (messages.length > 1) context.ack(messages[1]);
    return hangAtFirst(messages);
  };
  const shared = { namesrvAddr: relay.namesrvAddr, drainTimeoutMs: 200, consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' };
  const consumer = await start(listener, { ...shared, ...options });
  await until(() => consumer.status().counters.consumed === 1);
  await consumer.shutdown();
  expect(sends.requests).toEqual([]);
});

test.concurrent('a container hands back the job that outlasts shutdownTimeoutMs', async () => {
  const { topic, group, start, committed } = await stage(cluster, numbered(31));
  const done = [];
  const container = await startContainer({
    source: rocketMQSource({ namesrvAddr: cluster.namesrvAddr, consumerGroup: group, topics: [topic] }),
    listener: ({ payload }) => (payload === '0' ? never() : void done.push(payload)),
    concurrentConsumers: 4,
    shutdownTimeoutMs: 200,
  });
  await until(() => done.length === 30);
  await container.stop();
  expect(await committed()).toEqual([31]);

  await using next = await start();
  await until(() => next.seen.length > 0);
  expect(deliveries(next)).toEqual([[topic, '0', 0]]);
});
