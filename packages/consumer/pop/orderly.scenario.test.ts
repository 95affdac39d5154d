import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { sleep } from '../../support/time';
import { latch, never, numbered } from '../push/push.fixture';
import { bodyOf, codesOf, popStage, popTest } from './pop.fixture';

const cluster = useCluster();
const it = popTest(cluster);
const ORDERLY = { consumeOrderly: true, suspendCurrentQueueTimeMs: 20 };

it('each queue runs one call at a time and in order, while members come and go', async () => {
  const { start, idle } = await popStage(cluster, numbered(900), { queues: 3 });
  const [offsets, running] = [[[], [], []], new Set()];
  let [overlaps, most] = [0, 0];
  const listener = async ([
    {
      messageQueue: { queueId },
      queueOffset,
    },
  ]) => {
    overlaps += Number(running.has(queueId));
    most = Math.max(most, running.add(queueId).size);
    await sleep(2);
    offsets[queueId].push(queueOffset);
    running.delete(queueId);
  };
  const first = await start(listener, ORDERLY);
  await until(() => first.seen.length > 60);
  await Promise.all([start(listener, ORDERLY), start(listener, ORDERLY)]);
  await first.shutdown();
  await idle();
  expect({ offsets, overlaps, sideBySide: most > 1 }).toEqual({
    offsets: Array(3).fill(numbered(300).map(Number)),
    overlaps: 0,
    sideBySide: true,
  });
});

it('a failed message is retried in place up to the limit, and other queues go on meanwhile', async () => {
  const messages = [...['A', 'B'].map((body) => ({ body, queueId: 0 })), { body: 'other', queueId: 1 }];
  const { start, idle, dead } = await popStage(cluster, messages, { queues: 2 });
  const options = { ...ORDERLY, maxReconsumeTimes: 2, consumeConcurrency: 1, suspendCurrentQueueTimeMs: 700 };
  const consumer = await start(
    ([message]) => (bodyOf(message) === 'A' ? 'SUSPEND_CURRENT_QUEUE_A_MOMENT' : undefined),
    options,
  );
  await idle();
  expect(consumer.bodies().filter((body) => body !== 'other')).toEqual(['A', 'A', 'A', 'B']);
  expect(consumer.bodies().indexOf('other')).toBeLessThan(3);
  expect((await dead(1)).map(bodyOf)).toEqual(['A']);
});

it('a call that outlasts the invisible time keeps its queue, and is reported as stalled', async () => {
  const { start, idle, outlast } = await popStage(cluster, ['A', 'B']);
  const done = latch();
  const slow = await start(() => done.opened, { ...ORDERLY, invisibleTimeMs: 3000, stalledAfterMs: 500 });
  await until(() => slow.seen.length === 1);
  const other = await start(undefined, ORDERLY);
  await outlast(3500);
  expect({ other: other.bodies(), stalled: slow.events.stalled.map(({ offset }) => offset) }).toEqual({
    other: [],
    stalled: [0],
  });
  done.open();
  await idle();
  expect([...slow.bodies(), ...other.bodies()]).toEqual(['A', 'B']);
  expect(slow.status().problems).toEqual([]);
});

it('a member that is cut off aborts its call before another member gets the queue', async () => {
  const { start, idle } = await popStage(cluster, ['A', 'B']);
  await using relay = await cluster.faults();
  const steps = [];
  const hang = (_, { signal }) => (signal.addEventListener('abort', () => steps.push('aborted')), never());
  const options = { ...ORDERLY, invisibleTimeMs: 4000, drainTimeoutMs: 0, requestTimeoutMs: 1000 };
  await using cutOff = await start(hang, { ...options, namesrvAddr: relay.namesrvAddr });
  await until(() => cutOff.seen.length === 1);
  await relay.refuseConnections();
  await start(([message]) => void steps.push(`${bodyOf(message)} ${message.reconsumeTimes}`), ORDERLY);
  await idle();
  expect(steps).toEqual(['aborted', 'A 1', 'B 0']);
  expect(codesOf(cutOff)).toContain('INVISIBLE_TIME_OVER');
});

it('a pop whose reply is lost is fetched again at once, without using an attempt', async () => {
  const { start, idle } = await popStage(cluster, ['A', 'B']);
  await using relay = await cluster.faults();
  relay.interceptOnce(
    ({ code, ext }) => code === RequestCode.POP_MESSAGE && ext.order === 'true',
    async ({ forward, socket }) => (await forward(), socket.destroy()),
  );
  await using consumer = await start(undefined, { ...ORDERLY, namesrvAddr: relay.namesrvAddr });
  await idle();
  expect(consumer.seen.map((message) => [bodyOf(message), message.reconsumeTimes])).toEqual([
    ['A', 0],
    ['B', 0],
  ]);
});

it('a message that keeps ending its process becomes a dead letter, and those behind it do not', async () => {
  const { start, idle, dead, group, topic } = await popStage(cluster, ['poison', 'B', 'C']);
  const fields = { consumerGroup: group, topic, queueId: 0, maxMsgNums: 3, invisibleTime: 1, pollTime: 0, bornTime: 0 };
  for (const attemptId of numbered(5)) {
    await until(() =>
      cluster.call('broker-a', RequestCode.POP_MESSAGE, { ...fields, initMode: 0, order: true, attemptId }),
    );
  }
  const consumer = await start(undefined, { ...ORDERLY, maxReconsumeTimes: 1 });
  await idle();
  expect({ dead: (await dead(1)).map(bodyOf), seen: consumer.bodies() }).toEqual({
    dead: ['poison'],
    seen: ['B', 'C'],
  });
});
