import { deflateSync } from 'node:zlib';
import { MessageSelector } from 'rocketmq-remoting';
import { rocketMQSource, SimpleMessageListenerContainer } from 'rocketmq-remoting/container';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { sleep } from '../../support/time';
import { latch, never, numbered, recordingConsumer } from '../push/push.fixture';
import { bodyOf, codesOf, popStage, popTest, seenBy } from './pop.fixture';

const cluster = useCluster();
const it = popTest(cluster);
const SHORT = { invisibleTimeMs: 2000 };

it('members share the messages of every queue and broker, and none comes twice', async () => {
  const { start, topic, returned, outlast } = await popStage(cluster, [], { queues: 3, brokers: 2 });
  const members = await Promise.all([1, 2].map(() => start(undefined, { invisibleTimeMs: 4000 })));
  await cluster.publish(topic, numbered(1000));
  await until(() => seenBy(...members).length >= 1000);
  await Promise.all(members.map((member) => member.shutdown()));
  await outlast(4000);
  expect({ seen: seenBy(...members).sort(), returned: await returned(), faults: members.flatMap(codesOf) }).toEqual({
    seen: numbered(1000).sort(),
    returned: [],
    faults: [],
  });
});

it('six members on two queues all work on jobs that outlast the invisible time, and replacing one disturbs no other', async () => {
  const { start, topic, returned, outlast } = await popStage(cluster, numbered(30), { queues: 2 });
  const done = latch();
  const signals = [];
  const work = (_, { signal, stopping }) => (signals.push({ signal, stopping }), done.opened);
  const options = { ...SHORT, consumeConcurrency: 2, drainTimeoutMs: 0 };
  const members = await Promise.all(numbered(6).map(() => start(work, options)));
  await until(() => members.every(({ seen }) => seen.length === 2));
  await outlast(2000);
  const taken = (await cluster.committed(members[0].consumerGroup, topic)).reduce((a, b) => a + b);
  expect({ taken, returned: await returned() }).toEqual({ taken: 12, returned: [] });

  const [leaver, ...others] = members;
  await leaver.shutdown();
  const successor = await start(work, options);
  await until(() => successor.seen.length === 2);
  expect(signals.filter(({ signal, stopping }) => signal.aborted || stopping.aborted)).toHaveLength(2);
  done.open();
  await until(() => seenBy(successor, ...others).length >= 30);
  expect(seenBy(successor, ...others).sort()).toEqual(numbered(30).sort());
  // What the drain gave back has not used an attempt.
  expect([successor, ...others].flatMap(({ seen }) => seen).filter(({ reconsumeTimes }) => reconsumeTimes > 0)).toEqual(
    [],
  );
});

it('a rolling deploy under load repeats nothing and gives nothing back', async () => {
  const { start, returned, outlast } = await popStage(cluster, numbered(3000), { queues: 4 });
  const members = [await start(() => sleep(5))];
  for (let restart = 0; restart < 3; restart++) {
    await until(() => members.at(-1).seen.length > 100);
    await members.at(-1).shutdown();
    members.push(await start(() => sleep(5)));
  }
  await until(() => seenBy(...members).length >= 3000);
  await outlast(1);
  expect({ seen: seenBy(...members).sort(), returned: await returned() }).toEqual({
    seen: numbered(3000).sort(),
    returned: [],
  });
});

it('a message that keeps failing is retried up to the limit, and ends as a dead letter of its own topic', async () => {
  const { start, topic, dead } = await popStage(cluster, [{ body: 'bad', tags: 't', keys: 'k' }, 'rejected', 'good']);
  const consumer = await start(
    ([message], context) => {
      if (bodyOf(message) === 'bad') context.retry(message, { delayMs: 1 });
      if (bodyOf(message) === 'rejected') context.deadLetter(message);
    },
    { maxReconsumeTimes: 2 },
  );
  const letters = await dead(2);
  await until(() => consumer.events.deadLettered.length === 2);
  const attempts = consumer.seen.filter((message) => bodyOf(message) === 'bad');
  expect(attempts.map(({ topic, tags, reconsumeTimes, msgId }) => ({ topic, tags, reconsumeTimes, msgId }))).toEqual(
    [0, 1, 2].map((reconsumeTimes) => ({ topic, tags: 't', reconsumeTimes, msgId: attempts[0].msgId })),
  );
  expect(
    letters.map((letter) => ({
      body: bodyOf(letter),
      from: letter.properties.RETRY_TOPIC,
      handle: letter.properties.POP_CK,
    })),
  ).toEqual([
    { body: 'rejected', from: topic },
    { body: 'bad', from: topic },
  ]);
  expect(consumer.events.deadLettered.map(({ reason }) => reason)).toEqual(['rejected', 'retries exhausted']);
  expect(consumer.status().counters).toEqual({ consumed: 1, failed: 4, retried: 2, deadLettered: 2 });
});

