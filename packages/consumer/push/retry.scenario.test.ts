import { deflateSync } from 'node:zlib';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { latch, numbered, stage } from './push.fixture';

const cluster = useCluster();
const SEND_BACKS = [RequestCode.CONSUMER_SEND_MSG_BACK, RequestCode.SEND_MESSAGE_V2];
const refuse = ({ reply }) => reply({ code: 1, remark: 'staged' });
const fail = () => {
  throw new Error('no');
};
const attempts = (consumer) => consumer.seen.map((message) => `${message.body}${message.reconsumeTimes}`);
const deadLetters = (group, count) =>
  until(async () => {
    const letters = await cluster.deadLetters(group);
    return letters.length >= count && letters;
  }, `${count} dead letters`);

test.concurrent('a new group warns of nothing, and its first retry comes back as the same message', async () => {
  const { topic, start } = await stage(cluster, [{ body: 'a', tags: 't', keys: ['k'], properties: { p: 'v' } }]);
  const consumer = await start(([message]) => (message.reconsumeTimes === 0 ? 'RECONSUME_LATER' : 'CONSUME_SUCCESS'));
  await until(() => consumer.seen.length === 2, 'the retry');
  const [first, second] = consumer.seen.map((message) => message.toJSON());
  expect(second).toMatchObject({
    topic,
    body: 'a',
    tags: 't',
    keys: ['k'],
    msgId: first.msgId,
    properties: { p: 'v' },
    reconsumeTimes: 1,
  });
  expect([consumer.log, consumer.events.fault, consumer.status().problems]).toEqual([[], [], []]);
});

describe.each([
  ['by send-back', false],
  ['by the fallback', true],
])('%s,', (_, refused) => {
  test.concurrent.each([
    [2, ['a0', 'a1', 'a2']],
    [0, ['a0']],
  ])('limit %i gives its deliveries and then one dead letter', async (maxReconsumeTimes, expected) => {
    const { topic, group, start, idle } = await stage(cluster, [{ body: deflateSync('a'), sysFlag: 0x301, tags: 't' }]);
    const faults = await cluster.faults();
    if (refused) faults.intercept(RequestCode.CONSUMER_SEND_MSG_BACK, refuse);
    const consumer = await start(fail, { maxReconsumeTimes, namesrvAddr: faults.namesrvAddr });
    const letters = await deadLetters(group, 1);
    await idle();
    expect(attempts(consumer)).toEqual(expected);
    expect(consumer.seen.every((message) => message.topic === topic)).toBe(true);
    expect(letters.map((letter) => [String(letter.body), letter.tags, letter.msgId])).toEqual([
      ['a', 't', consumer.seen[0].msgId],
    ]);
    await until(() => consumer.events.deadLettered.length > 0, 'the event');
    expect(consumer.events.deadLettered).toMatchObject([{ reason: 'retries exhausted' }]);
    expect(consumer.events.consumeFailed.map(({ error }) => error.message)).toEqual(expected.map(() => 'no'));
  });
});

test.concurrent('every send-back is refused and the member dies: its successor gets the message', async () => {
  const { start, committed } = await stage(cluster, ['a', 'b', 'c']);
  const faults = await cluster.faults();
  faults.intercept(SEND_BACKS, refuse);
  const listener = ([message]) => (String(message.body) === 'b' ? fail() : undefined);
  const first = await start(listener, { namesrvAddr: faults.namesrvAddr });
  await until(async () => attempts(first).includes('b1') && (await committed())[0] > 0, 'the retry in place');
  expect(first.events.fault[0]).toMatchObject({ code: 'SEND_BACK_FAILED' });
  expect(await committed()).toEqual([1]);

  // To the broker, this is what a killed process looks like.
  await faults.refuseConnections();
  faults.cutConnections();
  const second = await start();
  await until(() => second.seen.length === 2, 'the successor');
  expect(second.bodies()).toEqual(['b', 'c']);
});

test.concurrent(
  'single messages can be settled, the first settlement wins, and the outcome covers the rest',
  async () => {
    const { group, start, idle } = await stage(cluster, ['a', 'b', 'c', 'd']);
    const faults = await cluster.faults();
    // A broker that does not show its delay levels is taken to have the default ones.
    faults.intercept(RequestCode.GET_BROKER_CONFIG, ({ reply }) => reply({ code: 16 }));
    const sendBacks = faults.intercept(RequestCode.CONSUMER_SEND_MSG_BACK);
    const listener = (messages, context) => {
      if (messages[0].reconsumeTimes > 0) return;
      const [a, b, c] = messages.splice(0);
      context.ack(a);
      context.retry(b, { delayMs: 4000 });
      context.deadLetter(c);
      context.deadLetter(a);
      context.ack(b);
      fail();
    };
    const consumer = await start(listener, { consumeMessageBatchMaxSize: 10, namesrvAddr: faults.namesrvAddr });
    expect((await deadLetters(group, 1)).map(({ body }) => String(body))).toEqual(['c']);
    await until(() => consumer.seen.length === 6, 'the retries');
    await idle();
    expect(attempts(consumer).sort()).toEqual(['a0', 'b0', 'b1', 'c0', 'd0', 'd1']);
    expect(sendBacks.requests.map(({ ext }) => ext.delayLevel).sort()).toEqual(['0', '2']);
  },
);

