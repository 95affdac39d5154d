import { randomBytes } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import { inspect } from 'node:util';
import { deflateSync } from 'node:zlib';
import { MockCluster } from 'rocketmq-remoting/testing';
import { RequestCode, ResponseCode, until, useCluster } from '../../../scripts/scenario';
import { latch, never, numbered, recordingConsumer, stage } from './push.fixture';

const cluster = useCluster();
const ZLIB = 0x301;
const LONG_TAG = 'long'.repeat(200);
const TAGS = ['paid', 'Paid', 'refunded', 'two words', '已付款', LONG_TAG, 'Aa', 'BB', undefined];

test.concurrent.each([
  ['paid', ['paid']],
  ['missing', []],
  ['paid || refunded', ['paid', 'refunded']],
  ['  refunded||Paid ', ['Paid', 'refunded']],
  ['*', TAGS],
  ['two words || 已付款', ['two words', '已付款']],
  [[LONG_TAG], [LONG_TAG]],
  ['Aa', ['Aa']],
])('the selector %#: exactly its tags arrive, and the offset passes the rest', async (selector, expected) => {
  const { start, idle, committed } = await stage(
    cluster,
    TAGS.map((tags) => ({ tags, body: 'x' })),
  );
  const consumer = await start(undefined, { selector, postSubscriptionWhenPull: selector !== 'Aa' });
  await idle();
  expect(consumer.seen.map((message) => message.tags)).toEqual(expected);
  expect(await committed()).toEqual([TAGS.length]);
});

test.concurrent('text in any script arrives field for field, and the message logs readably', async () => {
  const sent = {
    body: '你好 🚀 world',
    tags: '标签 🚀',
    keys: ['k-1', '键', '🔑'],
    properties: { 名字: 'a b 😀' },
    flag: 7,
  };
  const { topic, start } = await stage(cluster);
  const consumer = await start();
  const [{ msgId, messageQueue }] = await cluster.publish(topic, [sent]);
  const message = await until(() => consumer.seen[0], 'the message');

  const fields = { ...sent, topic, msgId, messageQueue, queueOffset: 0, reconsumeTimes: 0 };
  expect(JSON.parse(JSON.stringify(message))).toMatchObject(fields);
  expect(Object.keys(message)).toEqual(['topic', 'body']);
  expect(inspect(message)).toContain('标签 🚀');
  expect(message.storeHost).toBe(cluster.addressOf('broker-a'));
  expect(Math.abs(message.storeTimestamp - Date.now())).toBeLessThan(60_000);
});

test.concurrent('a 4 MiB body arrives whole, plain or compressed, through a smaller buffer', async () => {
  const body = randomBytes(4 * 1024 * 1024);
  const text = Buffer.from('0123456789abcdef'.repeat(256 * 1024));
  const { start, idle } = await stage(cluster, [{ body }, { body: deflateSync(text), sysFlag: ZLIB }, 'small']);
  const consumer = await start(undefined, { maxBufferedBytes: 1024 * 1024 });
  await idle();
  expect(consumer.seen.map((message, i) => message.body.equals([body, text, Buffer.from('small')][i]))).toEqual([
    true,
    true,
    true,
  ]);
});

test.concurrent.each([
  ['corrupt', Buffer.from('not zlib')],
  ['over maxMessageBytes', deflateSync(Buffer.alloc(200_000))],
])('body 2 of 5 is %s: the other four arrive, and it is reported and kept', async (_, bad) => {
  const messages = ['1', '2', '3', '4', '5'].map((text) => ({
    body: text === '2' ? bad : deflateSync(text),
    sysFlag: ZLIB,
  }));
  const { start, idle, group } = await stage(cluster, messages);
  const faults = await cluster.faults();
  const refusal = faults.intercept([RequestCode.CONSUMER_SEND_MSG_BACK, RequestCode.SEND_MESSAGE_V2], ({ reply }) =>
    reply({ code: 1 }),
  );
  const consumer = await start(undefined, { namesrvAddr: faults.namesrvAddr, maxMessageBytes: 100_000 });
  await until(() => consumer.seen.length === 4 && refusal.requests.length > 2, 'the other four');
  expect(consumer.status().queues.find(({ topic }) => !topic.startsWith('%'))).toMatchObject({ consumedOffset: 1 });

  refusal.remove();
  await idle();
  expect(consumer.bodies()).toEqual(['1', '3', '4', '5']);
  expect(consumer.events.fault[0]).toMatchObject({
    code: 'MESSAGE_UNDECODABLE',
    message: expect.stringContaining('offset 1'),
  });
  expect(consumer.events.deadLettered).toMatchObject([{ reason: 'undecodable', message: { body: bad } }]);
  const deadLetterQueue = await until(async () => (await cluster.queues(`%DLQ%${group}`))[0], 'the dead-letter topic');
  await until(async () => (await cluster.maxOffset(deadLetterQueue)) === 1, 'the dead letter');
});

