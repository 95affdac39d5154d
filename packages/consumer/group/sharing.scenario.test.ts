import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { queueKey } from '../../protocol/message-queue';
import { sleep } from '../../support/time';
import { latch, never, stage } from '../push/push.fixture';
import {
  bodies,
  delivered,
  faultsOf,
  naming,
  problemsOf,
  progress,
  queuesOf,
  range,
  sharedEvenly,
  steadyLoad,
} from './group.fixture';

const cluster = useCluster();

test.concurrent('3 members share 100 messages, and scaling 4, 2, 4 shares the queues evenly each time', async () => {
  const { topic, start, idle } = await stage(cluster, [], { queues: 4, brokers: 2 });
  const members = await Promise.all([start(), start(), start()]);
  await sharedEvenly(members, topic, 8);
  await cluster.publish(topic, bodies(0, 100));
  await idle();
  expect(delivered(...members)).toEqual(range(0, 100));
  for (const { seen } of members) expect(seen.length).toBeGreaterThanOrEqual(24);

  members.push(await start());
  await sharedEvenly(members, topic, 8);
  await Promise.all(members.splice(1, 2).map((member) => member.shutdown()));
  await sharedEvenly(members, topic, 8);
  members.push(...(await Promise.all([start(), start()])));
  await sharedEvenly(members, topic, 8);
  expect(members.flatMap(faultsOf)).toEqual([]);
});

test.concurrent('members with the same address, pid and instance name get distinct ids', async () => {
  const { topic, group, start } = await stage(cluster, [], { queues: 2 });
  // Another name server address is another client instance, as another container would be.
  const elsewhere = await cluster.faults();
  const members = [
    await start(undefined, { instanceName: 'twin' }),
    await start(undefined, { instanceName: 'twin', namesrvAddr: elsewhere.namesrvAddr }),
  ];
  await sharedEvenly(members, topic, 2);
  expect(new Set(await cluster.members(group)).size).toBe(2);
});

test.concurrent('a queue that is revoked and regranted while its pull is held delivers each offset once', async () => {
  const { topic, start, idle } = await stage(cluster, [], { queues: 2 });
  const faults = await cluster.faults();
  const held = [];
  const isPoll = ({ ext }) => ext.topic === topic && Number(ext.suspendTimeoutMillis) > 0;
  faults.intercept(isPoll, async ({ ext, forward }) => {
    const place = `${ext.queueId} at ${ext.queueOffset}`;
    held.push(place);
    await forward();
    held.splice(held.indexOf(place), 1);
  });
  const keeper = await start(undefined, { namesrvAddr: faults.namesrvAddr });
  await until(() => held.length === 2);
  const visitor = await start();
  await sharedEvenly([keeper, visitor], topic, 2);
  await visitor.shutdown();
  await sharedEvenly([keeper], topic, 2);

  await cluster.publish(topic, bodies(0, 20));
  await idle();
  expect(delivered(keeper)).toEqual(range(0, 20));
  await until(() => held.toSorted().join() === '0 at 10,1 at 10', 'one held pull for each queue');
});

test.concurrent.each([false, true])(
  'scaling 1, 3, 1 under load loses nothing, repeats nothing and starts no call on a revoked queue (orderly: %s)',
  async (consumeOrderly) => {
    const { topic, start, idle } = await stage(cluster, [], { queues: 4, brokers: 2 });
    const running = new Set();
    const trespasses = [];
    const join = (name) =>
      start(
        async (_, { messageQueue, stopping }) => {
          const call = { name, queue: queueKey(messageQueue) };
          const rivals = [...running].filter((other) => other.queue === call.queue && other.name !== name);
          if (stopping.aborted || rivals.length > 0) trespasses.push(call);
          running.add(call);
          await sleep(Math.random() * 30);
          running.delete(call);
        },
        { consumeOrderly },
      );
    const first = await join('first');
    await using load = steadyLoad(cluster, topic);
    await progress(first);
    const others = await Promise.all([join('second'), join('third')]);
    await sharedEvenly([first, ...others], topic, 8);
    await progress(first, ...others);
    await Promise.all([first.shutdown(), others[0].shutdown()]);
    await sharedEvenly([others[1]], topic, 8);
    const count = await load.stop();
    await idle();
    expect(delivered(first, ...others)).toEqual(range(0, count));
    expect(trespasses).toEqual([]);
    expect([first, ...others].flatMap(faultsOf)).toEqual([]);
  },
);

test.concurrent('a successor waits for a slow drain, says so, and repeats nothing', async () => {
  const { topic, start, idle } = await stage(cluster, bodies(0, 2), { queues: 2 });
  const work = latch();
  const slow = await start(() => work.opened);
  await until(() => slow.seen.length === 2);
  const next = await start();
  await until(() => problemsOf(next).includes('WAITING_FOR_LOCK'));
  work.open();
  await sharedEvenly([slow, next], topic, 2);
  await idle();
  expect(problemsOf(next)).toEqual([]);
  expect(delivered(slow, next)).toEqual([0, 1]);
});

