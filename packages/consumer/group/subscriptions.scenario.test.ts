import { until, useCluster } from '../../../scripts/scenario';
import { queueKey } from '../../protocol/message-queue';
import { latch, stage } from '../push/push.fixture';
import { bodies, delivered, faultsOf, problemsOf, queuesOf, range, sharedEvenly } from './group.fixture';

const cluster = useCluster();
const hasConflict = (member) => problemsOf(member).includes('SUBSCRIPTION_CONFLICT');

describe('members that subscribe differently', () => {
  test.concurrent('by tag are both told, until one of them leaves', async () => {
    const { start } = await stage(cluster, [], { queues: 2 });
    const paid = await start(undefined, { selector: 'paid' });
    const refunded = await start(undefined, { selector: 'refunded' });
    await until(() => hasConflict(paid) && hasConflict(refunded));
    expect(paid.events.fault.map(({ message }) => message)).toEqual([expect.stringMatching(/: paid".*: refunded"/)]);
    await refunded.shutdown();
    await until(() => !hasConflict(paid));
  });

  test.concurrent('by topic are told, until the subscriptions are made alike', async () => {
    const { start } = await stage(cluster, [], { queues: 2 });
    const extra = await cluster.createTopic({ queues: 2 });
    const [narrow, wide] = [await start(), await start()];
    wide.subscribe(extra);
    await until(() => hasConflict(narrow));
    narrow.subscribe(extra);
    await until(() => !hasConflict(narrow));
    await sharedEvenly([narrow, wide], extra, 2);
  });

  test.concurrent('only in the order and spacing of their tags are not', async () => {
    const { topic, start } = await stage(cluster, [], { queues: 2 });
    const faults = await cluster.faults();
    let looks = 0;
    faults.intercept(203, async ({ forward }) => (await forward(), looks++));
    const first = await start(undefined, { selector: 'a||b', namesrvAddr: faults.namesrvAddr });
    const second = await start(undefined, { selector: ' b || a' });
    await until(() => looks > 0);
    await cluster.publish(
      topic,
      [0, 1].map((queueId) => ({ body: '0', tags: 'a', queueId })),
    );
    await until(() => first.seen.length + second.seen.length === 2);
    expect([first, second].flatMap(faultsOf)).toEqual([]);
  });
});

test.concurrent('a topic can be added with its own listener, dropped and added again while running', async () => {
  const { topic, group, start, idle } = await stage(cluster);
  const other = await cluster.createTopic({ queues: 2, brokers: 2 });
  const member = await start();
  const own = [];
  const work = latch();
  member.subscribe(other, '*', ([{ body }]) => (own.push(Number(body)), work.opened));
  await cluster.publish(other, bodies(0, 4));
  await until(() => own.length === 4);

  member.unsubscribe(other);
  await until(() => queuesOf(member, other).length === 0);
  work.open();
  await cluster.waitForIdle(group, other);
  await cluster.publish(other, bodies(4, 8));
  await cluster.publish(topic, ['100']);
  await idle();
  expect(own).toHaveLength(4);

  member.subscribe(other);
  await cluster.waitForIdle(group, other);
  expect(own.sort()).toEqual(range(0, 8));
  expect(delivered(member)).toEqual([100]);
  expect(faultsOf(member)).toEqual([]);
});

test.concurrent('a changed selector applies from where the old one stopped', async () => {
  const tagged = (from) => ['a', 'b'].map((tags, index) => ({ tags, body: String(from + index) }));
  const { topic, start, idle } = await stage(cluster, tagged(0));
  const member = await start(undefined, { selector: 'a' });
  await idle();
  member.pause();
  await cluster.publish(topic, tagged(2));
  member.subscribe(topic, 'b');
  member.resume();
  await cluster.publish(topic, tagged(4));
  await idle();
  expect(delivered(member)).toEqual([0, 3, 5]);
});

test.concurrent('a pause keeps the share, covers queues gained later, and ends queue by queue', async () => {
  const { topic, group, start, idle } = await stage(cluster, [], { queues: 4 });
  const [paused, peer] = [await start(), await start()];
  await sharedEvenly([paused, peer], topic, 4);
  paused.pause(topic);
  await cluster.publish(topic, bodies(0, 4));
  await until(() => peer.seen.length === 2);
  expect(await cluster.members(group)).toHaveLength(2);

  await peer.shutdown();
  await sharedEvenly([paused], topic, 4);
  await cluster.publish(topic, bodies(4, 8));
  const ofTopic = () => paused.status().queues.filter((queue) => queue.topic === topic);
  await until(() => ofTopic().reduce((sum, { lag }) => sum + lag, 0) === 6);
  expect(paused.seen).toEqual([]);

  const [queue] = await cluster.queues(topic);
  paused.resume(queue);
  await until(() => ofTopic().filter(({ lag }) => lag === 0).length === 1);
  expect(new Set(paused.seen.map(({ messageQueue }) => queueKey(messageQueue)))).toEqual(new Set([queueKey(queue)]));
  paused.resume();
  await idle();
  expect(delivered(paused, peer)).toEqual(range(0, 8));
});
