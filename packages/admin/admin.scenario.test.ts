import { MessageSelector } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';
import { RequestCode, until, useCluster } from '../../scripts/scenario';
import { sleep } from '../support/time';
import { bodiesOf, collect, newAdmin, numbered, startConsumer } from '../producer/producer.fixture';

const cluster = useCluster();

describe('createTopic', () => {
  test('makes a topic usable on every broker, adds queues, and never takes any away', async () => {
    const [admin, topic] = [newAdmin(cluster), cluster.newTopicName()];
    await admin.createTopic(topic, { queues: 2 });
    expect(await cluster.queues(topic)).toHaveLength(4);
    await admin.createTopic(topic);
    expect(await cluster.queues(topic)).toHaveLength(4);
    await admin.createTopic(topic, { queues: 3 });
    await expect(admin.createTopic(topic, { queues: 1 })).rejects.toThrow(/would hide the messages/);
    await expect(admin.createTopic(topic, { cluster: 'other' })).rejects.toThrow(/one of "DefaultCluster"/);
    expect(await cluster.queues(topic)).toHaveLength(6);
  });

  test.each([
    [4, 9],
    [0, 2],
  ])('neither opens nor shrinks a topic of permission %i when asked for %i queues', async (perm, queues) => {
    const [topic, faults] = [await cluster.createTopic({ queues: 8 }), await cluster.faults()];
    faults.intercept(RequestCode.GET_ROUTEINFO_BY_TOPIC, async ({ forward, reply }) => {
      const route = await forward();
      reply({ ...route, body: Buffer.from(String(route.body).replace(/"perm":\d+/, `"perm":${perm}`)) });
    });
    await expect(newAdmin(faults).createTopic(topic, { queues })).rejects.toThrow(/closed to reading or writing/);
    expect(await cluster.queues(topic)).toHaveLength(8);
  });
});

describe('lag and members', () => {
  test("give a stopped group's lag and the age of its oldest waiting message", async () => {
    const [topic, group] = [await cluster.createTopic({ queues: 1, brokers: 2 }), cluster.newGroup()];
    await cluster.publish(topic, numbered(10));
    const [a, b] = await cluster.queues(topic);
    await Promise.all([cluster.commit(group, a, 2), cluster.commit(group, b, 5)]);
    const { storeTimestamp } = (await cluster.messages(topic)).find(
      (it) => it.messageQueue.brokerName === 'broker-a' && it.queueOffset === 2,
    );
    const [admin, before] = [newAdmin(cluster), Date.now()];
    const rows = await admin.lag(group);
    expect(rows).toEqual([
      { ...a, consumerOffset: 2, brokerOffset: 5, lag: 3, ageMs: expect.any(Number), owner: undefined },
      { ...b, consumerOffset: 5, brokerOffset: 5, lag: 0, ageMs: undefined, owner: undefined },
    ]);
    expect(rows[0].ageMs).toBeGreaterThanOrEqual(before - storeTimestamp);
    expect(rows[0].ageMs).toBeLessThanOrEqual(Date.now() - storeTimestamp);
    expect(await admin.members(group)).toEqual([]);
    await expect(admin.lag(cluster.newGroup())).rejects.toMatchObject({ code: 'GROUP_NOT_FOUND' });
    await expect(admin.lag(group, { topic: 'no-such-topic' })).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  });

  test('say when a broker is left out for want of a master', async () => {
    await using mock = await MockCluster.start({ brokers: 2, slaves: true });
    await mock.stopServer('broker-b');
    const admin = newAdmin(mock);
    await expect(admin.members('billing')).rejects.toMatchObject({ code: 'GROUP_NOT_FOUND' });
    expect(admin.log).toContainEqual(expect.stringContaining('has no master'));
  });

  test("name each queue's owner, and each member's subscription, inside a namespace", async () => {
    const [admin, topic, group] = [newAdmin(cluster, { namespace: 'ns' }), cluster.newTopicName(), cluster.newGroup()];
    await admin.createTopic(topic, { queues: 1 });
    const options = { namespace: 'ns', selector: 'b || a' };
    const consumers = [
      await startConsumer(cluster, group, topic, options),
      await startConsumer(cluster, group, topic, options),
    ];
    const ids = consumers.map((consumer) => consumer.status().clientId).sort();
    await until(async () => String((await admin.lag(group, { topic })).map((row) => row.owner)) === String(ids));
    const subscriptions = [{ topic, type: 'TAG', expression: 'a || b' }];
    expect(await admin.members(group)).toMatchObject(
      ids.map((clientId) => ({ clientId, subscriptions, orderly: false })),
    );
  });
});