it('a listener that throws or times out has its message hidden for the usual delay', async () => {
  const { start } = await popStage(cluster, ['throws', { body: 'hangs', reconsumeTimes: 2 }]);
  await using relay = await cluster.faults();
  const { requests } = relay.intercept(RequestCode.CHANGE_MESSAGE_INVISIBLETIME);
  const listener = ([message]) => (bodyOf(message) === 'hangs' ? never() : Promise.reject(new Error('no')));
  await using consumer = await start(listener, { namesrvAddr: relay.namesrvAddr, consumeTimeoutMs: 200 });
  await until(() => requests.length === 2);
  expect(requests.map(({ ext }) => [ext.invisibleTime, ext.suspend])).toEqual([
    ['10000', 'false'],
    ['60000', 'false'],
  ]);
  expect(consumer.events.consumeFailed).toHaveLength(2);
});

it('tags with equal hashes, SQL92, filter hooks, compression and undecodable bodies work as with pull', async () => {
  const messages = [
    { body: 'wanted', tags: 'Aa' },
    { body: 'same hash', tags: 'BB' },
    { body: 'hooked', tags: 'Aa' },
    { body: deflateSync('z'.repeat(9000)), tags: 'Aa', sysFlag: 0x301 },
    { body: 'damaged', tags: 'Aa', sysFlag: 0x301 },
    { body: 'by SQL', properties: { n: '7' } },
  ];
  const { group, topic, dead, returned, outlast } = await popStage(cluster, messages);
  const { namesrvAddr } = cluster;
  const byTag = recordingConsumer({ consumerGroup: group, namesrvAddr, consumeMode: 'POP', ...SHORT });
  const bySql = recordingConsumer({ consumerGroup: cluster.newGroup(), namesrvAddr, consumeMode: 'pop' });
  byTag.registerFilterMessageHook((message) => bodyOf(message) !== 'hooked');
  byTag.subscribe(topic, 'Aa');
  bySql.subscribe(topic, MessageSelector.bySql('n > 5'));
  await Promise.all([byTag.start(), bySql.start()]);
  await dead(1);
  await until(() => byTag.seen.length === 2 && bySql.seen.length === 1);
  await outlast(2000);
  expect({ byTag: byTag.bodies(), bySql: bySql.bodies(), faults: codesOf(byTag), returned: await returned() }).toEqual({
    byTag: ['wanted', 'z'.repeat(9000)],
    bySql: ['by SQL'],
    faults: ['MESSAGE_UNDECODABLE'],
    returned: [],
  });
});

it('a reply of over 16 MiB is read', async () => {
  const big = numbered(5).map((digit) => ({ body: Buffer.alloc(3_800_000, digit) }));
  const { start } = await popStage(cluster, big, { queues: 5 });
  await using consumer = await start();
  await until(() => consumer.seen.length === 5);
  expect(consumer.seen.map(({ reconsumeTimes, body }) => [reconsumeTimes, body.length])).toEqual(
    Array(5).fill([0, 3_800_000]),
  );
});

