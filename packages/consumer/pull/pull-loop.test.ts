import { setImmediate as nextTurn, setTimeout as delay } from 'node:timers/promises';
import { deflateSync } from 'node:zlib';
import fc from 'fast-check';
import Long from 'long';
import { loadCodec } from '../../compression/compression';
import { Namespace } from '../../protocol/names';
import { encodeRecord } from '../../protocol/record';
import { ConnectionError, TimeoutError } from '../../support/errors';
import { Budget } from './budget';
import { ProcessQueue } from './process-queue';
import { PullLoop } from './pull-loop';
import { PullWindow } from './pull-window';
import { Gate } from '../../dispatch/gate';
import { Stride } from './stride';

const KIB = 1024;
const host = '127.0.0.1:1';
const stored = (queueOffset, body, sysFlag = 0) =>
  encodeRecord({
    ...{ topic: 't', queueId: 0, flag: 0, commitLogOffset: Long.ZERO, reconsumeTimes: 0, properties: '' },
    ...{ bornTimestamp: 0, bornHost: host, storeTimestamp: 0, storeHost: host, queueOffset, body, sysFlag },
  });

/** A consumer's queues over logs held in memory. Pulls wait in `pending` until the test answers them, in any order. */
function rig(logs, { limit = 64 * KIB * KIB, filtered = false, threshold = 1000 } = {}) {
  const [budget, window, pending, jumps] = [new Budget(limit), new PullWindow(), [], []];
  const shared = { budget, maxMessageBytes: limit * 100, maxSpan: 2000, wants: () => true, onReady() {} };
  const queues = logs.map((log, queueId) => {
    const source = { queue: { topic: 't', brokerName: 'b', queueId }, namespace: new Namespace(), tags: [] };
    const queue = new ProcessQueue(shared, source, new Gate(() => {}), 0);
    const loop = new PullLoop({
      ...{ queue, budget, window, stride: new Stride(32, filtered), threshold: () => threshold },
      ...{ onJump: (to) => jumps.push(to), onExpired() {}, onUnanswered() {}, onFailure() {}, onRecovery() {} },
      pull: (order) => new Promise((resolve, reject) => pending.push({ ...order, log, resolve, reject })),
    });
    loop.pump();
    return { queue, loop, log };
  });
  return { budget, window, pending, queues, jumps };
}

/** Answers as a broker does: up to `cap` matches and 256 KiB, skipping the holes that a filter leaves. */
function answer({ log, offset, maxMessages, resolve }, cap = 32, extra = {}) {
  const records = [];
  let next = offset;
  for (let bytes = 0; next < log.length && records.length < Math.min(cap, maxMessages); next++) {
    if (!log[next]) continue;
    if ((bytes += log[next].length) > 256 * KIB && records.length > 0) break;
    records.push(log[next]);
  }
  const bounds = { nextOffset: next, minOffset: 0, maxOffset: log.length, suggestedBrokerId: 0, fromMaster: true };
  resolve({ status: 'READ', records: Buffer.concat(records), ...bounds, ...extra });
}

const logOf = (count, size = 8) => Array.from({ length: count }, (_, offset) => stored(offset, Buffer.alloc(size)));
const answerable = (pending) => pending.filter((pull) => !(pull.holdMs > 0 && pull.offset >= pull.log.length));
const takeOut = (list, item) => list.splice(list.indexOf(item), 1)[0];

