import { MemoryOffsetStore } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';
import { RequestCode, ResponseCode, until, useCluster } from '../../../scripts/scenario';
import { Permission } from '../../protocol/codes';
import { sleep } from '../../support/time';
import { latch, recordingConsumer, stage } from '../push/push.fixture';
import { bodies, delivered, faultsOf, range } from '../group/group.fixture';

const cluster = useCluster();
const strictTail = { consumeFromWhere: 'CONSUME_FROM_MAX_OFFSET' };

test.concurrent.each([
  ['CONSUME_FROM_LAST_OFFSET', 0],
  ['CONSUME_FROM_FIRST_OFFSET', 0],
  ['CONSUME_FROM_TIMESTAMP', 16],
  ['CONSUME_FROM_MAX_OFFSET', 32],
])('3 members of a new group that start at once with %s begin at message %i', async (consumeFromWhere, first) => {
  const { topic, start, idle } = await stage(cluster, bodies(0, 16), { queues: 4, brokers: 2 });
  await sleep(20);
  const consumeTimestamp = consumeFromWhere === 'CONSUME_FROM_TIMESTAMP' ? new Date() : undefined;
  await sleep(20);
  await cluster.publish(topic, bodies(16, 32));
  const starts = [1, 2, 3].map(() => start(undefined, { consumeFromWhere, consumeTimestamp }));
  // The promise holds from the first start() that resolves, while the others are still deciding.
  await Promise.race(starts);
  await cluster.publish(topic, bodies(32, 48));
  const members = await Promise.all(starts);
  await idle();
  expect(delivered(...members)).toEqual(range(first, 48));
});

test.concurrent('a member waits for the start offsets that a peer has begun to store', async () => {
  const { topic, start, idle } = await stage(cluster, bodies(0, 8), { queues: 4 });
  const faults = await cluster.faults();
  const held = faults.intercept(
    ({ code, ext }) => code === RequestCode.UPDATE_CONSUMER_OFFSET && ext.topic === topic && ext.queueId !== '0',
    ({ delay }) => delay(800),
  );
  const slow = start(undefined, { ...strictTail, namesrvAddr: faults.namesrvAddr });
  await held.first;
  const members = await Promise.all([slow, start(undefined, strictTail)]);
  await cluster.publish(topic, bodies(8, 16));
  await idle();
  expect(delivered(...members)).toEqual(range(8, 16));
});

test.concurrent.each([
  ['while its owner runs', () => undefined],
  ['as its owner leaves', (member) => member.shutdown()],
])("a peer's start offset that lands late, %s, takes no queue back", async (_, next) => {
  const { group, topic, start, committed } = await stage(cluster, bodies(0, 10));
  const [queue] = await cluster.queues(topic);
  const faults = await cluster.faults();
  faults.interceptOnce(
    ({ code, ext }) => code === RequestCode.UPDATE_CONSUMER_OFFSET && ext.commitOffset === '10',
    async ({ forward }) => {
      await forward();
      await cluster.commit(group, queue, 0);
    },
  );
  const member = await start(undefined, { namesrvAddr: faults.namesrvAddr });
  await until(() => member.status().queues.some(({ committedOffset }) => committedOffset === 10));
  await next(member);
  await until(async () => (await committed())[0] === 10);
  expect(delivered(member)).toEqual(range(0, 10));
});

test.concurrent.each([
  ['has consumed', 4],
  ['has only started', 0],
])('a group that %s gets all that fills old queues, new queues and a new broker while it is down', async (_, count) => {
  const { topic, start, idle } = await stage(cluster, [], { queues: 2 });
  const before = await start(undefined, strictTail);
  await cluster.publish(topic, bodies(0, count));
  await idle();
  await before.shutdown();
  await Promise.all([cluster.setQueues(topic, 4), cluster.setQueues(topic, 2, 'broker-b')]);
  await cluster.publish(topic, bodies(count, 60));
  const after = await Promise.all([start(undefined, strictTail), start(undefined, strictTail)]);
  await idle();
  expect(delivered(before, ...after)).toEqual(range(0, 60));
});

