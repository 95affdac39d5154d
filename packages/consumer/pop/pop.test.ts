import { once } from 'node:events';
import {
  AllocateMessageQueueConsistentHash,
  DefaultMQProducer,
  MemoryOffsetStore,
  SimpleConsumer,
} from 'rocketmq-remoting';
import { rocketMQSource } from 'rocketmq-remoting/container';
import { MockCluster, RequestCode } from 'rocketmq-remoting/testing';
import { until } from '../../../scripts/scenario';
import { latch, never, numbered, recordingConsumer } from '../push/push.fixture';
import { bodyOf } from './pop.fixture';

async function startOn({ namesrvAddr }, listener, options = {}) {
  const consumer = recordingConsumer({ consumerGroup: 'g', namesrvAddr, consumeMode: 'POP', ...options }, listener);
  consumer.subscribe('t');
  await consumer.start();
  return consumer;
}

test.each([
  [{ messageModel: 'BROADCASTING' }, /cannot broadcast.*a group of its own/],
  [{ offsetStore: new MemoryOffsetStore() }, /Leave out offsetStore/],
  [{ consumeOrderly: true, orderlyLeaseMs: 4000 }, /write invisibleTimeMs/],
  [{ invisibleTimeMs: 60 }, /invisibleTimeMs must be a whole number from 2000/],
  [{ consumeMode: 'PUSH' }, /one of PULL, POP/],
  [{ consumeMode: undefined, invisibleTimeMs: 5000 }, /no effect without consumeMode/],
  [{ clientRebalance: false }, /the brokers choose the mode/],
  [
    {
      consumeMode: undefined,
      clientRebalance: false,
      allocateMessageQueueStrategy: new AllocateMessageQueueConsistentHash(),
    },
    /only AllocateMessageQueueAveragely/,
  ],
])('%o is refused at the start', async (options, message) => {
  await expect(startOn({ namesrvAddr: '127.0.0.1:1' }, undefined, options)).rejects.toThrow(message);
});

test('a retry topic is never popped', async () => {
  await using cluster = await MockCluster.start({ topics: { t: 1 } });
  const options = { consumerGroup: 'g', namesrvAddr: cluster.namesrvAddr };
  const refusal = /is a retry topic.*DefaultLitePullConsumer/;
  const early = recordingConsumer({ ...options, consumeMode: 'POP' });
  early.subscribe('%RETRY%other');
  await expect(early.start()).rejects.toThrow(refusal);
  await using running = await startOn(cluster);
  expect(() => running.subscribe('%RETRY%other')).toThrow(refusal);
  expect(() => new SimpleConsumer(options).subscribe('%RETRY%g')).toThrow(refusal);
  expect(() => rocketMQSource({ ...options, consumeMode: 'POP', topics: '%RETRY%g' })).toThrow(refusal);
});

test('a SimpleConsumer refuses bad arguments, and names what to write', async () => {
  await using cluster = await MockCluster.start({ topics: { t: 1 } });
  const options = { consumerGroup: 'g', namesrvAddr: cluster.namesrvAddr };
  await expect(new SimpleConsumer({ ...options, endpoints: 'x' }).start()).rejects.toThrow(/Write namesrvAddr/);
  await expect(new SimpleConsumer({ ...options, messageModel: 'BROADCASTING' }).start()).rejects.toThrow(
    /cannot broadcast/,
  );
  await using consumer = new SimpleConsumer(options);
  consumer.subscribe('t', 'a');
  expect(() => consumer.subscribe('t', 'b')).toThrow(/already subscribed/);
  await expect(consumer.receive()).rejects.toMatchObject({ code: 'ILLEGAL_STATE' });
  await consumer.start();
  await expect(consumer.receive(8)).rejects.toThrow(/maxMessages, invisibleTimeMs/);
  await expect(consumer.receive({ invisibleTimeMs: 30 })).rejects.toThrow(/from 1000/);
  await expect(consumer.ack(undefined)).rejects.toThrow(/one that receive\(\) of this consumer returned/);
});

test('waitForIdle waits for popped messages, and with skipDelays for the whole schedule of retries', async () => {
  await using cluster = await MockCluster.start({ topics: { t: 2 } });
  const done = latch();
  await using consumer = await startOn(cluster, ([message]) =>
    bodyOf(message) === 'bad' ? 'RECONSUME_LATER' : done.opened,
  );
  cluster.publish([
    { topic: 't', body: 'slow' },
    { topic: 't', body: 'bad' },
  ]);
  await until(() => consumer.status().counters.retried === 1);
  await expect(cluster.waitForIdle('g', { timeoutMs: 100 })).rejects.toThrow(/popped and not acknowledged/);
  // The running listener would have renewed its message all this time.
  cluster.advanceTime(600_000);
  await until(() => consumer.seen.length === 3);
  done.open();
  await cluster.waitForIdle('g', { skipDelays: true, timeoutMs: 20_000 });
  expect({ slow: consumer.bodies().filter((body) => body === 'slow').length, all: consumer.seen.length }).toEqual({
    slow: 1,
    all: 18,
  });
  expect(cluster.deadLetters('g').map(bodyOf)).toEqual(['bad']);
});

