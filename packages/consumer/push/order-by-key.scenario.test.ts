import { deflateSync } from 'node:zlib';
import { DefaultMQPushConsumer, MQAdmin } from 'rocketmq-remoting';
import { rocketMQSource } from 'rocketmq-remoting/container';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { startContainer } from '../../container/container.fixture';
import { sleep } from '../../support/time';
import { faultsOf, range } from '../group/group.fixture';
import { latch, stage } from './push.fixture';

const cluster = useCluster();
/** A body is its key and a number, such as "a1". One that starts with "-" has no key. */
const keyOf = ({ body }) => (body[0] === 45 ? undefined : body.toString('latin1', 0, 1));
const byKey = { consumeOrderly: true, orderingKey: keyOf, suspendCurrentQueueTimeMs: 50 };
const text = ([message]) => message.body.toString();
const words = (line) => line.split(' ');
const withKey = (bodies, key) => bodies.filter((body) => body[0] === key);
const grouped = (bodies) => bodies.toSorted((a, b) => a.charCodeAt(0) - b.charCodeAt(0));
const failOn = (body) => (messages) => text(messages) === body && 'SUSPEND_CURRENT_QUEUE_A_MOMENT';
const saw = (member, body, times = 1) =>
  until(() => member.bodies().filter((seen) => seen === body).length >= times, `${body} to come ${times} times`);
/** Every other message has the key "h". */
const withHotKey = (count) => range(0, count).map((n) => `${n % 2 === 0 ? 'h' : 'abcde-f'[n % 7]}${n}`);

/** Work that notes what has finished, and each call that overlapped with another of its key. */
function recorder(wait) {
  const [running, done, overlaps] = [new Set(), [], []];
  const work = async (message) => {
    const body = message.body.toString();
    if (running.has(body[0])) overlaps.push(body);
    running.add(body[0]);
    await wait(body);
    running.delete(body[0]);
    done.push(body);
  };
  return { running, done, overlaps, work, listener: ([message]) => work(message) };
}

/** A group that has stopped at the failing a1, with b1, c1 and b2 finished behind it. */
async function stoppedBehindFailure() {
  const staged = await stage(cluster, words('a1 b1 a2 c1 b2'));
  const member = await staged.start(failOn('a1'), byKey);
  await saw(member, 'b2');
  await member.shutdown();
  return staged;
}

test.concurrent('keys of one queue run side by side up to the concurrency, and each in order', async () => {
  const sent = withHotKey(200);
  const { start, idle } = await stage(cluster, sent);
  let most = 0;
  const calls = recorder(() => sleep(Math.random() * 4, void (most = Math.max(most, calls.running.size))));
  await start(calls.listener, { ...byKey, consumeConcurrency: 5 });
  await idle();
  expect({ done: grouped(calls.done), overlaps: calls.overlaps, most }).toEqual({
    done: grouped(sent),
    overlaps: [],
    most: 5,
  });
});

test.concurrent('a key that fails, is released or is dead-lettered holds back only itself', async () => {
  const { group, start, idle, committed } = await stage(cluster, words('a1 b1 c1 a2 b2 c2 d1 d2'));
  let isMended = false;
  const member = await start((messages, context) => {
    if (text(messages) === 'c1') context.deadLetter(messages[0]);
    if (text(messages) === 'b1' && !isMended) context.release(messages[0]);
    if (text(messages) === 'a1' && !isMended) throw new Error('Not yet.');
  }, byKey);
  await Promise.all([saw(member, 'a1', 3), saw(member, 'b1', 3), saw(member, 'c2'), saw(member, 'd2')]);
  expect(new Set(member.bodies())).toEqual(new Set(words('a1 b1 c1 c2 d1 d2')));
  expect(await committed()).toEqual([0]);
  isMended = true;
  await idle();
  const last = (key) => withKey(member.bodies(), key).slice(-2);
  expect([...'abcd'].flatMap(last)).toEqual(words('a1 a2 b1 b2 c1 c2 d1 d2'));
  expect(member.seen.findLast((message) => text([message]) === 'b1').reconsumeTimes).toBe(0);
  await until(async () => (await cluster.deadLetters(group)).length === 1);
});

test.concurrent('a key waits for a call that has timed out, or has acknowledged and still runs', async () => {
  const { topic, start, idle } = await stage(cluster, words('a1 b1 a2 b2'));
  const hung = latch();
  const member = await start(
    (messages, context) => {
      if (text(messages) === 'b1') context.ack(messages[0]);
      return ['a1', 'b1'].includes(text(messages)) && hung.opened;
    },
    { ...byKey, consumeTimeoutMs: 300 },
  );
  await until(() => faultsOf(member).includes('CONSUME_TIMEOUT'));
  await cluster.publish(topic, ['c1']);
  await saw(member, 'c1');
  expect(member.bodies()).toEqual(words('a1 b1 c1'));
  hung.open();
  await idle();
  expect(grouped(member.bodies())).toEqual(words('a1 a1 a2 b1 b2 c1'));
});