test.concurrent('queues and a broker added under a running group are read from their beginning', async () => {
  const { topic, start, idle } = await stage(cluster, ['-1'], { queues: 2 });
  const members = await Promise.all([start(undefined, strictTail), start(undefined, strictTail)]);
  await Promise.all([cluster.setQueues(topic, 4), cluster.setQueues(topic, 2, 'broker-b')]);
  await cluster.publish(topic, bodies(0, 60));
  await idle();
  expect(delivered(...members)).toEqual(range(0, 60));
});

test.concurrent('a failed offset query is not taken for a new group', async () => {
  const { topic, group, start, idle, committed } = await stage(cluster, bodies(0, 10));
  await cluster.commit(group, (await cluster.queues(topic))[0], 4);
  const faults = await cluster.faults();
  const options = { ...strictTail, namesrvAddr: faults.namesrvAddr };
  faults.intercept(RequestCode.QUERY_CONSUMER_OFFSET, ({ reply }) => reply({ code: ResponseCode.SYSTEM_ERROR }));
  await expect(start(undefined, options)).rejects.toMatchObject({ code: 'BROKER_REFUSED' });
  expect(await committed()).toEqual([4]);
  await faults.heal();
  const member = await start(undefined, options);
  await idle();
  expect(delivered(member)).toEqual(range(4, 10));
});

test.concurrent(
  'a new group does not start while a broker of its topic is out of reach, but a known one does',
  async () => {
    const { topic, start } = await stage(cluster, [], { queues: 1, brokers: 2 });
    const faults = await cluster.faults();
    const options = { ...strictTail, namesrvAddr: faults.namesrvAddr };
    await faults.refuseConnections('broker-b');
    await expect(start(undefined, options)).rejects.toMatchObject({ retriable: true });

    await (await start(undefined, strictTail)).shutdown();
    await cluster.publish(topic, bodies(0, 4));
    const member = await start(undefined, options);
    await until(() => member.seen.length === 2);
    await faults.heal();
    await until(() => member.seen.length === 4);
    expect(delivered(member)).toEqual(range(0, 4));
  },
);

test.concurrent.each([
  ['on the brokers', () => ({})],
  ['in a store of its own', () => ({ messageModel: 'BROADCASTING', offsetStore: new MemoryOffsetStore() })],
])(
  'a group with offsets %s gets all of a topic that was missing, and was created while it was down',
  async (_, kind) => {
    const name = cluster.newTopicName();
    const options = { ...strictTail, ...kind(), consumerGroup: cluster.newGroup(), namesrvAddr: cluster.namesrvAddr };
    const start = async (extra) => {
      const member = recordingConsumer({ ...options, ...extra });
      member.subscribe(name);
      await member.start();
      return member;
    };
    const before = await start();
    await before.shutdown();
    await cluster.setQueues(name, 2, 'broker-b');
    await cluster.publish(name, bodies(0, 10));
    const after = await start();
    await until(() => after.seen.length === 10);
    expect(faultsOf(before)).toEqual(['TOPIC_NOT_FOUND']);

    const stranger = await start({ ...kind(), consumerGroup: cluster.newGroup() });
    await cluster.publish(name, bodies(10, 12));
    await until(() => stranger.seen.length >= 2);
    expect(delivered(stranger)).toEqual([10, 11]);
  },
);