describe('resetOffset', () => {
  /** Three early messages and three late ones, each three stored in the same millisecond. */
  async function stage() {
    const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
    await cluster.publish(topic, ['e0', 'e1', 'e2']);
    const between = new Date((await cluster.messages(topic))[2].storeTimestamp + 1);
    await sleep(20);
    await cluster.publish(topic, ['l0', 'l1', 'l2']);
    return { topic, group, between, admin: newAdmin(cluster) };
  }

  test('moves a stopped group exactly, and a dry run moves nothing', async () => {
    const { topic, group, between, admin } = await stage();
    const [queue] = await cluster.queues(topic);
    await expect(admin.resetOffset(group, topic, 'end')).rejects.toMatchObject({ code: 'GROUP_NOT_FOUND' });
    await cluster.commit(group, queue, 1);
    expect(await admin.resetOffset(group, topic, between, { dryRun: true })).toEqual([{ ...queue, from: 1, to: 3 }]);
    expect(await cluster.committed(group, topic)).toEqual([1]);
    for (const [to, offset] of [
      ['end', 6],
      ['begin', 0],
      [between, 3],
    ]) {
      await admin.resetOffset(group, topic, to);
      expect(await cluster.committed(group, topic)).toEqual([offset]);
    }
    const consumer = await startConsumer(cluster, group, topic);
    await cluster.waitForIdle(group, topic);
    expect(bodiesOf(consumer.seen).sort()).toEqual(['l0', 'l1', 'l2']);
  });

  test('moves a running group exactly, even if a member commits in the middle of it', async () => {
    const { topic, group, between } = await stage();
    const consumer = await startConsumer(cluster, group, topic);
    await cluster.waitForIdle(group, topic);
    consumer.seen.length = 0;
    const faults = await cluster.faults();
    const [queue] = await cluster.queues(topic);
    faults.interceptOnce(RequestCode.INVOKE_BROKER_TO_RESET_OFFSET, () => cluster.commit(group, queue, 6));
    await newAdmin(faults).resetOffset(group, topic, between);
    // A 5.x broker tells a member in the answer to its pull, which a new message brings forward.
    await cluster.publish(topic, ['new']);
    await until(() => new Set(bodiesOf(consumer.seen)).size >= 4);
    await cluster.waitForIdle(group, topic);
    expect([...new Set(bodiesOf(consumer.seen))].sort()).toEqual(['l0', 'l1', 'l2', 'new']);
  });
});

