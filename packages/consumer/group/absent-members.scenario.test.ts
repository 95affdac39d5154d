import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { spawnNode } from '../../../scripts/process/node-program';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { now, sleep } from '../../support/time';
import { never, recordingConsumer, stage } from '../push/push.fixture';
import { bodies, delivered, faultsOf, naming, problemsOf, queuesOf, range, sharedEvenly } from './group.fixture';

const cluster = useCluster();
const concurrent = { consumeOrderly: false };
const orderly = { consumeOrderly: true };
const leased = { consumeOrderly: true, orderlyLeaseMs: 4000 };
/** Its patience with a living owner outlasts a test, so only a released lock lets it go on. */
const patient = { drainTimeoutMs: 120_000 };

function spawnMember({ topic, group }, options) {
  const settings = {
    topic,
    consumerGroup: group,
    namesrvAddr: cluster.namesrvAddr,
    requestTimeoutMs: 10_000,
    ...options,
  };
  const program = join(__dirname, 'member-process.fixture.ts');
  const running = spawnNode([
    '--import',
    pathToFileURL(require.resolve('tsx')).href,
    program,
    JSON.stringify(settings),
  ]);
  const member = { numbers: [], faults: [], signal: (name) => running.child.kill(name) };
  void (async () => {
    for await (const line of running.lines) {
      const { body, fault } = JSON.parse(line);
      if (fault) member.faults.push(fault);
      else member.numbers.push(body);
    }
  })();
  return Object.assign(member, { [Symbol.asyncDispose]: () => running.stop() });
}

/** Starts a member whose connections can be made to fail, as if it had been killed. */
async function mortal({ start }, options, listener?) {
  const faults = await cluster.faults();
  const member = await start(listener, { ...options, namesrvAddr: faults.namesrvAddr, drainTimeoutMs: 0 });
  const kill = () => faults.refuseConnections().then(() => member.shutdown());
  return Object.assign(member, { faults, kill });
}

const sorted = (...lists) => lists.flat().sort((a, b) => a - b);

test.concurrent.each([concurrent, orderly])(
  'a member that has left and is still listed leaves no queue unread, also for a newcomer (%o)',
  async (mode) => {
    const { topic, group, start, idle } = await stage(cluster, [], { queues: 6 });
    const faults = await cluster.faults();
    const heartbeats = faults.intercept(RequestCode.HEART_BEAT);
    const leaver = await start(undefined, { ...mode, namesrvAddr: faults.namesrvAddr });
    const peer = await start(undefined, mode);
    // This is how a broker sees a heartbeat that it has handled after the close of its connection.
    await cluster.call('broker-a', RequestCode.HEART_BEAT, {}, heartbeats.requests.at(-1).body);
    await leaver.shutdown();
    await sharedEvenly([peer], topic, 6);

    const newcomer = await start(undefined, mode);
    await peer.shutdown();
    await sharedEvenly([newcomer], topic, 6);
    expect(await cluster.members(group)).toContain(leaver.status().clientId);
    await cluster.publish(topic, bodies(0, 12));
    await idle();
    expect(delivered(newcomer)).toEqual(range(0, 12));
    expect([peer, newcomer].flatMap(faultsOf)).toEqual([]);
  },
);

test.concurrent.each([concurrent, leased])(
  'a frozen member loses its queues, and repeats nothing when it runs again (%o)',
  async (mode) => {
    const staged = await stage(cluster, [], { queues: 4 });
    const { topic, group, start, idle } = staged;
    const peer = await start(undefined, { ...mode, ...patient });
    await using frozen = spawnMember(staged, mode);
    await until(() => queuesOf(peer, topic).length === 2);
    await cluster.publish(topic, bodies(0, 8));
    await idle();

    frozen.signal('SIGSTOP');
    await cluster.publish(topic, bodies(8, 16));
    await cluster.waitForIdle(group, topic, 50_000);
    expect(await cluster.members(group)).toHaveLength(2);

    frozen.signal('SIGCONT');
    await until(() => queuesOf(peer, topic).length === 2);
    const before = frozen.numbers.length;
    await cluster.publish(topic, bodies(16, 24));
    await idle();
    await until(() => frozen.numbers.length >= before + 4);
    expect(sorted(delivered(peer), frozen.numbers)).toEqual(range(0, 24));
    expect(faultsOf(peer)).toEqual([]);
  },
  120_000,
);