test('whatever the order, length and fate of replies, each message comes once, in order, within the budget', async () => {
  const scenario = fc.record({
    lengths: fc.array(fc.nat(600), { minLength: 1, maxLength: 5 }),
    limit: fc.constantFrom(4 * KIB, 600 * KIB, 2048 * KIB, 65_536 * KIB),
    filtered: fc.boolean(),
    threshold: fc.constantFrom(1, 50, 1000),
    seed: fc.integer({ min: 1, max: 2 ** 30 }),
  });
  const property = fc.asyncProperty(scenario, async ({ lengths, limit, filtered, threshold, seed }) => {
    const random = (below) => (seed = (seed * 48_271) % 0x7fffffff) % below;
    const body = () => Buffer.alloc(random(50) === 0 ? random(400 * KIB) : random(100));
    const logs = lengths.map((length) =>
      Array.from({ length }, (_, offset) => (filtered && random(3) > 0 ? undefined : stored(offset, body()))),
    );
    const { budget, window, pending, queues } = rig(logs, { limit, filtered, threshold });
    const [seen, working] = [queues.map(() => []), []];
    let [failuresLeft, mostUsed] = [1, 0];

    for (let idle = 0; queues.some(({ queue, log }) => queue.committable < log.length);) {
      const [index, ready, action] = [random(queues.length), answerable(pending), random(100)];
      const { queue, loop } = queues[index];
      if (action < 50 && ready.length > 0) {
        const pull = takeOut(pending, ready[random(ready.length)]);
        if (action === 0 && failuresLeft-- > 0) pull.reject(new ConnectionError('cut'));
        else if (action < 4 && pull.timeoutMs) pull.reject(new TimeoutError('late'));
        else answer(pull, action < 15 ? 1 + random(32) : 32);
      } else if (action === 50) loop.shed(random(2) * budget.share);
      else if (action < 75) {
        for (
          let count = random(64), message;
          count-- > 0 && (message = queue.take());
          working.push({ queue, message })
        ) {
          seen[index].push(message.queueOffset);
        }
      } else {
        for (let count = random(64); count-- > 0 && working.length > 0;) {
          const done = takeOut(working, working[random(working.length)]);
          if (done.queue.committable > done.message.queueOffset) throw new Error('Committed past unfinished work');
          done.queue.complete(done.message);
        }
      }
      for (let hop = 0; hop < 3; hop++) await undefined;
      mostUsed = Math.max(mostUsed, budget.used);
      if (ready.length > 0 || working.length > 0 || queues.some((each) => each.queue.waiting > 0)) idle = 0;
      else if (++idle > 500) throw new Error('Nothing is being pulled');
      else await delay(2);
    }

    expect(seen).toEqual(logs.map((log) => log.flatMap((record, offset) => (record ? offset : []))));
    // One reply is let into an empty buffer whatever its size.
    expect(mostUsed).toBeLessThanOrEqual(Math.max(limit, 401 * KIB));
    for (const { queue } of queues) queue.abort();
    expect({ used: budget.used, users: window.users }).toEqual({ used: 0, users: 0 });
  });
  await fc.assert(property, { seed: 7, numRuns: 30 });
});

test('a backlog is fetched by many pulls at once, none past the end, and the end by one long poll', async () => {
  const { pending, queues } = rig([logOf(6400)], { threshold: 10_000 });
  let [mostAtOnce, total] = [0, 0];
  for (let ready; (ready = answerable(pending)).length > 0; await nextTurn()) {
    mostAtOnce = Math.max(mostAtOnce, ready.length);
    total += ready.length;
    expect(ready.filter(({ offset, holdMs }) => offset >= 6400 || holdMs > 0)).toEqual([]);
    for (const pull of ready) answer(takeOut(pending, pull));
  }
  expect(mostAtOnce).toBeGreaterThan(30);
  expect(total).toBe(200);
  expect(pending.map(({ offset, holdMs }) => [offset, holdMs > 0])).toEqual([[6400, true]]);
  queues[0].queue.abort();
});

test('few pulls fly at once while replies are large, and many again once they are small', async () => {
  const large = logOf(60, 1024 * KIB);
  const log = [...large, ...logOf(8000).slice(large.length)];
  const { pending, queues, window } = rig([log]);
  const [{ queue }] = queues;
  // The window also follows the round trip, which here would be the speed of the machine.
  const answered = window.answered.bind(window);
  window.answered = (_, bytes) => answered(0, bytes);
  const [whileLarge, whileSmall] = [[], []];
  for (let ready; (ready = answerable(pending)).length > 0; await nextTurn()) {
    if (queue.cursor >= large.length) whileSmall.push(ready.length);
    else if (queue.cursor >= 20) whileLarge.push(ready.length);
    for (const pull of ready) answer(takeOut(pending, pull));
    await nextTurn();
    for (let message; (message = queue.take());) queue.complete(message);
  }
  expect(queue.committable).toBe(log.length);
  expect(Math.max(...whileLarge)).toBe(3);
  expect(Math.max(...whileSmall)).toBeGreaterThan(30);
  queue.abort();
});

test('only the reply at the cursor may move the offset, but a reset counts from any pull', async () => {
  const { pending, queues, jumps } = rig([logOf(1000)]);
  answer(pending.shift());
  await nextTurn();
  answer(pending.pop(), 0, { status: 'MOVED', nextOffset: 5 });
  await nextTurn();
  expect(jumps).toEqual([]);

  queues[0].queue.abort();
  answer(pending.pop(), 0, { status: 'RESET', nextOffset: 10 });
  await nextTurn();
  expect(jumps).toEqual([10]);
});