describe('redrive', () => {
  /** A running group that has dead-lettered `bodies`, and fails no more unless `failing` says so. */
  async function stage(bodies, options = {}) {
    const [topic, group] = [await cluster.createTopic({ queues: 1, brokers: 2 }), cluster.newGroup()];
    const ids = (
      await cluster.publish(
        topic,
        bodies.map((body) => ({ body, tags: 'paid', keys: ['k'], properties: { a: 'b' } })),
      )
    ).map((it) => it.msgId);
    const failing = new Set(bodies);
    const listener = ([{ body }]) => {
      if (failing.has(body.toString())) throw new Error('no');
    };
    const consumer = await startConsumer(cluster, group, topic, { listener, maxReconsumeTimes: 0, ...options });
    const admin = newAdmin(cluster);
    const waiting = async () => bodiesOf(await collect(admin.deadLetters(group))).sort();
    // A dead letter is stored before the name server hears of its topic.
    await until(async () => (await waiting()).length === bodies.length);
    failing.clear();
    consumer.seen.length = 0;
    // Each from an admin of its own, which knows nothing but what the brokers hold.
    const redrive = (redriveOptions) => newAdmin(cluster).redrive(group, redriveOptions);
    return { topic, group, ids, consumer, failing, waiting, redrive };
  }

  test('gives each dead letter to its own group once, in subsets or all at once', async () => {
    const { topic, group, ids, consumer, waiting, redrive } = await stage(['a', 'b', 'c', 'd']);
    expect((await redrive({ dryRun: true })).redriven.sort()).toEqual([...ids].sort());
    expect((await redrive({ msgIds: [] })).redriven).toEqual([]);
    expect(await waiting()).toEqual(['a', 'b', 'c', 'd']);

    expect(await redrive({ msgIds: [ids[2], 'typo'] })).toEqual({
      redriven: [ids[2]],
      alreadyRedriven: [],
      notFound: ['typo'],
    });
    expect(await redrive({ msgIds: [ids[2]] })).toEqual({ redriven: [], alreadyRedriven: [ids[2]], notFound: [] });
    expect(await waiting()).toEqual(['a', 'b', 'd']);
    expect((await redrive()).redriven).toHaveLength(3);
    expect((await redrive()).redriven).toEqual([]);

    await cluster.waitForIdle(group, `%RETRY%${group}`);
    expect(consumer.seen.map((message) => message.msgId).sort()).toEqual([...ids].sort());
    for (const message of consumer.seen) {
      expect(message).toMatchObject({ topic, tags: 'paid', keys: ['k'], reconsumeTimes: 0, properties: { a: 'b' } });
    }
    expect(await cluster.messages(topic)).toHaveLength(4);
  });

  test('takes ids in any letter case and with stray spaces, and refuses a blank one', async () => {
    const { group, ids, waiting, redrive } = await stage(['a', 'b', 'c']);
    const { offsetMsgId } = (await cluster.deadLetters(group)).find(({ msgId }) => msgId === ids[1]);
    const lower = ids[0].toLowerCase();
    await expect(redrive({ msgIds: [lower, ' '] })).rejects.toThrow('msgIds[1] must be a message id');
    const result = await redrive({ msgIds: [ids[0], ` ${lower}\r`, `\t${offsetMsgId.toLowerCase()}`] });
    expect(result).toEqual({ redriven: ids.slice(0, 2), alreadyRedriven: [], notFound: [] });
    expect((await redrive({ msgIds: [`${lower} `] })).alreadyRedriven).toEqual([lower]);
    expect(await waiting()).toEqual(['c']);
  });

  test('lists a message that dies again, once, and redrives it again', async () => {
    const { group, consumer, failing, waiting, redrive } = await stage(['a']);
    failing.add('a');
    await redrive();
    await until(async () => (await cluster.deadLetters(group)).length === 2);
    failing.clear();
    expect(await waiting()).toEqual(['a']);
    await redrive();
    await until(() => consumer.seen.length === 2);
    expect(await waiting()).toEqual([]);
  });

  test('reaches a running orderly group, in order, and makes no new dead letter', async () => {
    const { group, consumer, redrive } = await stage(numbered(4), { consumeOrderly: true });
    expect((await redrive()).redriven).toHaveLength(4);
    expect((await redrive()).redriven).toEqual([]);
    await until(() => consumer.seen.length === 4);
    const fromA = consumer.seen.filter((message) => message.messageQueue.brokerName === 'broker-a');
    expect(bodiesOf(fromA)).toEqual(bodiesOf(fromA).sort());
    expect(await cluster.deadLetters(group)).toHaveLength(4);
  });

  test('gets past the lock of an orderly member that crashed', async () => {
    const { topic, group, consumer, waiting, redrive } = await stage(numbered(4));
    await consumer.shutdown();
    const mqSet = (await cluster.queues(topic)).slice(0, 1);
    await cluster.call('broker-a', RequestCode.LOCK_BATCH_MQ, {}, { consumerGroup: group, clientId: 'crashed', mqSet });
    await redrive();
    expect(bodiesOf(await cluster.messages(`%RETRY%${group}`)).sort()).toEqual(numbered(4));
    expect(await waiting()).toEqual([]);
  });

  test('refuses to run beside another', async () => {
    const { group, redrive } = await stage(['a']);
    const faults = await cluster.faults();
    let second;
    faults.interceptOnce(RequestCode.SEND_MESSAGE_V2, async () => (second = await redrive().catch((error) => error)));
    expect((await newAdmin(faults).redrive(group)).redriven).toHaveLength(1);
    expect(second.code).toBe('REDRIVE_IN_PROGRESS');
  });
});

