import { RequestCode, until, useCluster } from '../../scripts/scenario';
import { latch, numbered, stage } from './push/push.fixture';

const cluster = useCluster();
/** Below `consumeConcurrentlyMaxSpan`, which would stop the queue too. */
const COUNT = 800;
const inQueue = (queueId) => numbered(COUNT).map((body) => ({ body, queueId }));
const rejectFirstQueue = ([message], context) => {
  if (message.messageQueue.queueId === 0) context.deadLetter(message);
};
const handedOut = ({ seen }, queueId) => seen.filter(({ messageQueue }) => messageQueue.queueId === queueId).length;

test.each([
  ['goes on once they are answered', false],
  ['is handed on by a shutdown', true],
])('a queue waits behind hundreds of its send-backs, and %s with no loss or repeat', async (_, leaves) => {
  const { topic, group, start, idle, committed } = await stage(cluster, inQueue(0), { queues: 2 });
  const [faults, answers] = [await cluster.faults(), latch()];
  faults.intercept(RequestCode.SEND_MESSAGE_V2, () => answers.opened);
  const consumer = await start(rejectFirstQueue, { namesrvAddr: faults.namesrvAddr, requestTimeoutMs: 60_000 });
  await until(() => consumer.seen.length > 256, 'a long line');

  // Queues are served in turn, so the first would have been emptied by the time the second is.
  await cluster.publish(topic, inQueue(1));
  await until(() => handedOut(consumer, 1) === COUNT, 'the other queue');
  const [taken, [offset]] = [handedOut(consumer, 0), await committed()];
  const down = leaves && consumer.shutdown();
  answers.open();
  expect(taken).toBeLessThan(400);
  expect(offset).toBe(0);

  await down;
  if (leaves) await start(rejectFirstQueue);
  await idle();
  const letters = (await cluster.deadLetters(group)).map(({ body }) => String(body));
  expect(letters.sort()).toEqual(numbered(COUNT).sort());
  expect(consumer.events.fault).toEqual([]);
});