it('a paused queue or topic is not popped, and status() shows what waits there', async () => {
  const { start, topic } = await popStage(cluster, [], { queues: 2 });
  const [first] = await cluster.queues(topic);
  const consumer = await start();
  const states = () =>
    consumer
      .status()
      .queues.filter((queue) => queue.topic === topic)
      .map(({ state, lag }) => [state, lag]);
  consumer.pause(first);
  await cluster.publish(topic, [
    { body: 'held', queueId: 0 },
    { body: 'flows', queueId: 1 },
  ]);
  await until(() => String(states()) === 'paused,1,consuming,0');
  consumer.pause();
  await cluster.publish(topic, [{ body: 'later', queueId: 1 }]);
  await until(() => String(states()) === 'paused,1,paused,1');
  expect(consumer.bodies()).toEqual(['flows']);
  consumer.resume();
  await until(() => consumer.seen.length === 3);
  expect(consumer.status()).toMatchObject({ live: true, ready: true, problems: [] });
});

it('messages that were read ahead go to another member when the listeners turn slow', async () => {
  const { start } = await popStage(cluster, numbered(400));
  const stuck = await start(([message]) => (Number(bodyOf(message)) < 200 ? undefined : never()), {
    consumeConcurrency: 2,
    drainTimeoutMs: 0,
  });
  await until(() => stuck.seen.length >= 202);
  const other = await start();
  await until(() => seenBy(stuck, other).length >= 400);
  expect(seenBy(stuck, other).sort()).toEqual(numbered(400).sort());
  expect(other.seen.filter(({ reconsumeTimes }) => reconsumeTimes > 0)).toEqual([]);
});

it('a new group starts where consumeFromWhere says, follows a new selector, and reads added queues and resets', async () => {
  const { start, topic, group } = await popStage(cluster, [{ body: 'old', tags: 'b' }]);
  const consumer = await start(undefined, { consumeFromWhere: 'CONSUME_FROM_MAX_OFFSET', selector: 'a' });
  consumer.subscribe(topic, 'b');
  await cluster.setQueues(topic, 1, 'broker-b');
  await cluster.publish(topic, [
    { body: 'one', tags: 'b' },
    { body: 'two', tags: 'b' },
    { body: 'other', tags: 'a' },
  ]);
  await until(() => consumer.seen.length === 2);
  expect(consumer.bodies().sort()).toEqual(['one', 'two']);
  await cluster.resetOffset(group, topic, 'begin');
  await until(() => consumer.seen.length === 5);
  expect(consumer.bodies().slice(2).sort()).toEqual(['old', 'one', 'two']);
});

it('lost acks are sent again, and an ack waits for the renewal that is under way', async () => {
  const { start, returned, outlast } = await popStage(cluster, ['a']);
  await using relay = await cluster.faults();
  const renewing = latch();
  relay.interceptOnce(RequestCode.CHANGE_MESSAGE_INVISIBLETIME, async ({ forward, delay }) => {
    await forward();
    renewing.open();
    await delay(100);
  });
  const lost = relay.interceptOnce(RequestCode.BATCH_ACK_MESSAGE, ({ socket }) => socket.destroy());
  await using consumer = await start(() => renewing.opened, { namesrvAddr: relay.namesrvAddr, invisibleTimeMs: 3000 });
  await lost.first;
  await outlast(3000);
  expect({ seen: consumer.bodies(), returned: await returned() }).toEqual({ seen: ['a'], returned: [] });
});

it('the messages of a member that is cut off come back, and it reports that it could not renew them', async () => {
  const { start } = await popStage(cluster, ['a', 'b']);
  await using relay = await cluster.faults();
  await using cutOff = await start(never, {
    ...SHORT,
    namesrvAddr: relay.namesrvAddr,
    drainTimeoutMs: 0,
    requestTimeoutMs: 1000,
  });
  await until(() => cutOff.seen.length === 2);
  await relay.refuseConnections();
  const other = await start();
  await until(() => other.seen.length === 2);
  expect(other.seen.map(({ reconsumeTimes }) => reconsumeTimes)).toEqual([1, 1]);
  await until(() => codesOf(cutOff).includes('INVISIBLE_TIME_OVER'));
});