test.concurrent(
  'a record whose framing stays broken stops its queue there, is reported, and is never skipped',
  async () => {
    const { topic, start, idle, committed } = await stage(cluster, ['a', 'b', 'BROKEN', 'd']);
    const faults = await cluster.faults();
    const damage = faults.intercept(RequestCode.PULL_MESSAGE, async ({ ext, forward, reply }) => {
      if (ext.topic !== topic) return;
      const answer = await forward();
      const body = Buffer.from(answer.body ?? []);
      if (body.includes('BROKEN')) body.writeInt32BE(2 ** 30, body.indexOf('BROKEN') - 4);
      reply({ ...answer, body });
    });
    const consumer = await start(undefined, { namesrvAddr: faults.namesrvAddr });
    await until(async () => (await committed())[0] === 2 && consumer.status().problems.length > 0, 'the queue to stop');
    expect(consumer.status().problems).toMatchObject([
      { code: 'MESSAGE_UNREADABLE', message: expect.stringContaining('offset 2') },
    ]);
    expect(consumer.bodies()).toEqual(['a', 'b']);

    damage.remove();
    await idle();
    expect([consumer.bodies(), consumer.status().problems]).toEqual([['a', 'b', 'BROKEN', 'd'], []]);
  },
);

test.concurrent(
  'a backlog arrives once and in order through busy, lost and late replies and cut connections',
  async () => {
    const { start, idle } = await stage(cluster, numbered(6000), { queues: 3 });
    const faults = await cluster.faults();
    let pulls = 0;
    faults.intercept(RequestCode.PULL_MESSAGE, async ({ ext, reply, drop, socket, delay: hold }) => {
      if (ext.suspendTimeoutMillis !== '0') return;
      pulls++;
      if (pulls === 20) reply({ code: ResponseCode.SYSTEM_BUSY });
      else if (pulls === 50) drop();
      else if (pulls === 120) socket.destroy();
      else await hold((pulls * 7) % 10);
    });
    const consumer = await start(undefined, { namesrvAddr: faults.namesrvAddr });
    await idle();
    expect(pulls).toBeGreaterThan(120);
    for (const queueId of [0, 1, 2]) {
      const offsets = consumer.seen
        .filter((message) => message.messageQueue.queueId === queueId)
        .map((message) => message.queueOffset);
      expect(offsets).toEqual(numbered(2000).map(Number));
    }
  },
);

test.concurrent(
  'a slow listener keeps the buffer within maxBufferedBytes and calls within consumeConcurrency',
  async () => {
    const messages = numbered(600).map(() => ({ body: Buffer.alloc(20_000) }));
    const { start, idle } = await stage(cluster, messages, { queues: 12 });
    let [running, mostRunning, mostBytes, consumer] = [0, 0, 0, undefined];
    const listener = async () => {
      mostRunning = Math.max(mostRunning, ++running);
      await delay(3);
      mostBytes = Math.max(mostBytes, consumer?.status().bufferedBytes ?? 0);
      running--;
    };
    consumer = await start(listener, { maxBufferedBytes: 2_000_000, consumeConcurrency: 7 });
    await idle();
    expect([consumer.seen.length, mostRunning]).toEqual([600, 7]);
    expect(mostBytes).toBeGreaterThan(200_000);
    expect(mostBytes).toBeLessThanOrEqual(2_000_000);
  },
);

test.concurrent('a queue whose listeners all hang does not starve another', async () => {
  const { topic, start } = await stage(
    cluster,
    numbered(100).map((body) => ({ body, queueId: 0 })),
    { queues: 2 },
  );
  const listener = (_, { messageQueue }) => (messageQueue.queueId === 0 ? never() : undefined);
  const consumer = await start(listener, { drainTimeoutMs: 0 });
  await until(() => consumer.seen.length >= 19, 'the workers to hang');
  await cluster.publish(topic, [{ body: 'other', queueId: 1 }]);
  await until(() => consumer.bodies().includes('other'), 'the other queue');
});