test.concurrent('behind a key that hangs, a queue goes on for the span and no further', async () => {
  const sent = withHotKey(100);
  const { start, idle } = await stage(cluster, sent);
  const hung = latch();
  const member = await start((messages) => text(messages) === 'h0' && hung.opened, {
    ...byKey,
    consumeConcurrentlyMaxSpan: 20,
  });
  await saw(member, sent[19]);
  await sleep(200);
  expect(member.bodies()).toEqual(['h0', ...sent.slice(0, 20).filter((body) => body[0] !== 'h')]);
  hung.open();
  await idle();
  expect(grouped(member.bodies())).toEqual(grouped(sent));
});

test.concurrent('inflated bodies behind a key that hangs leave room for other queues', async () => {
  const { topic, start, idle } = await stage(cluster, [], { queues: 2 });
  const large = (key, queueId) => ({ body: deflateSync(Buffer.alloc(100_000, key)), sysFlag: 1, queueId });
  await cluster.publish(topic, Array(40).fill(large('a', 0)));
  const hung = latch();
  const member = await start(([message]) => keyOf(message) === 'a' && hung.opened, {
    ...byKey,
    maxBufferedBytes: 2_000_000,
  });
  await until(() => member.seen.length === 1);
  await cluster.publish(topic, Array(5).fill(large('b', 1)));
  await until(() => member.seen.length === 6);
  expect(member.seen.map(({ body }) => body.length)).toEqual(Array(6).fill(100_000));
  hung.open();
  await idle();
});

test.concurrent('a batch has one key, and comes again in order, less what was acknowledged', async () => {
  const { start, idle } = await stage(cluster, words('a1 b1 a2 b2 a3 a4'));
  const batches = [];
  const member = await start(
    (messages, context) => {
      batches.push(messages.map(({ body }) => body.toString()));
      if (messages.length < 2 || keyOf(messages[0]) !== 'a' || messages[0].queueOffset > 0) return;
      context.ack(messages[0]);
      throw new Error('after the first');
    },
    { ...byKey, consumeMessageBatchMaxSize: 3 },
  );
  await idle();
  expect(batches.map(String)).toEqual(['a1,a2,a3', 'b1,b2', 'a2,a3,a4']);
  expect(member.events.consumeFailed).toHaveLength(1);
});

describe('a key function that fails', () => {
  const failing = (fail) => (message) => (text([message]) === 'b1' ? fail(message) : keyOf(message));

  test.concurrent('is reported, and holds back every later message until it works', async () => {
    const { start, idle, committed } = await stage(cluster, words('a1 b1 c1'));
    let isMended = false;
    const orderingKey = failing(() => (isMended ? 'b' : JSON.parse('secret')));
    const member = await start(undefined, { ...byKey, orderingKey });
    await until(async () => member.events.consumeFailed.length >= 3 && (await committed())[0] === 1);
    expect({ seen: member.bodies(), faults: faultsOf(member) }).toEqual({
      seen: ['a1'],
      faults: ['ORDERING_KEY_FAILED'],
    });
    expect(member.events.fault[0].cause.name).toBe('SyntaxError');
    expect(JSON.stringify(member.log)).not.toContain('secret');
    isMended = true;
    await idle();
    expect(member.bodies()).toEqual(words('a1 b1 c1'));
  });

  test.concurrent.each([
    ['not a promise', () => Promise.reject(new Error('late'))],
    ['not an array', (message) => message.keys],
    ['not a value of type object', () => ({})],
  ])('uses up attempts, and says why: %s', async (reason, fail) => {
    const { start, idle } = await stage(cluster, words('b1 c1'));
    const member = await start(undefined, { ...byKey, orderingKey: failing(fail), maxReconsumeTimes: 1 });
    await idle();
    expect(member.bodies()).toEqual(['c1']);
    expect(member.events.deadLettered.map(({ message }) => text([message]))).toEqual(['b1']);
    expect(member.events.fault[0].message).toContain(reason);
  });
});