describe('read', () => {
  test('gives every message once and in order, whatever the size of the replies, and joins and commits nothing', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    const bodies = numbered(900).map((n) => (n > 300 && n < 400 ? n.padEnd(n * 60) : n));
    await cluster.publish(topic, bodies);
    const faults = await cluster.faults();
    const changes = faults.intercept([
      RequestCode.HEART_BEAT,
      RequestCode.UPDATE_CONSUMER_OFFSET,
      RequestCode.CONSUMER_SEND_MSG_BACK,
    ]);
    const admin = newAdmin(faults);
    expect(bodiesOf(await collect(await admin.read(topic)))).toEqual(bodies);
    expect(bodiesOf(await collect(await admin.read(topic, { from: { offset: 897 } })))).toEqual(['897', '898', '899']);
    expect(await collect(await admin.read(topic, { from: { offset: 5000 } }))).toEqual([]);
    expect(changes.requests).toEqual([]);
  });

  test('reads only a bounded way ahead of its caller', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    await cluster.publish(topic, numbered(3000));
    const faults = await cluster.faults();
    const pulls = faults.intercept(RequestCode.PULL_MESSAGE);
    const admin = newAdmin(faults);
    await (await admin.read(topic)).next();
    await expect(admin.members('round-trip')).rejects.toThrow('no members');
    expect(pulls.requests.length).toBeLessThanOrEqual(17);
  });

  test('reads no further ahead for having many queues', async () => {
    const topic = await cluster.createTopic({ queues: 96 });
    await cluster.publish(topic, numbered(192));
    const faults = await cluster.faults();
    const pulls = faults.intercept(RequestCode.PULL_MESSAGE);
    const admin = newAdmin(faults);
    const batches = await admin.read(topic);
    const { value: first } = await batches.next();
    await expect(admin.members('round-trip')).rejects.toThrow('no members');
    expect(pulls.requests.length).toBeLessThan(16);
    expect([...first, ...(await collect(batches))]).toHaveLength(192);
  });

  test('filters by exact tag or by SQL92, and refuses a condition that does not compile', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    await cluster.publish(
      topic,
      ['Aa', 'BB', 'c'].map((tags, n) => ({ body: tags, tags, properties: { n: String(n) } })),
    );
    const read = async (selector) => bodiesOf(await collect(await newAdmin(cluster).read(topic, { selector })));
    expect(await read('Aa')).toEqual(['Aa']);
    expect(await read(MessageSelector.bySql('n > 0'))).toEqual(['BB', 'c']);
    // A broker would take the second, and match nothing with it.
    for (const sql of ['n >', "n LIKE '1%'"]) {
      await expect(read(MessageSelector.bySql(sql))).rejects.toMatchObject({ code: 'SELECTOR_REFUSED' });
    }
  });

  test('gives a body that cannot be inflated as it is stored, with a warning', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    await cluster.publish(topic, [{ body: 'not zlib', sysFlag: 0x301 }, 'fine']);
    const admin = newAdmin(cluster);
    expect(bodiesOf(await collect(await admin.read(topic)))).toEqual(['not zlib', 'fine']);
    expect(admin.log).toEqual([expect.stringContaining('cannot be inflated')]);
  });

  test('follows a queue that is added, even if its broker fails the first look', async () => {
    const [topic, faults] = [await cluster.createTopic({ queues: 1 }), await cluster.faults()];
    const batches = await newAdmin(faults).read(topic, { follow: true });
    faults.interceptOnce(RequestCode.SEARCH_OFFSET_BY_TIMESTAMP, ({ socket }) => socket.destroy());
    await cluster.setQueues(topic, 2);
    await cluster.publish(topic, [{ body: 'added', queueId: 1 }]);
    expect(bodiesOf((await batches.next()).value)).toEqual(['added']);
  });

  test('follows from the end through a lost connection, until its signal aborts', async () => {
    const topic = await cluster.createTopic({ queues: 2 });
    await cluster.publish(topic, ['old']);
    const [faults, stop, seen] = [await cluster.faults(), new AbortController(), []];
    faults.interceptOnce(RequestCode.PULL_MESSAGE, ({ socket }) => socket.destroy());
    const batches = await newAdmin(faults).read(topic, { from: 'end', follow: true, signal: stop.signal });
    await cluster.publish(topic, ['a']);
    for await (const messages of batches) {
      if (seen.push(...bodiesOf(messages)) === 1) await cluster.publish(topic, ['b']);
      else stop.abort();
    }
    expect(seen).toEqual(['a', 'b']);
  });
});