test.concurrent('a frozen member loses the lock of a queue that has since been given to another', async () => {
  const staged = await stage(cluster);
  const { topic, group, start, idle } = staged;
  const startAs = (instanceName) => start(undefined, { ...patient, instanceName });
  await using frozen = spawnMember(staged, { instanceName: 'c', consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' });
  await cluster.publish(topic, bodies(0, 1));
  await idle();
  await Promise.all(['d', 'e', 'f'].map(startAs));

  // The queue goes to a. Only b checks on c, and neither c nor the three members after it have a queue now.
  frozen.signal('SIGSTOP');
  const members = await Promise.all(['a', 'b'].map(startAs));
  await cluster.publish(topic, bodies(1, 2));
  await cluster.waitForIdle(group, topic, 45_000);
  frozen.signal('SIGCONT');
  expect({ delivered: delivered(...members), faults: members.flatMap(faultsOf) }).toEqual({
    delivered: [1],
    faults: [],
  });
});

test.concurrent('a member that is far from the broker gets its presence lock from a peer that is near', async () => {
  const { topic, start } = await stage(cluster, [], { queues: 2 });
  const faults = await cluster.faults();
  const near = await start();
  const { LOCK_BATCH_MQ, UNLOCK_BATCH_MQ } = RequestCode;
  // Its first request comes so late that the peer has begun to look for it, several times in each of its round trips.
  faults.intercept([LOCK_BATCH_MQ, UNLOCK_BATCH_MQ], ({ delay }) => delay(1200));
  const far = await start(undefined, { ...patient, namesrvAddr: faults.namesrvAddr, requestTimeoutMs: 10_000 });
  await sharedEvenly([near, far], topic, 2);
  expect([near, far].flatMap(faultsOf)).toEqual([]);
});

test.concurrent('a member whose queues stand still keeps them for as long as it runs', async () => {
  const { topic, start } = await stage(cluster, [], { queues: 2 });
  const faults = await cluster.faults();
  const paused = await start();
  const peer = await start(undefined, { namesrvAddr: faults.namesrvAddr });
  await sharedEvenly([paused, peer], topic, 2);
  const changes = [];
  for (const member of [paused, peer]) member.on('rebalanced', (event) => changes.push(event));
  const inItsName = ({ code, body }) => code === RequestCode.UNLOCK_BATCH_MQ && body.includes(paused.status().clientId);
  const challenges = faults.intercept(inItsName);
  paused.pause();
  await cluster.publish(topic, bodies(0, 2));
  await until(() => challenges.requests.length >= 2, 'a second challenge, after the first was answered');
  expect({ changes, faults: faultsOf(paused), delivered: peer.seen.length }).toEqual({
    changes: [],
    faults: [],
    delivered: 1,
  });
});

test.concurrent(
  'members whose listener blocks the event loop do not take a message from each other for ever',
  async () => {
    const staged = await stage(cluster, [], { queues: 1 });
    const { topic, group } = staged;
    await using first = spawnMember(staged, { blockMs: 15_000 });
    await using second = spawnMember(staged, { blockMs: 15_000 });
    await until(async () => (await cluster.members(group)).length === 2);
    await sleep(1000);
    await cluster.publish(topic, ['0']);
    await cluster.waitForIdle(group, topic, 50_000);
    expect(sorted(first.numbers, second.numbers).length).toBeLessThanOrEqual(2);
  },
  120_000,
);

test.concurrent.each([concurrent, leased])(
  'the successors of a group that was killed whole release its locks, and later handovers are fenced (%o)',
  async (mode) => {
    const staged = await stage(cluster, [], { queues: 4 });
    const { topic, start, idle } = staged;
    const dead = await Promise.all([mortal(staged, mode), mortal(staged, mode)]);
    await sharedEvenly(dead, topic, 4);
    await Promise.all(dead.map((member) => member.kill()));

    const successors = await Promise.all([1, 2].map(() => start(undefined, { ...mode, ...patient })));
    await sharedEvenly(successors, topic, 4);
    await successors[0].shutdown();
    const last = await start(undefined, { ...mode, ...patient });
    await sharedEvenly([successors[1], last], topic, 4);
    await cluster.publish(topic, bodies(0, 8));
    await idle();
    expect(delivered(...successors, last)).toEqual(range(0, 8));
    expect([...successors, last].flatMap(faultsOf)).toEqual([]);
  },
);

test.concurrent.each([concurrent, orderly])('a lost unlock is sent again, in a shutdown too (%o)', async (mode) => {
  const { topic, start } = await stage(cluster, [], { queues: 2 });
  const faults = await cluster.faults();
  const dropOne = () => faults.interceptOnce(naming(RequestCode.UNLOCK_BATCH_MQ, topic), ({ drop }) => drop());
  const first = await start(undefined, { ...mode, namesrvAddr: faults.namesrvAddr, requestTimeoutMs: 3000 });
  const lost = [dropOne()];
  const second = await start(undefined, { ...mode, ...patient });
  await sharedEvenly([first, second], topic, 2);
  lost.push(dropOne());
  await first.shutdown();
  await sharedEvenly([second], topic, 2);
  expect(lost.map(({ requests }) => requests.length)).toEqual([1, 1]);
  expect(faultsOf(second)).toEqual([]);
});

describe('orderlyLeaseMs', () => {
  test.concurrent("gives a crashed member's queue to a peer, but not before the lease is over", async () => {
    const staged = await stage(cluster, [], { queues: 2 });
    const { topic, start, idle } = staged;
    const [victim, peer] = [await mortal(staged, leased, never), await start(undefined, leased)];
    await sharedEvenly([victim, peer], topic, 2);
    await cluster.publish(topic, bodies(0, 6));
    await until(() => victim.seen.length === 1);
    const killedAt = now();
    await victim.kill();
    await sharedEvenly([peer], topic, 2);
    expect(now() - killedAt).toBeGreaterThan(leased.orderlyLeaseMs);
    await idle();
    expect(delivered(peer)).toEqual(range(0, 6));
  });

  test.concurrent.each([orderly, { ...leased, orderlyLeaseMs: 50_000 }])(
    'never releases the lock of a member with another lease or none (%o)',
    async (mode) => {
      const staged = await stage(cluster, [], { queues: 2 });
      const { topic, start } = staged;
      const faults = await cluster.faults();
      const victim = await mortal(staged, mode);
      const peer = await start(undefined, { ...orderly, orderlyLeaseMs: 2000, namesrvAddr: faults.namesrvAddr });
      await sharedEvenly([victim, peer], topic, 2);
      const releases = faults.intercept(naming(RequestCode.UNLOCK_BATCH_MQ, topic));
      await victim.kill();
      await until(() => releases.requests.length > 0);
      const requests = faults.intercept(naming(RequestCode.LOCK_BATCH_MQ, topic));
      await until(() => requests.requests.length >= 6);
      expect({ queues: queuesOf(peer, topic).length, problems: new Set(problemsOf(peer)) }).toEqual({
        queues: 1,
        problems: new Set(['WAITING_FOR_LOCK']),
      });
    },
  );

  test.concurrent('releases no lock on the word of a proxy that may not list every member yet', async () => {
    const { topic, start } = await stage(cluster, ['0']);
    const briefly = { ...orderly, orderlyLeaseMs: 2000, drainTimeoutMs: 0 };
    const [ownerLink, newProxy] = [await cluster.faults(), await cluster.faults()];
    const listOnlyItself = (faults) => {
      const heartbeats = faults.intercept(RequestCode.HEART_BEAT, async ({ forward, reply }) =>
        reply({ ...(await forward()), ext: { TRACE_ON: 'true' } }),
      );
      faults.intercept(RequestCode.GET_CONSUMER_LIST_BY_GROUP, ({ reply }) => {
        const consumerIdList = heartbeats.requests.slice(0, 1).map(({ body }) => JSON.parse(body).clientID);
        reply({ code: 0, body: Buffer.from(JSON.stringify({ consumerIdList })) });
      });
    };
    [ownerLink, newProxy].forEach(listOnlyItself);
    const owner = await start(never, { ...briefly, namesrvAddr: ownerLink.namesrvAddr });
    await until(() => owner.seen.length === 1);
    const requests = newProxy.intercept(naming(RequestCode.LOCK_BATCH_MQ, topic));
    const releases = newProxy.intercept(naming(RequestCode.UNLOCK_BATCH_MQ, topic));
    const other = await start(undefined, { ...briefly, namesrvAddr: newProxy.namesrvAddr });
    await until(() => other.seen.length > 0 || requests.requests.length >= 20, 'lock requests for several leases');
    expect({ seen: other.seen.length, releases: releases.requests.length }).toEqual({ seen: 0, releases: 0 });
  });

  test.concurrent('is refused without consumeOrderly', async () => {
    const consumer = recordingConsumer({ consumerGroup: 'g', namesrvAddr: cluster.namesrvAddr, orderlyLeaseMs: 4000 });
    consumer.subscribe('t');
    await expect(consumer.start()).rejects.toThrow('orderlyLeaseMs has no effect without consumeOrderly');
  });
});