test('queues that nobody takes from give back room when another is starved', async () => {
  const { budget, pending, queues } = rig([logOf(80, 100 * KIB), logOf(80, 100 * KIB), logOf(200, 100 * KIB)], {
    limit: 2048 * KIB,
  });
  const busy = queues[2].queue;
  for (let turn = 0; busy.committable < 200 && turn < 2000; turn++, await nextTurn()) {
    for (const pull of answerable(pending)) answer(takeOut(pending, pull));
    if (budget.starved) for (const { loop } of queues) loop.shed(budget.share);
    for (let message; (message = busy.take());) busy.complete(message);
  }
  expect(busy.committable).toBe(200);
  for (const { queue } of queues) queue.abort();
});

test('inflated bodies are charged, so one reply of small records cannot fill memory', async () => {
  await loadCodec(0x301);
  const packed = deflateSync(Buffer.alloc(300 * KIB));
  const log = Array.from({ length: 32 }, (_, offset) => stored(offset, packed, 0x301));
  const { pending, queues } = rig([log], { limit: 1024 * KIB });
  const [{ queue }] = queues;
  answer(pending.shift());
  await nextTurn();

  const taken = [];
  for (let message; (message = queue.take());) taken.push(message);
  expect(taken).toHaveLength(4);
  queue.complete(taken[0]);
  expect(queue.take().queueOffset).toBe(4);
  queue.abort();
});

/** Answers every pull, ticks, and consumes `busy` for a while. */
async function runBeside({ budget, pending, queues }, busy) {
  for (let turn = 0; turn < 300; turn++, await nextTurn()) {
    for (const pull of answerable(pending)) answer(takeOut(pending, pull));
    if (budget.starved) for (const { loop } of queues) loop.shed(budget.share);
    for (let message; (message = busy.take());) busy.complete(message);
  }
}

test.each([
  ['in the middle of a reply', true],
  ['with a pull in flight', false],
])('a queue paused %s leaves its room to others, and later goes on where it was', async (_, begun) => {
  const setup = rig([logOf(40, 20 * KIB), logOf(40, 20 * KIB)], { limit: 512 * KIB });
  const [{ queue: paused, loop }, { queue: busy }] = setup.queues;
  if (begun) {
    answer(setup.pending.shift());
    await nextTurn();
    paused.complete(paused.take());
  }
  paused.gate.paused = true;
  loop.shed(0);
  await runBeside(setup, busy);
  expect({ paused: paused.committable, busy: busy.committable }).toEqual({ paused: Number(begun), busy: 40 });

  paused.gate.paused = false;
  loop.pump();
  const complete = jest.spyOn(paused, 'complete');
  await runBeside(setup, paused);
  expect(complete.mock.calls.map(([message]) => message.queueOffset)).toEqual([...Array(40).keys()].slice(+begun));
  expect({ committable: paused.committable, used: setup.budget.used }).toEqual({ committable: 40, used: 0 });
});

test('one unfinished message does not stop the pulls of a queue with a low threshold', async () => {
  const setup = rig([logOf(200)], { threshold: 10 });
  const [{ queue }] = setup.queues;
  answer(setup.pending.shift());
  await nextTurn();
  queue.take();
  await runBeside(setup, queue);
  const { committable, cursor, waiting } = queue;
  expect({ committable, cursor, waiting }).toEqual({ committable: 0, cursor: 200, waiting: 0 });
});

test('a queue whose messages never finish takes no more than its share and one reply', async () => {
  const { budget, pending, queues } = rig([logOf(400, 20 * KIB)], { limit: 4096 * KIB });
  const [{ queue, loop }] = queues;
  for (let turn = 0; turn < 100; turn++, await nextTurn()) {
    for (const pull of answerable(pending)) answer(takeOut(pending, pull));
    while (queue.take());
    loop.pump();
  }
  expect(budget.used).toBeLessThanOrEqual(budget.share + 256 * KIB);
});

test('a queue that waits to inflate is woken by any room that is freed', () => {
  const [budget, account, retry] = [new Budget(100), { bytes: 0 }, jest.fn()];
  budget.chargeInflated(account, 40);
  budget.charge(account, 70);
  expect(budget.mayInflate(retry)).toBe(false);
  budget.charge(account, -70);
  expect(retry).toHaveBeenCalledTimes(1);
});