it('messages far past the limit run one at a time, and one that keeps ending its process becomes a dead letter unseen', async () => {
  const messages = [{ body: 'poison', reconsumeTimes: 4 }, ...numbered(3).map((body) => ({ body, reconsumeTimes: 2 }))];
  const { start, group, topic, dead, returned } = await popStage(cluster, messages);
  const crashed = {
    consumerGroup: group,
    topic,
    queueId: 0,
    maxMsgNums: 4,
    invisibleTime: 1,
    pollTime: 0,
    bornTime: 0,
    initMode: 0,
  };
  await cluster.call('broker-a', RequestCode.POP_MESSAGE, crashed);
  await until(async () => (await returned()).length === 4);
  let [running, most] = [0, 0];
  const consumer = await start(
    async () => {
      most = Math.max(most, ++running);
      await sleep(50);
      running--;
    },
    { maxReconsumeTimes: 1 },
  );
  expect((await dead(1)).map(bodyOf)).toEqual(['poison']);
  await until(() => consumer.status().counters.consumed === 3);
  expect({ seen: consumer.bodies().sort(), most }).toEqual({ seen: numbered(3), most: 1 });
});

it('a container pops, fills its batches and takes no more than its workers can start', async () => {
  const { group, topic } = await popStage(cluster, numbered(20), { queues: 2 });
  const [batches, done] = [[], latch()];
  const container = new SimpleMessageListenerContainer({
    source: rocketMQSource({
      consumerGroup: group,
      namesrvAddr: cluster.namesrvAddr,
      topics: topic,
      consumeMode: 'POP',
      instanceName: group,
    }),
    ...{ concurrentConsumers: 2, batchSize: 3, receiveTimeoutMs: 500 },
    batchListener: (deliveries) => (batches.push(deliveries.map(bodyOf)), done.opened),
  });
  await container.start();
  await until(() => batches.length === 2);
  await until(async () => (await cluster.committed(group, topic)).reduce((a, b) => a + b) === 6);
  done.open();
  await until(() => batches.flat().length >= 20);
  await container.stop();
  expect({ first: batches.slice(0, 2).map(({ length }) => length), all: batches.flat().sort() }).toEqual({
    first: [3, 3],
    all: numbered(20).sort(),
  });
});

it('a retry of another group, whose retry topic has the same name, is not delivered', async () => {
  const [a, c] = [cluster.newGroup(), cluster.newTopicName()];
  const start = async (consumerGroup, name, listener) => {
    const consumer = recordingConsumer(
      { consumerGroup, namesrvAddr: cluster.namesrvAddr, consumeMode: 'POP' },
      listener,
    );
    consumer.subscribe(await cluster.createTopic({ name, queues: 1 }));
    await consumer.start();
    return consumer;
  };
  const retryOnce = ([message], context) => message.reconsumeTimes === 0 && context.retry(message, { delayMs: 0 });
  const [one, other] = await Promise.all([start(a, `b_${c}`, retryOnce), start(`${a}_b`, c, retryOnce)]);
  await cluster.publish(`b_${c}`, ['theirs']);
  await until(() => one.seen.length === 2);
  await cluster.publish(c, ['own']);
  await until(() => other.seen.length >= 2);
  expect(other.bodies()).toEqual(['own', 'own']);
});

it('a namespace is put on pops, acks and renewals', async () => {
  const name = cluster.newTopicName();
  await cluster.publish(await cluster.createTopic({ name: `ns%${name}`, queues: 1 }), ['a']);
  const options = {
    consumerGroup: cluster.newGroup(),
    namesrvAddr: cluster.namesrvAddr,
    namespace: 'ns',
    consumeMode: 'POP',
  };
  const consumer = recordingConsumer(
    options,
    ([message], context) => message.reconsumeTimes < 2 && context.retry(message, { delayMs: 0 }),
  );
  consumer.subscribe(name);
  await consumer.start();
  await until(() => consumer.seen.length === 3);
  expect(consumer.seen.map(({ topic, messageQueue }) => [topic, messageQueue.topic])).toEqual([
    [name, name],
    ...Array(2).fill([name, `%RETRY%${options.consumerGroup}_ns%${name}`]),
  ]);
});

(cluster.version === '4.9.7' ? test : test.skip).each([{ consumeMode: 'POP' }, { clientRebalance: false }])(
  '4.9 is refused at the start with %o, saying what to use',
  async (options) => {
    const { startPull } = await popStage(cluster, ['a']);
    await expect(startPull(undefined, options)).rejects.toMatchObject({
      code: 'NOT_SUPPORTED',
      message: expect.stringMatching(/does not have POP.*consume by pull/),
    });
  },
);