describe('a start on a missing topic', () => {
  const isNote = ({ code, ext }) => code === RequestCode.UPDATE_CONSUMER_OFFSET && ext.commitOffset === '1';

  async function missingTopic() {
    const [name, faults] = [cluster.newTopicName(), await cluster.faults()];
    const options = { ...strictTail, consumerGroup: cluster.newGroup(), namesrvAddr: faults.namesrvAddr };
    const newMember = (extra) => {
      const member = recordingConsumer({ ...options, ...extra });
      member.subscribe(name);
      return member;
    };
    const expectNothingSkipped = async () => {
      await cluster.createTopic({ name });
      await cluster.publish(name, bodies(0, 10));
      const after = newMember();
      await after.start();
      await until(() => after.seen.length >= 10);
      expect(delivered(after)).toEqual(range(0, 10));
    };
    return { faults, newMember, expectNothingSkipped };
  }

  test.concurrent('rejects or waits while no broker can be reached to store it', async () => {
    const { faults, newMember, expectNothingSkipped } = await missingTopic();
    await Promise.all(cluster.brokerNames.map((broker) => faults.refuseConnections(broker)));
    await expect(newMember().start()).rejects.toMatchObject({ name: 'ConnectionError' });
    const before = newMember();
    const starting = before.start({ waitForCluster: true });
    await until(() => faultsOf(before).some((code) => code.endsWith('_UNREACHABLE')));
    await faults.heal();
    await starting;
    await before.shutdown();
    await expectNothingSkipped();
  });

  test.concurrent('needs no broker if the topic would be read from its beginning anyway', async () => {
    const { faults, newMember } = await missingTopic();
    await Promise.all(cluster.brokerNames.map((broker) => faults.refuseConnections(broker)));
    await using member = newMember({ consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' });
    await member.start();
    expect(faultsOf(member)).toEqual(['TOPIC_NOT_FOUND']);
  });

  test.concurrent('rejects or waits while the brokers refuse to store it', async () => {
    const { faults, newMember, expectNothingSkipped } = await missingTopic();
    const refusal = faults.intercept(isNote, ({ reply }) => reply({ code: ResponseCode.NO_PERMISSION }));
    await expect(newMember().start()).rejects.toMatchObject({ code: 'START_NOT_STORED', retriable: true });
    const before = newMember();
    const starting = before.start({ waitForCluster: true });
    await until(() => faultsOf(before).includes('START_NOT_STORED'));
    refusal.remove();
    await starting;
    await before.shutdown();
    await expectNothingSkipped();
  });
});

test.concurrent.each([
  ['CONSUME_FROM_MAX_OFFSET', ['broker-a', 'broker-b']],
  ['CONSUME_FROM_MAX_OFFSET', ['broker-b']],
  ['CONSUME_FROM_TIMESTAMP', ['broker-a', 'broker-b']],
])('%s holds for a new group whose topic is write-only on %j', async (consumeFromWhere, brokers) => {
  const { topic, start, idle } = await stage(cluster, bodies(0, 8), { queues: 1, brokers: 2 });
  const permit = (perm) => Promise.all(brokers.map((broker) => cluster.setQueues(topic, 1, broker, perm)));
  await permit(Permission.WRITE);
  await sleep(200);
  const consumeTimestamp = consumeFromWhere === 'CONSUME_FROM_TIMESTAMP' ? new Date() : undefined;
  const member = await start(undefined, { consumeFromWhere, consumeTimestamp });
  await cluster.publish(topic, bodies(8, 16));
  await permit(Permission.READ | Permission.WRITE);
  await idle();
  // Before 5.1.1 a search that may not read messages ends one message early in each queue.
  const early = consumeTimestamp && cluster.version === '4.9.7' ? 2 : 0;
  expect(delivered(member)).toEqual(range(8 - early, 16));
});

test.concurrent(
  'a member that joins after a crash has lost the start offsets lets their owner store them again',
  async () => {
    await using mock = await MockCluster.start({ topics: { t: 1 } });
    const publish = (from, to) => mock.publish(bodies(from, to).map((body) => ({ topic: 't', body })));
    const options = { ...strictTail, consumerGroup: 'g', namesrvAddr: mock.namesrvAddr };
    await using owner = recordingConsumer(options);
    await using joiner = recordingConsumer(options);
    for (const member of [owner, joiner]) member.subscribe('t');
    publish(0, 5);
    owner.pause('t');
    await owner.start();
    publish(5, 15);
    const slowCommit = latch();
    const isCommit = ({ code, ext }) => code === RequestCode.UPDATE_CONSUMER_OFFSET && ext.topic === 't';
    const commits = mock.intercept(isCommit, ({ ext }) => (ext.commitOffset === '5' ? slowCommit.opened : undefined));
    await mock.killServer('broker-a');
    await mock.startServer('broker-a');
    await until(() => commits.requests.length > 0);

    const isEndQuery = ({ code, ext }) => code === RequestCode.GET_MAX_OFFSET && ext.topic === 't';
    const candidate = mock.intercept(isEndQuery, () => undefined).first;
    const joining = joiner.start();
    await candidate;
    await sleep(300);
    slowCommit.open();
    await joining;
    expect(commits.requests.map(({ ext }) => ext.commitOffset)).not.toContain('15');
    owner.resume('t');
    await until(() => owner.seen.length + joiner.seen.length >= 10);
    await Promise.all([owner.shutdown(), joiner.shutdown()]);
    expect(delivered(owner, joiner)).toEqual(range(5, 15));
  },
);