test.concurrent('a member beyond the number of queues stands by, ready, and takes over', async () => {
  const { topic, start } = await stage(cluster);
  const members = await Promise.all([start(), start()]);
  await sharedEvenly(members, topic, 1);
  const spare = members.find((member) => queuesOf(member, topic).length === 0);
  await until(() => problemsOf(spare).includes('NO_QUEUES_ASSIGNED'));
  expect(spare.status().ready).toBe(true);
  await members.find((member) => member !== spare).shutdown();
  await sharedEvenly([spare], topic, 1);
  await until(() => problemsOf(spare).length === 0);
  expect(faultsOf(spare)).toEqual([]);
});

describe('a member that vanishes', () => {
  test.concurrent.each([
    ['before', ['LOCK_LOST']],
    ['after', []],
  ])('has its locks released by a peer, and gives way when it asks again %s the peer lets go', async (when, lost) => {
    const { topic, start, idle, committed } = await stage(cluster, [], { queues: 2 });
    const [faults, peerFaults] = await Promise.all([cluster.faults(), cluster.faults()]);
    const signals = [];
    const hang = (_, { signal }) => (signals.push(signal), never());
    const absent = await start(hang, { namesrvAddr: faults.namesrvAddr, drainTimeoutMs: 100 });
    const peer = await start(undefined, { namesrvAddr: peerFaults.namesrvAddr });
    await sharedEvenly([absent, peer], topic, 2);
    await cluster.publish(topic, bodies(0, 2));
    await until(() => signals.length === 1);

    await faults.refuseConnections();
    await idle();
    expect(delivered(peer)).toEqual([0, 1]);
    expect(faultsOf(peer)).toEqual([]);

    const [asked, letGo] = [latch(), latch()];
    faults.intercept(naming(RequestCode.LOCK_BATCH_MQ, topic), async ({ forward }) => {
      if (when === 'after') await letGo.opened;
      await forward();
      asked.open();
    });
    peerFaults.intercept(naming(RequestCode.UNLOCK_BATCH_MQ, topic), async ({ forward }) => {
      if (when === 'before') await asked.opened;
      await forward();
      letGo.open();
    });
    await Promise.all(['namesrv', 'broker-a'].map((server) => faults.heal(server)));
    await until(() => signals[0].aborted);
    await sharedEvenly([absent, peer], topic, 2);
    const ofTopic = absent.events.fault.filter(({ message }) => message.includes(`took ${topic}`));
    expect(ofTopic.map(({ code }) => code)).toEqual(lost);
    expect(absent.events.messagesSkipped.filter(({ reason }) => reason !== 'moved')).toEqual([]);
    expect(signals).toHaveLength(1);
    expect(await committed()).toEqual([1, 1]);
  });

  test.concurrent('has its locks released by its only peer, however slowly the broker answers', async () => {
    const { topic, start, idle } = await stage(cluster, [], { queues: 2 });
    const [faults, peerFaults] = await Promise.all([cluster.faults(), cluster.faults()]);
    const absent = await start(undefined, { namesrvAddr: faults.namesrvAddr, drainTimeoutMs: 100 });
    const peer = await start(undefined, { namesrvAddr: peerFaults.namesrvAddr });
    await sharedEvenly([absent, peer], topic, 2);
    peerFaults.intercept(RequestCode.GET_CONSUMER_LIST_BY_GROUP, () => sleep(1800));
    await faults.refuseConnections();
    await cluster.publish(topic, bodies(0, 2));
    await idle();
    expect(faultsOf(peer)).toEqual([]);
  });

  test.concurrent('with no peer to see it does not hold up a lone successor', async () => {
    const { start, idle } = await stage(cluster, ['0']);
    const faults = await cluster.faults();
    const dead = await start(never, { namesrvAddr: faults.namesrvAddr, drainTimeoutMs: 0, requestTimeoutMs: 3000 });
    await until(() => dead.seen.length === 1);
    await faults.refuseConnections();
    await dead.shutdown();

    // Its patience with a living owner would outlast this test.
    const successor = await start(undefined, { drainTimeoutMs: 120_000 });
    await idle();
    expect(delivered(successor)).toEqual([0]);
    expect(faultsOf(successor)).toEqual([]);
  });
});

test.concurrent(
  'a member that is listed twice after a silent connection leaves no queue without an owner',
  async () => {
    const { topic, group, start, idle } = await stage(cluster, [], { queues: 6 });
    const faults = await cluster.faults();
    const sockets = new Set();
    const heartbeats = faults.intercept(RequestCode.HEART_BEAT, ({ socket }) => sockets.add(socket));
    const twice = await start(undefined, { namesrvAddr: faults.namesrvAddr, requestTimeoutMs: 3000 });
    const peer = await start();
    await sharedEvenly([twice, peer], topic, 6);

    // To the broker, a connection that a firewall has forgotten is one that sent a heartbeat and stays open.
    const [{ body }] = heartbeats.requests.slice(-1);
    await cluster.call('broker-a', RequestCode.HEART_BEAT, {}, body);
    faults.silenceConnections('broker-a');
    await until(() => sockets.size > 1, 'a new connection');
    await until(async () => (await cluster.members(group)).length === 3);
    await until(() => queuesOf(twice, topic).length === 4 && queuesOf(peer, topic).length === 2);
    await cluster.publish(topic, bodies(0, 60));
    await idle();
    expect(delivered(twice, peer)).toEqual(range(0, 60));
  },
);
