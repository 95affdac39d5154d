import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { now, sleep } from '../../support/time';
import { latch, never, stage } from '../push/push.fixture';
import { bodies, delivered, faultsOf, problemsOf, progress, range, sharedEvenly, steadyLoad } from './group.fixture';

const cluster = useCluster();
const orderly = { consumeOrderly: true, suspendCurrentQueueTimeMs: 50 };
const text = ([message]) => message.body.toString();

test.concurrent('calls never overlap within a queue, and queues run side by side', async () => {
  const { start, idle } = await stage(cluster, bodies(0, 200), { queues: 4 });
  const steps = [[], [], [], []];
  let [running, most] = [0, 0];
  await start(async ([{ queueOffset }], { messageQueue }) => {
    steps[messageQueue.queueId].push(queueOffset);
    most = Math.max(most, ++running);
    await sleep(Math.random() * 20);
    running--;
    steps[messageQueue.queueId].push(queueOffset);
  }, orderly);
  await idle();
  for (const queue of steps) expect(queue).toEqual(range(0, 50).flatMap((offset) => [offset, offset]));
  expect(most).toBe(4);
});

test.concurrent('A fails twice and B follows: A, A, A, B, with nothing committed past A early', async () => {
  const { start, idle, committed } = await stage(cluster, ['A', 'B']);
  const calls = [];
  await start(
    async (messages) => {
      const { reconsumeTimes } = messages[0];
      calls.push({ call: `${text(messages)}${reconsumeTimes}`, at: now(), offset: (await committed())[0] });
      if (text(messages) === 'B' || reconsumeTimes === 2) return 'SUCCESS';
      if (reconsumeTimes === 0) throw new Error('once');
      return 'SUSPEND_CURRENT_QUEUE_A_MOMENT';
    },
    { ...orderly, suspendCurrentQueueTimeMs: 300 },
  );
  await idle();
  expect(calls.map(({ call }) => call)).toEqual(['A0', 'A1', 'A2', 'B0']);
  expect(calls.slice(0, 3).map(({ offset }) => offset)).toEqual([0, 0, 0]);
  expect(calls[2].at - calls[0].at).toBeGreaterThan(590);
});

test.concurrent.each([
  [2, 'AAAB'],
  [0, 'AB'],
])('with a limit of %i the deliveries are %s, and A is dead-lettered once', async (maxReconsumeTimes, expected) => {
  const { group, start, idle } = await stage(cluster, ['A', 'B']);
  const member = await start((messages) => text(messages) === 'A' && 'SUSPEND_CURRENT_QUEUE_A_MOMENT', {
    ...orderly,
    maxReconsumeTimes,
  });
  await idle();
  expect(member.bodies().join('')).toBe(expected);
  await until(async () => (await cluster.deadLetters(group)).length > 0);
  expect((await cluster.deadLetters(group)).map(({ body }) => body.toString())).toEqual(['A']);
});

test.concurrent('B waits while the dead letter of A is refused', async () => {
  const { start, idle } = await stage(cluster, ['A', 'B']);
  const faults = await cluster.faults();
  const refusals = faults.intercept([RequestCode.CONSUMER_SEND_MSG_BACK, RequestCode.SEND_MESSAGE_V2], ({ reply }) =>
    reply({ code: 1 }),
  );
  const member = await start((messages, context) => text(messages) === 'A' && context.deadLetter(messages[0]), {
    ...orderly,
    namesrvAddr: faults.namesrvAddr,
  });
  await until(() => refusals.requests.length >= 4);
  expect(member.bodies()).toEqual(['A']);
  refusals.remove();
  await idle();
  expect(member.bodies()).toEqual(['A', 'B']);
});

test.concurrent('a failed batch comes again whole and in order, less what was acknowledged', async () => {
  const { start, idle } = await stage(cluster, bodies(0, 5));
  const batches = [];
  await start(
    (messages, context) => {
      if (batches.push(messages.map(({ body }) => body).join('')) > 1) return;
      context.ack(messages[0]);
      throw new Error('after the first');
    },
    { ...orderly, consumeMessageBatchMaxSize: 4 },
  );
  await idle();
  expect(batches).toEqual(['0123', '1234']);
});

test.concurrent(
  'a call that times out is signalled and reported, and its queue neither overlaps nor advances',
  async () => {
    const { start, idle, committed } = await stage(cluster, ['A', 'B']);
    const hung = latch();
    const signals = [];
    const member = await start((_, { signal }) => signals.push(signal) === 1 && hung.opened, {
      ...orderly,
      consumeTimeoutMs: 100,
      stalledAfterMs: 600,
    });
    await until(() => problemsOf(member).includes('STALLED'));
    expect(signals.map(({ aborted }) => aborted)).toEqual([true]);
    expect(faultsOf(member)).toContain('CONSUME_TIMEOUT');
    expect(await committed()).toEqual([0]);
    hung.open();
    await idle();
    expect(member.bodies()).toEqual(['A', 'A', 'B']);
  },
);

