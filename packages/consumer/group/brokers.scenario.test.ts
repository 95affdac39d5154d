import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { MockCluster } from 'rocketmq-remoting/testing';
import { RequestCode, ResponseCode, startOwnCluster, until, useCluster } from '../../../scripts/scenario';
import { splitAddress } from '../../remoting/address';
import { sleep } from '../../support/time';
import { latch, recordingConsumer, stage } from '../push/push.fixture';
import { bodies, delivered, naming, problemsOf, range, sharedEvenly } from './group.fixture';

const shared = useCluster();
const sorted = (texts) => texts.map(Number).sort((a, b) => a - b);

test.concurrent(
  'a broker restarts and then stalls: its queues resume at their offsets, and a later deploy leaves none unread',
  async () => {
    await using cluster = await startOwnCluster({ brokers: 3 });
    const staged = await Promise.all([1, 2].map(() => stage(cluster, bodies(0, 60), { queues: 2, brokers: 3 })));
    const groups = await Promise.all(
      staged.map(async ({ start, ...rest }, consumeOrderly) => {
        // The two groups share their connections, as they do in one process.
        const join = (instanceName) => start(undefined, { consumeOrderly: !!consumeOrderly, instanceName });
        const members = await Promise.all(['first', 'second'].map(join));
        return { ...rest, members };
      }),
    );
    const each = (step) => Promise.all(groups.map(step));
    await each(({ members, topic }) => sharedEvenly(members, topic, 6));
    await each(({ idle }) => idle());
    for (const { members } of groups) expect(delivered(...members)).toEqual(range(0, 60));

    await cluster.killServer('broker-b');
    await each(async ({ topic, members, idle }) => {
      await until(async () => (await cluster.queues(topic)).length === 4);
      await cluster.publish(topic, bodies(60, 100));
      await idle();
      expect(members.flatMap(problemsOf)).toContain('BROKER_UNREACHABLE');
    });
    await cluster.startServer('broker-b');
    await each(async ({ topic, members, idle }) => {
      await until(async () => (await cluster.queues(topic)).length === 6);
      await cluster.publish(topic, bodies(100, 160));
      await idle();
      await sharedEvenly(members, topic, 6);
      expect(delivered(...members)).toEqual(range(0, 160));
      await until(() => members.flatMap(problemsOf).length === 0);
    });

    // A broker that stalls for longer than a request waits is left with heartbeats on closed connections.
    const impatient = await stage(cluster, [], { queues: 2, brokers: 3 });
    const members = await Promise.all([1, 2].map(() => impatient.start(undefined, { requestTimeoutMs: 3000 })));
    await sharedEvenly(members, impatient.topic, 6);
    cluster.freezeServer('broker-b');
    await sleep(9000);
    cluster.thawServer('broker-b');
    await until(() => members.flatMap(problemsOf).length === 0);
    expect(await cluster.members(impatient.group, 'broker-b')).toHaveLength(2);

    groups.push({ ...impatient, members });
    await each(async ({ topic, members: [leaver, stayer], idle }) => {
      await leaver.shutdown();
      const before = stayer.seen.length;
      await sharedEvenly([stayer], topic, 6);
      await cluster.publish(topic, bodies(160, 172));
      await idle();
      expect(sorted(stayer.bodies().slice(before))).toEqual(range(160, 172));
      await stayer.shutdown();
    });
  },
  180_000,
);

test.concurrent('100 to 200 are read from the slave, the master returns holding 100, and 200 comes next', async () => {
  await using cluster = await startOwnCluster({ slave: true, mock: { slaveReadEnable: true } });
  const { topic, group, start, idle, committed } = await stage(cluster);
  // A real slave links up some seconds after its master's start, and until then a send is answered with an error.
  const probe = await cluster.createTopic({ queues: 1 });
  const linked = () => until(() => cluster.publish(probe, ['linked?']));
  await linked();
  await cluster.publish(topic, bodies(0, 100));
  await using member = await start();
  await idle();
  // The slave's copy of the offsets is old, as it is for up to a minute on 5.x.
  const stale = { consumerGroup: group, topic, queueId: 0, commitOffset: 30 };
  // A 5.x slave takes offsets only for a group that it has. A 4.9 slave needs none, and refuses to create one.
  if (cluster.version !== '4.9.7')
    await cluster.call('broker-a-slave', RequestCode.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, {}, { groupName: group });
  await cluster.call('broker-a-slave', RequestCode.UPDATE_CONSUMER_OFFSET, stale);
  member.pause();
  await cluster.publish(topic, bodies(100, 200));
  // At its default of one replica in sync, a 5.x master answers a send without waiting for its slave.
  const onSlave = () => cluster.call('broker-a-slave', RequestCode.GET_MAX_OFFSET, { topic, queueId: 0 });
  await until(async () => (await onSlave()).ext.offset === '200');

  await cluster.killServer('broker-a');
  member.resume();
  await until(
    () => member.seen.length >= 200,
    () => `the slave's messages: ${JSON.stringify(member.status())}`,
  );

  await cluster.startServer('broker-a');
  await until(async () => (await committed())[0] === 200);
  await linked();
  await cluster.publish(topic, bodies(200, 210));
  await idle();
  expect(delivered(member)).toEqual(range(0, 210));
});