test.concurrent('after a reset, a key waits for its running call and the others do not', async () => {
  const { topic, group, start, idle, committed } = await stage(cluster, words('b1 a1 a2 b2'));
  const hung = latch();
  const calls = recorder((body) => body === 'a1' && hung.opened);
  const member = await start(calls.listener, byKey);
  await until(async () => calls.done.includes('b2') && (await committed())[0] === 1);
  await cluster.resetOffset(group, topic, 'begin');
  // A 5.x broker tells the next pull that it answers.
  await cluster.publish(topic, ['c1']);
  await saw(member, 'b2', 2);
  expect(withKey(member.bodies(), 'a')).toEqual(['a1']);
  hung.open();
  await idle();
  expect({ a: withKey(calls.done, 'a'), overlaps: calls.overlaps }).toEqual({ a: words('a1 a1 a2'), overlaps: [] });
});

test.concurrent('a key goes on when an operator skips its hung message', async () => {
  const { topic, group, start, idle } = await stage(cluster, words('a1 b1 a2'));
  const hung = latch();
  const member = await start((messages) => text(messages) === 'a1' && hung.opened, byKey);
  await saw(member, 'b1');
  await using admin = new MQAdmin({ namesrvAddr: cluster.namesrvAddr });
  await admin.skip(group, (await cluster.queues(topic))[0], 0);
  await idle();
  hung.open();
  expect(member.bodies()).toEqual(words('a1 b1 a2'));
});

describe('a handover', () => {
  test.concurrent('repeats nothing and keeps the order, without waiting for the backlog of a hot key', async () => {
    const sent = withHotKey(1200);
    const { start, idle, committed } = await stage(cluster, sent);
    let isLast = false;
    const calls = recorder((body) => body[0] === 'h' && !isLast && sleep(50));
    for (let deploys = 0; deploys < 3; deploys++) {
      const member = await start(calls.listener, { ...byKey, consumeConcurrentlyMaxSpan: 500 });
      await until(() => member.seen.length > 3 && calls.done.length > 200);
      await member.shutdown();
      expect(faultsOf(member)).toEqual([]);
    }
    expect(calls.done.length - (await committed())[0]).toBeGreaterThan(50);
    isLast = true;
    await start(calls.listener, byKey);
    await idle();
    expect({ done: grouped(calls.done), overlaps: calls.overlaps }).toEqual({ done: grouped(sent), overlaps: [] });
  });

  test.concurrent('to a member that joins repeats only a call that outlasted the drain, after it ends', async () => {
    const { topic, start, idle } = await stage(cluster, [], { queues: 2 });
    const sent = [words('a1 b1 a2 b2'), words('c1 d1 c2 d2')];
    for (const queueId of [0, 1])
      await cluster.publish(
        topic,
        sent[queueId].map((body) => ({ body, queueId })),
      );
    const hung = latch();
    const calls = recorder((body) => ['a1', 'c1'].includes(body) && hung.opened);
    const old = await start(calls.listener, { ...byKey, drainTimeoutMs: 50 });
    await until(() => calls.done.length === 4);
    const next = await start(calls.listener, byKey);
    await until(() => faultsOf(old).includes('DRAIN_TIMEOUT'));
    hung.open();
    await idle();
    expect([words('a1 a2'), words('c1 c2')]).toContainEqual(next.bodies());
    expect(calls.overlaps).toEqual([]);
  });

  test.concurrent.each([
    ['by key', byKey],
    ['by queue', { consumeOrderly: true }],
  ])('with a failing key repeats nothing else, for a next owner that orders %s', async (_, options) => {
    const { start, idle } = await stoppedBehindFailure();
    const second = await start(failOn('a1'), options);
    await saw(second, 'a1');
    await second.shutdown();
    const third = await start(undefined, options);
    await idle();
    expect([[...new Set(second.bodies())], third.bodies()]).toEqual([['a1'], ['a1', 'a2']]);
  });

  test.concurrent('does not skip an undecodable message whose dead letter was refused', async () => {
    const { topic, start, idle } = await stage(cluster, ['a1', 'b1', { body: 'not zlib', sysFlag: 1 }, 'b2']);
    const faults = await cluster.faults();
    faults.intercept(
      ({ code, ext }) => code === RequestCode.SEND_MESSAGE_V2 || ext.originTopic === topic,
      ({ reply }) => reply({ code: 1 }),
    );
    const old = await start(failOn('a1'), { ...byKey, namesrvAddr: faults.namesrvAddr });
    await until(() => old.bodies().includes('b2') && faultsOf(old).includes('SEND_BACK_FAILED'));
    await old.shutdown();
    const next = await start(undefined, byKey);
    await idle();
    expect({ seen: next.bodies(), faults: faultsOf(next) }).toEqual({ seen: ['a1'], faults: ['MESSAGE_UNDECODABLE'] });
    expect(next.events.deadLettered.map(({ reason }) => reason)).toEqual(['undecodable']);
  });

  test.concurrent('skips nothing in a topic that was created again', async () => {
    const { topic, start } = await stoppedBehindFailure();
    await cluster.deleteTopic(topic);
    await cluster.setQueues(topic, 1);
    await cluster.publish(topic, words('x1 x2 x3 x4 x5 x6'));
    const member = await start(undefined, byKey);
    await saw(member, 'x6');
    expect(member.bodies()).toEqual(words('x1 x2 x3 x4 x5 x6'));
  });

  test.concurrent('skips nothing after a reset to the offset that the group had stopped at', async () => {
    const { topic, group, start, idle } = await stoppedBehindFailure();
    await using admin = new MQAdmin({ namesrvAddr: cluster.namesrvAddr });
    await admin.resetOffset(group, topic, 'begin');
    const member = await start(undefined, byKey);
    await idle();
    expect(grouped(member.bodies())).toEqual(words('a1 a2 b1 b2 c1'));
  });

  test.concurrent('is forgotten once the offset has moved on', async () => {
    const { topic, group, start, idle } = await stoppedBehindFailure();
    const second = await start(undefined, byKey);
    await idle();
    await second.shutdown();
    await cluster.commit(group, (await cluster.queues(topic))[0], 0);
    const third = await start(undefined, byKey);
    await idle();
    expect(grouped(third.bodies())).toEqual(words('a1 a2 b1 b2 c1'));
  });

  test.concurrent('whose list cannot be stored is reported, and each key repeats in order', async () => {
    const { topic, start, idle } = await stage(cluster, words('a1 b1 a2 b2'));
    const faults = await cluster.faults();
    const old = await start(failOn('a1'), { ...byKey, namesrvAddr: faults.namesrvAddr, requestTimeoutMs: 3000 });
    await saw(old, 'b2');
    faults.intercept(
      ({ code, ext }) => code === RequestCode.UPDATE_CONSUMER_OFFSET && ext.topic !== topic,
      ({ reply }) => reply({ code: 16 }),
    );
    await old.shutdown();
    expect(faultsOf(old)).toContain('COMMIT_FAILED');
    const next = await start(undefined, byKey);
    await idle();
    expect(grouped(next.bodies())).toEqual(words('a1 a2 b1 b2'));
  });
});