test.concurrent('on a revoke the commit is answered before the unlock, and the new owner goes on from it', async () => {
  const { topic, start, idle } = await stage(cluster, [], { queues: 2 });
  const faults = await cluster.faults();
  const atUnlock = [];
  const committing = new Set();
  faults.intercept(RequestCode.UPDATE_CONSUMER_OFFSET, async ({ ext, delay, forward }) => {
    const key = `${ext.topic} ${ext.queueId}`;
    committing.add(key);
    await delay(300);
    await forward();
    committing.delete(key);
  });
  faults.intercept(RequestCode.UNLOCK_BATCH_MQ, ({ body }) => {
    for (const mq of JSON.parse(body.toString()).mqSet) atUnlock.push(committing.has(`${mq.topic} ${mq.queueId}`));
  });
  const old = await start(undefined, { ...orderly, namesrvAddr: faults.namesrvAddr });
  await using load = steadyLoad(cluster, topic);
  await progress(old);
  const next = await start(undefined, orderly);
  await progress(old, next);
  const count = await load.stop();
  await idle();
  expect(new Set(atUnlock)).toEqual(new Set([false]));
  expect(delivered(old, next)).toEqual(range(0, count));
});

describe('a call that outlasts the drain', () => {
  async function hungMember(queues) {
    const staged = await stage(cluster, bodies(0, queues), { queues });
    const hung = latch();
    const member = await staged.start(() => hung.opened, { ...orderly, drainTimeoutMs: 50 });
    await until(() => member.seen.length === queues);
    return { ...staged, hung, member };
  }

  test.concurrent('keeps the lock from a peer until it returns, and no longer', async () => {
    const { topic, start, hung, member } = await hungMember(2);
    const peer = await start(undefined, { ...orderly, drainTimeoutMs: 50 });
    await until(() => faultsOf(member).includes('DRAIN_TIMEOUT') && problemsOf(peer).includes('WAITING_FOR_LOCK'));
    expect(peer.seen).toEqual([]);
    hung.open();
    await sharedEvenly([member, peer], topic, 2);
    await until(() => peer.seen.length === 1 && problemsOf(peer).length === 0);
  });

  test.concurrent('is not overlapped when the same member takes the queue again', async () => {
    const { topic, idle, hung, member } = await hungMember(1);
    member.unsubscribe(topic);
    await until(() => faultsOf(member).includes('DRAIN_TIMEOUT'));
    member.subscribe(topic);
    await sleep(1500);
    expect(member.bodies()).toEqual(['0']);
    hung.open();
    await idle();
    expect(member.bodies()).toEqual(['0', '0']);
  });

  test.concurrent('does not hold up a shutdown, which leaves the lock to expire', async () => {
    const { start } = await stage(cluster, ['0']);
    const member = await start(never, { ...orderly, drainTimeoutMs: 50 });
    await until(() => member.seen.length === 1);
    await member.shutdown();
    const successor = await start(undefined, orderly);
    await until(() => problemsOf(successor).includes('WAITING_FOR_LOCK'));
    expect(successor.seen).toEqual([]);
  });
});

test.concurrent('cut connections neither reorder nor repeat', async () => {
  const { topic, start, idle } = await stage(cluster);
  const faults = await cluster.faults();
  const member = await start(() => sleep(1), { ...orderly, namesrvAddr: faults.namesrvAddr });
  await using load = steadyLoad(cluster, topic);
  for (let cut = 0; cut < 4; cut++) {
    await progress(member);
    faults.cutConnections();
  }
  const count = await load.stop();
  await idle();
  expect(member.bodies()).toEqual(bodies(0, count));
});

test.concurrent('buffered messages wait while the lock cannot be confirmed', async () => {
  const { start, idle } = await stage(cluster, bodies(0, 3));
  const faults = await cluster.faults();
  const first = latch();
  const member = await start(() => first.opened, { ...orderly, namesrvAddr: faults.namesrvAddr });
  await until(() => member.seen.length === 1);
  const refusals = faults.intercept(RequestCode.LOCK_BATCH_MQ, ({ reply }) => reply({ code: 1 }));
  faults.cutConnections();
  await refusals.first;
  first.open();
  await until(() => refusals.requests.length >= 4);
  expect(member.bodies()).toEqual(['0']);
  refusals.remove();
  await idle();
  expect(member.bodies()).toEqual(bodies(0, 3));
});
