import { MockCluster } from 'rocketmq-remoting/testing';
import { RequestCode, ResponseCode, until, useCluster } from '../../../scripts/scenario';
import { sleep } from '../../support/time';
import { recordingConsumer, stage } from '../push/push.fixture';
import { bodies, delivered, faultsOf, problemsOf, range } from '../group/group.fixture';

const cluster = useCluster();
const strictTail = { consumeFromWhere: 'CONSUME_FROM_MAX_OFFSET' };
const historyFaults = (member) => faultsOf(member).filter((code) => code.startsWith('QUEUE_'));
const received = (member, numbers) =>
  until(
    () => numbers.every((number) => delivered(member).includes(number)),
    () => `more than ${delivered(member).join()}`,
    50_000,
  );

/** A topic of one queue, and a member that has consumed the messages 0 to 19. */
async function consumed(options = {}) {
  const staged = await stage(cluster);
  const member = await staged.start(undefined, { ...strictTail, ...options });
  await cluster.publish(staged.topic, bodies(0, 20));
  await staged.idle();
  return { ...staged, member };
}

/** Deletes the topic, and creates it again with `count` messages that are numbered from 100. */
async function recreate(topic, count, between = () => undefined) {
  await cluster.deleteTopic(topic);
  await between();
  await cluster.setQueues(topic, 1);
  await cluster.publish(topic, bodies(100, 100 + count));
}

test.concurrent.each([3, 20, 50])('a stopped group reads all %i messages of a topic created again', async (count) => {
  const { topic, start, idle, member } = await consumed();
  await member.shutdown();
  await recreate(topic, count);
  const next = await start(undefined, strictTail);
  await received(next, range(100, 100 + count));
  await idle();
  await next.shutdown();
  expect(next.bodies()).toEqual(bodies(100, 100 + count));
  expect(faultsOf(next)).toEqual(['QUEUE_RECREATED']);

  await using last = await start(undefined, strictTail);
  await cluster.publish(topic, ['200']);
  await idle();
  expect({ bodies: last.bodies(), faults: faultsOf(last) }).toEqual({ bodies: ['200'], faults: [] });
});

test.concurrent('a failure to read the notes, as a proxy reports one, is not taken for having none', async () => {
  const { topic, group, member } = await consumed();
  await member.shutdown();
  await recreate(topic, 50);
  const faults = await cluster.faults();
  let failures = 4;
  faults.intercept(
    ({ code, ext }) => code === RequestCode.QUERY_CONSUMER_OFFSET && ext.topic === `%RETRY%${group}`,
    ({ ext, reply, forward }) =>
      Number(ext.queueId) >= 2 ** 29 && failures-- > 0
        ? reply({ code: ResponseCode.SYSTEM_ERROR, remark: 'wait response timeout' })
        : forward(),
  );
  const next = recordingConsumer({ ...strictTail, consumerGroup: group, namesrvAddr: faults.namesrvAddr });
  next.subscribe(topic);
  await next.start({ waitForCluster: true });
  await received(next, range(100, 150));
  expect(delivered(next)).toEqual(range(100, 150));
});

test.concurrent.each([3, 50])('a running group reads all %i messages of a topic created again', async (count) => {
  const { topic, member } = await consumed();
  await recreate(topic, count);
  await received(member, range(100, 100 + count));
  expect(historyFaults(member)).toEqual(['QUEUE_RECREATED']);
});

test.concurrent('a running group that saw its topic missing reads the new one exactly once', async () => {
  const { topic, member, idle } = await consumed();
  await recreate(topic, 50, () => until(() => problemsOf(member).includes('TOPIC_NOT_FOUND')));
  await received(member, range(100, 150));
  await idle();
  expect(delivered(member)).toEqual([...range(0, 20), ...range(100, 150)]);
  expect(historyFaults(member)).toEqual(['QUEUE_RECREATED']);
});

/** Holds every request that starts after this call, so that a member sees no error and no missing route. */
async function unnoticed(faults, change) {
  let changed;
  const done = new Promise((resolve) => (changed = resolve));
  const held = faults.intercept(
    ({ toClient }) => !toClient,
    () => done,
  );
  await until(() =>
    held.requests.some(({ code, ext }) => code === RequestCode.PULL_MESSAGE && ext.queueOffset === '20'),
  );
  await change();
  changed();
}

test.concurrent.each([
  ['while it runs', false],
  ['as it shuts down', true],
])('a topic that is created again and refilled between two pulls is noticed by a member %s', async (_, leaves) => {
  const faults = await cluster.faults();
  const { topic, start, member } = await consumed({ namesrvAddr: faults.namesrvAddr, requestTimeoutMs: 30_000 });
  await unnoticed(faults, () => recreate(topic, 50));
  await received(member, [149]);
  if (leaves) await member.shutdown();
  const next = leaves ? await start(undefined, strictTail) : member;
  await until(() => range(100, 150).every((number) => delivered(member, next).includes(number)));
  expect(historyFaults(member)).toEqual(['QUEUE_RECREATED']);
});

test.concurrent('an offset past the end that has no landmark repeats the queue, and skips nothing', async () => {
  const { topic, group, start } = await stage(cluster, bodies(0, 3));
  await cluster.commit(group, (await cluster.queues(topic))[0], 20);
  const member = await start(undefined, strictTail);
  await received(member, range(0, 3));
  expect(faultsOf(member)).toEqual(['QUEUE_RECREATED']);
});

test.concurrent('a group that has only started on a full queue also notices that it was created again', async () => {
  const { topic, start } = await stage(cluster, bodies(0, 20));
  await (await start(undefined, strictTail)).shutdown();
  await sleep(2);
  await recreate(topic, 50);
  await received(await start(undefined, strictTail), range(100, 150));
});

test.concurrent('a reset to just past the end means the end, and repeats nothing', async () => {
  const faults = await cluster.faults();
  const { topic, member, committed } = await consumed({ namesrvAddr: faults.namesrvAddr });
  const ext = { nextBeginOffset: 31, minOffset: 0, maxOffset: 30, suggestWhichBrokerId: 0 };
  faults.interceptOnce(
    ({ code, ext }) => code === RequestCode.PULL_MESSAGE && ext.topic === topic && ext.queueOffset === '20',
    async ({ reply }) => {
      await cluster.publish(topic, bodies(20, 30));
      reply({ code: ResponseCode.PULL_OFFSET_MOVED, remark: 'OFFSET_RESET', ext });
    },
  );
  await until(async () => (await committed())[0] === 30);
  await cluster.publish(topic, ['30']);
  await received(member, [30]);
  expect({ got: delivered(member), faults: faultsOf(member) }).toEqual({ got: [...range(0, 20), 30], faults: [] });
});

test('after a lost tail, what another server stored in the last minute is repeated, as its clock may differ', async () => {
  await using mock = await MockCluster.start({ topics: { t: 1 } });
  const publish = (from, to, storeHost, thenMs) => {
    mock.publish(bodies(from, to).map((body) => ({ topic: 't', body, storeHost })));
    mock.advanceTime(thenMs);
  };
  publish(0, 5, '127.0.0.2:1', 120_000);
  publish(5, 10, '127.0.0.2:1', 1000);
  publish(10, 15, '127.0.0.3:1', 1000);
  await using member = recordingConsumer({ consumerGroup: 'g', namesrvAddr: mock.namesrvAddr });
  member.subscribe('t');
  await member.start();
  await mock.waitForIdle('g');
  mock.loseMessages('t', { fromOffset: 10 });
  await until(() => member.seen.length >= 20);
  expect(member.bodies()).toEqual([...bodies(0, 15), ...bodies(5, 10)]);
});