test('advanceTime ends the invisible time of a received message, whose old delivery can then change nothing', async () => {
  await using cluster = await MockCluster.start({ topics: { t: 1 } });
  await using consumer = new SimpleConsumer({ consumerGroup: 'g', namesrvAddr: cluster.namesrvAddr });
  consumer.subscribe('t');
  await consumer.start();
  cluster.publish({ topic: 't', body: 'a' });
  const [old] = await consumer.receive();
  cluster.advanceTime(60_000);
  await consumer.ack((await consumer.receive())[0]);
  await expect(consumer.changeInvisibleDuration(old, 0)).rejects.toMatchObject({ code: 'INVISIBLE_TIME_OVER' });
  await cluster.waitForIdle('g');
});

test('a message that a repeated send stored twice does not expire when its twin comes back', async () => {
  await using cluster = await MockCluster.start({ topics: { t: 1 } });
  const { namesrvAddr } = cluster;
  await using consumer = new SimpleConsumer({ consumerGroup: 'g', namesrvAddr });
  await using producer = new DefaultMQProducer({ producerGroup: 'p', namesrvAddr });
  consumer.subscribe('t');
  await Promise.all([consumer.start(), producer.start()]);
  cluster.interceptOnce(
    [RequestCode.SEND_MESSAGE, RequestCode.SEND_MESSAGE_V2],
    async ({ forward, socket }) => (await forward(), socket.destroy()),
  );
  await producer.send({ topic: 't', body: 'a' });
  const [held] = await consumer.receive();
  const [twin] = await consumer.receive();
  expect(twin.msgId).toBe(held.msgId);
  cluster.advanceTime(1000);
  await consumer.changeInvisibleDuration(twin, 0);
  await consumer.ack((await consumer.receive())[0]);
  await expect(consumer.ack(held)).resolves.toBeUndefined();
});

test.each([
  ['ends at its signal is given back', (signal) => once(signal, 'abort'), 1],
  ['ignores its signal keeps its queue closed', never, 0],
])('at drainTimeoutMs, an orderly call that %s', async (_, work, givenBack) => {
  await using cluster = await MockCluster.start({ topics: { t: 1 } });
  const changes = cluster.intercept(RequestCode.CHANGE_MESSAGE_INVISIBLETIME);
  cluster.publish({ topic: 't', body: 'a' });
  const options = { consumeOrderly: true, drainTimeoutMs: 0 };
  const consumer = await startOn(cluster, (_, { signal }) => work(signal), options);
  await until(() => consumer.seen.length === 1);
  await consumer.shutdown();
  expect(changes.requests.filter(({ ext }) => ext.invisibleTime === '0')).toHaveLength(givenBack);
});

test('a broker that restarts, or does not answer, stops neither the other broker nor its own messages for good', async () => {
  await using cluster = await MockCluster.start({ topics: { t: 1 }, brokers: 2 });
  await using consumer = await startOn(cluster, undefined, { consumeConcurrency: 1 });
  const hung = cluster.intercept(
    ({ code, server, ext }) => code === RequestCode.POP_MESSAGE && server === 'broker-a' && ext.maxMsgNums !== '0',
    ({ drop }) => drop(),
  );
  cluster.publish({ topic: 't', body: 'a', brokerName: 'broker-a' });
  await hung.first;
  cluster.publish({ topic: 't', body: 'b', brokerName: 'broker-b' });
  await until(() => consumer.seen.length === 1, 'the other broker', 5000);
  hung.remove();
  await cluster.stopServer('broker-a');
  await until(() => !consumer.status().ready);
  await cluster.startServer('broker-a');
  await cluster.waitForIdle('g', { timeoutMs: 20_000 });
  expect(consumer.bodies()).toEqual(['b', 'a']);
  await until(() => consumer.status().ready);
});

test('after old messages were deleted, pops begin at the oldest, and say what was skipped', async () => {
  await using cluster = await MockCluster.start({ topics: { t: 1 } });
  cluster.publish({ topic: 't', body: 'first' });
  const first = await startOn(cluster);
  await cluster.waitForIdle('g');
  await first.shutdown();
  cluster.publish(numbered(10).map((body) => ({ topic: 't', body })));
  cluster.expireMessages('t', { beforeOffset: 10 });
  await using consumer = await startOn(cluster);
  await cluster.waitForIdle('g');
  expect({ seen: consumer.bodies(), skipped: consumer.events.messagesSkipped }).toMatchObject({
    seen: ['9'],
    skipped: [{ from: 1, to: 10, reason: 'expired' }],
  });
});

test('what is popped stays within maxBufferedBytes', async () => {
  await using cluster = await MockCluster.start({ topics: { t: 4 } });
  cluster.publish(numbered(400).map(() => ({ topic: 't', body: Buffer.alloc(50_000) })));
  let most = 0;
  const listener = () => void (most = Math.max(most, consumer.status().bufferedBytes));
  const consumer = await startOn(cluster, listener, { maxBufferedBytes: 1_000_000, consumeConcurrency: 4 });
  await cluster.waitForIdle('g', { timeoutMs: 20_000 });
  await consumer.shutdown();
  expect(most).toBeGreaterThan(0);
  expect(most).toBeLessThanOrEqual(1_000_000);
  expect(consumer.status().bufferedBytes).toBe(0);
});