test.concurrent('a batch of retries holds one topic, and goes to the listener of that topic', async () => {
  const { topic, start } = await stage(cluster, numbered(5));
  const other = await cluster.createTopic({ queues: 1 });
  const batches = [];
  const listenerOf = (name) => (messages) => {
    if (messages[0].reconsumeTimes === 0) return 'RECONSUME_LATER';
    batches.push(...messages.map((message) => message.topic === name));
  };
  await cluster.publish(other, numbered(5));
  const consumer = await start(listenerOf(topic), { consumeMessageBatchMaxSize: 32 });
  consumer.subscribe(other, '*', listenerOf(other));
  await until(() => batches.length === 10, 'the retries');
  expect(batches).toEqual(Array(10).fill(true));
});

test.concurrent(
  'a listener that never settles times out: its message is retried, the offset moves, the late result is ignored',
  async () => {
    const { group, start, committed } = await stage(cluster, ['a']);
    const [late, ended] = [latch(), latch()];
    let signal;
    const listener = async ([message], context) => {
      if (message.reconsumeTimes > 0) return;
      signal = context.signal;
      await late.opened;
      context.deadLetter(message);
      ended.open();
      fail();
    };
    const consumer = await start(listener, { consumeTimeoutMs: 500 });
    await until(async () => consumer.seen.length === 2 && (await committed())[0] === 1, 'the retry');
    expect(signal.reason).toMatchObject({ code: 'CONSUME_TIMEOUT' });

    late.open();
    await ended.opened;
    await consumer.shutdown();
    expect(consumer.status().counters).toEqual({ consumed: 1, failed: 1, retried: 1, deadLettered: 0 });
    expect(await cluster.messages(`%RETRY%${group}`)).toHaveLength(1);
  },
);

test.concurrent('calls that ignore their signal are not piled up without end', async () => {
  const { start } = await stage(cluster, numbered(10));
  const hung = latch();
  let hang = true;
  const consumer = await start(() => (hang ? hung.opened : undefined), { consumeTimeoutMs: 50, consumeConcurrency: 2 });
  await until(() => consumer.status().problems.some(({ code }) => code === 'STALLED'), 'the consumer to give up');
  expect([consumer.seen.length, consumer.status().live]).toEqual([2, false]);

  hang = false;
  hung.open();
  await until(() => consumer.status().counters.consumed === 10, 'every message');
  expect(consumer.status().live).toBe(true);
});

test.concurrent('sendMessageBack stores a copy for the group', async () => {
  const { start } = await stage(cluster, ['a']);
  const consumer = await start();
  await consumer.sendMessageBack(await until(() => consumer.seen[0], 'the message'), 1);
  await until(() => consumer.seen.length === 2, 'the copy');
  expect(attempts(consumer)).toEqual(['a0', 'a1']);
});

test.concurrent('nothing thrown by a listener or an event listener escapes, and no body reaches the log', async () => {
  const { start, idle } = await stage(cluster);
  const { topic } = await stage(cluster, ['{"card": secret-4111}', 'null', 'object']);
  const listener = ([message]) => {
    const text = String(message.body);
    if (text === 'null') return Promise.reject(null);
    return text === 'object' ? Promise.reject(Object.create(null)) : JSON.parse(text);
  };
  const consumer = await start(listener, { maxReconsumeTimes: 0 });
  consumer.on('consumeFailed', fail).on('deadLettered', async () => fail());
  consumer.subscribe(topic);
  await until(() => consumer.events.deadLettered.length === 3, 'three dead letters');
  await idle();
  expect(consumer.log.find(({ message }) => message.includes('A listener failed'))).toMatchObject({
    errorType: 'SyntaxError',
  });
  expect(JSON.stringify(consumer.log)).not.toContain('secret');
});

test.concurrent('a message released while its queue is being left goes, uncounted, to the next owner', async () => {
  const { start } = await stage(cluster, ['a']);
  const first = await start(async ([message], context) => {
    await new Promise((resolve) => context.stopping.addEventListener('abort', resolve));
    context.release(message);
  });
  await until(() => first.seen.length === 1, 'the delivery');
  await first.shutdown();
  const second = await start();
  await until(() => second.seen.length === 1, 'the next delivery');
  expect(attempts(second)).toEqual(['a0']);
});