test.concurrent(
  "the name server's name is repointed while the old one stays up, empty: the client moves over",
  async () => {
    const { start, idle } = await stage(shared, bodies(0, 3));
    await using empty = await MockCluster.start();
    // To the client, this is what a changed DNS record looks like: only a new connection reaches the new server.
    let target = empty.namesrvAddr;
    const name = createServer((socket) => pipeline(socket, connect(splitAddress(target)), socket, () => undefined));
    await once(name.listen(0, 'localhost').unref(), 'listening');
    await using member = await start(undefined, { namesrvAddr: `localhost:${name.address().port}` });
    expect(problemsOf(member)).toEqual(['TOPIC_NOT_FOUND']);
    target = shared.addressOf('namesrv');
    await idle();
    name.close();
    expect(delivered(member)).toEqual(range(0, 3));
  },
);

test.concurrent.each([false, true])(
  'a queue that changes owner while its broker has crashed repeats nothing (orderly: %s)',
  async (consumeOrderly) => {
    const { topic, group, start, idle } = await stage(shared, bodies(0, 40), { queues: 1, brokers: 2 });
    const [firstFaults, secondFaults] = [await shared.faults(), await shared.faults()];
    // Ids sort by instance name, so the joiner's share is the queue of broker-b.
    const locks = firstFaults.intercept(naming(RequestCode.LOCK_BATCH_MQ, topic));
    const first = await start(undefined, { consumeOrderly, instanceName: 'a', namesrvAddr: firstFaults.namesrvAddr });
    await idle();
    await until(() => first.status().queues.every((queue) => queue.committedOffset === queue.consumedOffset));

    // What a crash does: connections, locks and recent commits are gone.
    const queue = (await shared.queues(topic))[1];
    for (const faults of [firstFaults, secondFaults]) await faults.refuseConnections('broker-b');
    firstFaults.cutConnections('broker-b');
    await until(() => problemsOf(first).includes('BROKER_UNREACHABLE'));
    await shared.commit(group, queue, 5);
    const lock = JSON.parse(locks.requests[0].body.toString());
    await shared.call(
      'broker-b',
      RequestCode.UNLOCK_BATCH_MQ,
      {},
      Buffer.from(JSON.stringify({ ...lock, mqSet: [queue] })),
    );

    const second = await start(undefined, { consumeOrderly, instanceName: 'b', namesrvAddr: secondFaults.namesrvAddr });
    const stateAt = (member) =>
      member.status().queues.find((each) => each.topic === topic && each.brokerName === 'broker-b')?.state;
    await until(() => stateAt(second) === 'acquiring' && stateAt(first) !== 'consuming');
    await Promise.all([secondFaults.heal(), firstFaults.heal()]);
    await shared.publish(topic, bodies(40, 50));
    await idle();
    await sharedEvenly([first, second], topic, 2);
    expect(delivered(first, second)).toEqual(range(0, 50));
  },
);

// The race is the client's own, so the mock is enough.
(shared.kind === 'mock' ? test.concurrent : test.skip)(
  'a broker that returns to the route in the middle of a rebalance keeps its owner',
  async () => {
    await using cluster = await startOwnCluster({ brokers: 2 });
    const { topic, start } = await stage(cluster, [], { queues: 1, brokers: 2 });
    const faults = await cluster.faults();
    await using member = await start(undefined, { namesrvAddr: faults.namesrvAddr, requestTimeoutMs: 60_000 });
    const [routed, removed, returned] = [[], [], latch()];
    member.on('queuesChanged', ({ queues }) => routed.push(queues.length));
    member.on('rebalanced', (event) => removed.push(...event.removed));

    // Each answer about the members waits for the broker's return, if its question was asked while the broker was away.
    faults.intercept(RequestCode.GET_CONSUMER_LIST_BY_GROUP, () => (routed.at(-1) === 1 ? returned.opened : undefined));
    await cluster.killServer('broker-b');
    await until(() => routed.at(-1) === 1);
    await cluster.startServer('broker-b');
    await until(() => routed.at(-1) === 2);
    returned.open();
    await cluster.publish(topic, bodies(0, 2));
    await until(() => member.seen.length === 2 && problemsOf(member).length === 0);
    expect(removed).toEqual([]);
  },
);

test.concurrent(
  '200 new groups start in one process, and one that the broker denies does not stop the others',
  async () => {
    // A broker writes all its topics and groups to disk for each new one, so these stay off the shared cluster.
    await using cluster = await startOwnCluster();
    const topic = await cluster.createTopic({ queues: 1 });
    const faults = await cluster.faults();
    faults.intercept(
      ({ code, body }) => code === RequestCode.HEART_BEAT && body.includes('"denied"'),
      ({ reply }) => reply({ code: ResponseCode.NO_PERMISSION }),
    );
    const options = { namesrvAddr: faults.namesrvAddr, instanceName: 'many', requestTimeoutMs: 3000 };
    const consumers = ['denied', ...range(0, 200).map(() => cluster.newGroup())].map((consumerGroup) =>
      recordingConsumer({ ...options, consumerGroup }),
    );
    for (const consumer of consumers) consumer.subscribe(topic);
    const starts = await Promise.allSettled(consumers.map((consumer) => consumer.start()));
    expect(starts.flatMap(({ reason }) => reason?.code ?? [])).toEqual(['ACCESS_DENIED']);
    await cluster.publish(topic, ['0']);
    await until(() => consumers.slice(1).every(({ seen }) => seen.length === 1));
    await Promise.all(consumers.map((consumer) => consumer.shutdown()));
  },
  180_000,
);