test.concurrent(
  'one stuck message holds the offset, limits what a crash would repeat, and is reported until it ends',
  async () => {
    const { start, idle, committed } = await stage(cluster, numbered(300));
    const stuck = latch();
    const listener = ([message]) => (message.queueOffset === 10 ? stuck.opened : undefined);
    const consumer = await start(listener, { consumeConcurrentlyMaxSpan: 50, stalledAfterMs: 300 });
    await until(() => consumer.seen.length >= 61, 'the span to fill');
    await until(async () => consumer.events.stalled.length > 0 && (await committed())[0] === 10, 'the stall');
    expect(consumer.seen).toHaveLength(61);
    expect(consumer.events.stalled).toMatchObject([{ offset: 10 }]);
    const { problems, queues } = JSON.parse(JSON.stringify(consumer.status()));
    expect(problems).toMatchObject([{ code: 'STALLED' }]);
    expect(queues.find(({ topic }) => !topic.startsWith('%'))).toMatchObject({
      lag: 290,
      oldestUnfinished: { offset: 10 },
    });

    stuck.open();
    await idle();
    await until(() => consumer.status().problems.length === 0, 'the problem to clear');
    expect(consumer.status().counters).toEqual({ consumed: 300, failed: 0, retried: 0, deadLettered: 0 });
  },
);

test.concurrent('a backlog leaves the event loop its turns', async () => {
  const { start, idle } = await stage(cluster, numbered(200));
  const turns = new Set();
  let turn = 0;
  const ticker = setInterval(() => turn++, 1);
  await start(() => {
    turns.add(turn);
    for (const end = performance.now() + 1; performance.now() < end;);
  });
  await idle();
  clearInterval(ticker);
  expect(turns.size).toBeGreaterThan(50);
});

describe('a new group starts', () => {
  test.concurrent.each([
    ['CONSUME_FROM_LAST_OFFSET', ['old', 'recent', 'new']],
    ['CONSUME_FROM_FIRST_OFFSET', ['old', 'recent', 'new']],
    ['CONSUME_FROM_TIMESTAMP', ['recent', 'new']],
    ['CONSUME_FROM_MAX_OFFSET', ['new']],
  ])('a young topic by %s', async (consumeFromWhere, expected) => {
    const { topic, start, idle } = await stage(cluster, ['old']);
    await delay(20);
    const time = consumeFromWhere === 'CONSUME_FROM_TIMESTAMP' ? { consumeTimestamp: new Date() } : {};
    await delay(100);
    await cluster.publish(topic, ['recent']);
    const consumer = await start(undefined, { consumeFromWhere, ...time });
    await cluster.publish(topic, ['new']);
    await idle();
    expect(consumer.bodies()).toEqual(expected);
  });
});

test.concurrent('an offset beyond the end of the queue goes back to the last message known to be done', async () => {
  const { topic, group, start, idle, committed } = await stage(cluster, ['a']);
  const first = await start();
  await idle();
  await first.shutdown();
  await cluster.commit(group, (await cluster.queues(topic))[0], 500);
  const consumer = await start();
  await until(async () => (await committed())[0] === 1, 'the offset to move');
  await cluster.publish(topic, ['b']);
  await until(() => consumer.seen.length > 0, 'the next message');
  expect(consumer.bodies()).toEqual(['b']);
});

describe('on records that a real broker cannot be made to hold here,', () => {
  async function consume(mock, listener) {
    const consumer = recordingConsumer(
      { consumerGroup: 'g', namesrvAddr: mock.namesrvAddr, maxReconsumeTimes: 0 },
      listener,
    );
    consumer.subscribe('t');
    await consumer.start();
    await mock.waitForIdle('g', { timeoutMs: 30_000 });
    await consumer.shutdown();
    return consumer;
  }

  test('a commit log offset of 2^53+1 is carried exactly in the send-back, and IPv6 hosts are read', async () => {
    await using mock = await MockCluster.start({ topics: { t: 1 }, firstCommitLogOffset: 2n ** 53n + 1n });
    mock.publish([{ topic: 't', body: 'a', bornHost: '[2001:db8::1]:5', storeHost: '[::1]:6' }]);
    // The broker is asked to copy a dead letter only when it refuses ours.
    mock.intercept(RequestCode.SEND_MESSAGE_V2, ({ reply }) => reply({ code: ResponseCode.SYSTEM_ERROR }));
    const sendBacks = mock.intercept(RequestCode.CONSUMER_SEND_MSG_BACK);
    const { seen } = await consume(mock, () => 'RECONSUME_LATER');
    expect(sendBacks.requests.map(({ ext }) => ext.offset)).toEqual(['9007199254740993']);
    expect([seen[0].bornHost, seen[0].storeHost]).toEqual(['[2001:db8::1]:5', '[::1]:6']);
  });

  test('messages that expired before they were consumed are reported, and the rest arrive', async () => {
    await using mock = await MockCluster.start({ topics: { t: 1 } });
    const publish = (count) => mock.publish(numbered(count).map((body) => ({ topic: 't', body })));
    publish(2);
    await consume(mock);
    publish(8);
    mock.expireMessages('t', { beforeOffset: 7 });
    const { seen, events } = await consume(mock);
    expect(seen.map((message) => message.queueOffset)).toEqual([7, 8, 9]);
    expect(events.messagesSkipped).toMatchObject([{ from: 2, to: 7, reason: 'expired' }]);
  });
});