describe('in a container', () => {
  const sourceOf = ({ topic, group }, instanceName) =>
    rocketMQSource({ ...byKey, namesrvAddr: cluster.namesrvAddr, consumerGroup: group, topics: topic, instanceName });

  test.concurrent('keys run side by side and in order, and a restart repeats nothing', async () => {
    const sent = withHotKey(200);
    const staged = await stage(cluster, sent);
    let isFirst = true;
    const calls = recorder((body) => body[0] === 'h' && isFirst && sleep(100));
    const options = { concurrentConsumers: 8, listener: ({ message }) => calls.work(message) };
    await using container = await startContainer({ source: sourceOf(staged, 'restart'), ...options });
    await until(() => calls.done.includes(sent.at(-1)));
    await container.stop();
    expect(calls.done).not.toContain('h198');
    isFirst = false;
    await container.start();
    await staged.idle();
    expect({ done: grouped(calls.done), overlaps: calls.overlaps }).toEqual({ done: grouped(sent), overlaps: [] });
  });

  test.concurrent('a delivery that is left open, and then requeued, holds back only its key', async () => {
    const staged = await stage(cluster, words('a1 a2 b1 b2'));
    const seen = [];
    await using _ = await startContainer({
      source: sourceOf(staged, 'manual'),
      acknowledgeMode: 'MANUAL',
      listener: (delivery) => seen.push(delivery) > 1 && delivery.ack(),
    });
    await until(() => seen.length === 3);
    seen[0].nack();
    await staged.idle();
    expect(seen.map(({ body }) => body.toString())).toEqual(words('a1 b1 b2 a1 a2'));
  });
});

test.each([
  [{ consumeOrderly: false }, 'orderingKey needs consumeOrderly: true'],
  [{ messageModel: 'BROADCASTING' }, 'orderingKey does not work in broadcast mode'],
  [{ consumeMode: 'POP' }, 'orderingKey needs pull mode'],
  [{ clientRebalance: false }, 'orderingKey needs pull mode'],
  [{ orderingKey: 'shardingKey' }, /orderingKey.* function/],
])('%j is refused', async (wrong, reason) => {
  const options = { ...byKey, consumerGroup: 'group', namesrvAddr: cluster.namesrvAddr, ...wrong };
  await expect(async () => new DefaultMQPushConsumer(options).start()).rejects.toThrow(reason);
  expect(() => rocketMQSource({ ...options, topics: 'orders' })).toThrow(reason);
});
