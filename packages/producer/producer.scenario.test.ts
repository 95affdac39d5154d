import { randomBytes } from 'node:crypto';
import { MessageExt } from 'rocketmq-remoting';
import { RequestCode, ResponseCode, until, useCluster } from '../../scripts/scenario';
import { bodiesOf, numbered, SENDS, startConsumer, startProducer, stored, warmUp } from './producer.fixture';

const cluster = useCluster();
const isV5 = cluster.version === '5.5.1';
const sendsTo = (server) => (request) => SENDS.includes(request.code) && request.server === server;

describe('a message', () => {
  test('is stored field for field, where its result says', async () => {
    const topic = await cluster.createTopic();
    const producer = await startProducer(cluster);
    const fields = { topic, tags: '已付 款', keys: ['o-1', '😀'], flag: -7 };
    const properties = { city: '杭州 west', amount: 5, gift: false, none: undefined };
    const { sendStatus, ...place } = await producer.send({ ...fields, properties, body: 'héllo 😀' });
    const [message] = await stored(cluster, topic, 1);
    expect(sendStatus).toBe('SEND_OK');
    expect(message.toJSON()).toMatchObject({ ...fields, ...place, body: 'héllo 😀' });
    expect(message.properties).toMatchObject({ city: '杭州 west', amount: '5', gift: 'false' });
    expect(message.properties).not.toHaveProperty('none');
  });

  test.each([
    [undefined, 0x301],
    ['LZ4', 0x101],
    ['ZSTD', 0x201],
  ])('is compressed from 4 KiB, with compressType %s', async (compressType, sysFlag) => {
    const topic = await cluster.createTopic({ queues: 1 });
    const producer = await startProducer(cluster, { compressType });
    const bodies = ['a'.repeat(4095), 'b'.repeat(4096)];
    for (const body of bodies) await producer.send({ topic, body });
    const messages = await stored(cluster, topic, 2);
    expect(bodiesOf(messages)).toEqual(bodies);
    expect(messages.map((message) => MessageExt.storedForm(message).sysFlag)).toEqual([0, sysFlag]);
  });

  test('of 4 MiB that will not compress is stored, and one byte more is refused', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    const producer = await startProducer(cluster);
    const body = randomBytes(4 * 1024 * 1024 + 1);
    await expect(producer.send({ topic, body })).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
    await producer.send({ topic, body: body.subarray(1) });
    expect((await stored(cluster, topic, 1))[0].body.equals(body.subarray(1))).toBe(true);
  });

  test('creates its topic where the brokers allow it, and says so where they do not', async () => {
    const topic = cluster.newTopicName();
    await (await startProducer(cluster)).send({ topic, body: 'first' });
    expect(bodiesOf(await stored(cluster, topic, 1))).toEqual(['first']);

    const faults = await cluster.faults();
    faults.intercept(
      ({ ext }) => ext.topic === 'TBW102',
      ({ reply }) => reply({ code: ResponseCode.TOPIC_NOT_EXIST }),
    );
    const sending = (await startProducer(faults)).send({ topic: cluster.newTopicName(), body: 'x' });
    await expect(sending).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  });

  test('sent one-way arrives, even with a shutdown straight after', async () => {
    const topic = await cluster.createTopic();
    const producer = await startProducer(cluster);
    await Promise.all([...numbered(20).map((body) => producer.sendOneway({ topic, body })), producer.shutdown()]);
    expect(bodiesOf(await stored(cluster, topic, 20)).sort()).toEqual(numbered(20).sort());
  });

  test('with a delay level is held back', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    await (await startProducer(cluster)).send({ topic, body: 'later', delayLevel: 1 });
    const [message] = await stored(cluster, topic, 1);
    expect(message.storeTimestamp - message.bornTimestamp).toBeGreaterThanOrEqual(cluster.delayMs - 5);
  });

  test(isV5 ? 'with deliverAt is held back' : 'with deliverAt is refused before anything is sent', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    const producer = await startProducer(cluster);
    const deliverAt = new Date(Date.now() + (cluster.kind === 'real' ? 2500 : 1200));
    const sending = producer.send({ topic, body: 'later', deliverAt });
    if (isV5) {
      await sending;
      // Brokers round down to the second.
      expect((await stored(cluster, topic, 1))[0].storeTimestamp).toBeGreaterThanOrEqual(deliverAt - 1005);
    } else {
      await expect(sending).rejects.toMatchObject({ code: 'NOT_SUPPORTED' });
      expect(producer.requests).toEqual([]);
    }
  });

  test('goes to its namespace, which the result leaves out', async () => {
    const topic = cluster.newTopicName();
    await cluster.createTopic({ name: `ns%${topic}` });
    const result = await (await startProducer(cluster, { namespace: 'ns' })).send({ topic, body: 'x' });
    expect(result.messageQueue.topic).toBe(topic);
    expect(await stored(cluster, `ns%${topic}`, 1)).toHaveLength(1);
  });
});

describe('a batch', () => {
  test('is one request, stored in one queue in order', async () => {
    const topic = await cluster.createTopic();
    const producer = await startProducer(cluster);
    const results = await producer.send(numbered(5).map((body) => ({ topic, body, tags: `t${body}`, flag: +body })));
    const messages = await stored(cluster, topic, 5);
    expect(producer.requests).toEqual([RequestCode.SEND_BATCH_MESSAGE]);
    expect(messages.map(({ body, tags, flag }) => `${body} ${tags} ${flag}`)).toEqual(
      numbered(5).map((n) => `${n} t${n} ${n}`),
    );
    results.forEach(({ sendStatus, ...place }, index) =>
      expect([sendStatus, messages[index].toJSON()]).toMatchObject(['SEND_OK', place]),
    );
  });

  test('that cannot be stored as one is refused whole', async () => {
    const producer = await startProducer(cluster);
    const message = { topic: 'any', body: 'x' };
    const withSecond = (fields) => producer.send([message, { ...message, ...fields }]);
    await expect(withSecond({ topic: 'other' })).rejects.toThrow(/message 1 has another topic/);
    await expect(withSecond({ shardingKey: 'k' })).rejects.toThrow(/another shardingKey/);
    await expect(withSecond({ delayLevel: 1 })).rejects.toThrow(/cannot delay a batch/);
    await expect(withSecond({ body: Buffer.alloc(4 * 1024 * 1024) })).rejects.toThrow(/exceeds maxMessageSize/);
    expect(await producer.send([])).toEqual([]);
    expect(producer.requests).toEqual([]);
  });
});

describe('the choice of queue', () => {
  test('is even without a key', async () => {
    const topic = await cluster.createTopic({ queues: 2, brokers: 2 });
    const producer = await startProducer(cluster);
    const results = await Promise.all(numbered(40).map((body) => producer.send({ topic, body })));
    for (const queue of await cluster.queues(topic)) {
      expect(
        results.filter(
          ({ messageQueue: { brokerName, queueId } }) => brokerName === queue.brokerName && queueId === queue.queueId,
        ),
      ).toHaveLength(10);
    }
  });

  test('follows a selector or a given queue, a new one too, and refuses one that does not exist', async () => {
    const topic = await cluster.createTopic({ queues: 2 });
    const producer = await startProducer(cluster);
    const message = { topic, body: 'x', flag: 1 };
    expect((await producer.send(message, { selector: (queues, { flag }) => queues[flag] })).messageQueue.queueId).toBe(
      1,
    );
    await expect(producer.send(message, { selector: (queues) => queues[9] })).rejects.toThrow(/selector's result/);
    await expect(producer.send(message, { queue: { topic, brokerName: 'broker-a', queueId: 2 } })).rejects.toThrow(
      /not among the 2/,
    );
    await cluster.setQueues(topic, 3);
    const queue = (await producer.fetchPublishMessageQueues(topic))[2];
    expect((await producer.send(message, { queue })).messageQueue).toEqual({
      topic,
      brokerName: 'broker-a',
      queueId: 2,
    });
  });

  test('keeps the order of calls for a sharding key, unawaited, through compression and a retry', async () => {
    const topic = await cluster.createTopic({ brokers: 2 });
    const faults = await cluster.faults();
    let seen = 0;
    faults.intercept(SENDS, ({ reply }) => ++seen === 3 && reply({ code: ResponseCode.SYSTEM_BUSY }));
    const producer = await startProducer(faults);
    const bodies = numbered(600).map((n) => (n % 50 === 0 ? n.padEnd(5000) : n));
    const results = await Promise.all(bodies.map((body) => producer.send({ topic, body, shardingKey: 'user-7' })));
    expect(results.map((result) => result.queueOffset)).toEqual(numbered(600).map(Number));
    expect(bodiesOf(await stored(cluster, topic, 600))).toEqual(bodies);
  });

  test('never moves a sharding key while its broker is down and out of the route', async () => {
    const topic = await cluster.createTopic({ queues: 1, brokers: 2 });
    const faults = await cluster.faults();
    const producer = await startProducer(faults, { retryTimesWhenSendFailed: 1 });
    const send = (body) => producer.send({ topic, body, shardingKey: 'a' });
    expect((await send('before')).messageQueue.brokerName).toBe('broker-b');

    await faults.refuseConnections('broker-b');
    faults.intercept(RequestCode.GET_ROUTEINFO_BY_TOPIC, async ({ forward, reply }) => {
      const answer = await forward();
      const { brokerDatas, queueDatas } = JSON.parse(answer.body.toString());
      const up = (list) => list.filter(({ brokerName }) => brokerName === 'broker-a');
      reply({
        ...answer,
        body: Buffer.from(JSON.stringify({ brokerDatas: up(brokerDatas), queueDatas: up(queueDatas) })),
      });
    });
    expect(await producer.fetchPublishMessageQueues(topic)).toHaveLength(1);
    const outcomes = await Promise.allSettled([send('x'.repeat(5000)), send('behind it')]);
    expect(outcomes.map(({ reason }) => reason?.code)).toEqual(['CONNECTION_FAILED', 'CONNECTION_FAILED']);
    await faults.heal();
    await send('after');
    expect(bodiesOf(await stored(cluster, topic, 2))).toEqual(['before', 'after']);
  });
});

describe('sends that share a request', () => {
  test('are stored, and answered, exactly as sends made alone', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    const group = cluster.newGroup();
    const [shared, alone] = [await startProducer(cluster), await startProducer(cluster, { autoBatch: false })];
    await warmUp(shared, { topic, body: 'warm' });
    const messages = numbered(6).map((n) => ({
      topic,
      body: n,
      tags: `t${n % 2}`,
      keys: [n],
      flag: +n,
      properties: { n },
    }));
    const results = await Promise.all(
      [shared, alone].map((it) => Promise.all(messages.map((message) => it.send(message)))),
    );
    expect(shared.requests).toEqual([RequestCode.SEND_BATCH_MESSAGE]);
    expect(alone.requests).toEqual(Array(6).fill(RequestCode.SEND_MESSAGE_V2));

    const all = await stored(cluster, topic, Math.max(...results.flat().map((result) => result.queueOffset)) + 1);
    const [viaShared, viaAlone] = results.map((list) =>
      list.map(({ sendStatus, ...place }) => {
        const message = all[place.queueOffset];
        expect(message.toJSON()).toMatchObject(place);
        const { body, flag, sysFlag, reconsumeTimes, storeHost } = MessageExt.storedForm(message);
        return {
          sendStatus,
          body,
          flag,
          sysFlag,
          reconsumeTimes,
          storeHost,
          ...message.properties,
          UNIQ_KEY: 'its own',
        };
      }),
    );
    expect(viaShared).toEqual(viaAlone);
    const consumer = await startConsumer(cluster, group, topic, { selector: 't1' });
    await cluster.waitForIdle(group, topic);
    expect(bodiesOf(consumer.seen).sort()).toEqual(['1', '1', '3', '3', '5', '5']);
  });

  (cluster.kind === 'real' && isV5 ? test : test.skip)('get no keyless message into a compacted topic', async () => {
    const topic = cluster.newTopicName();
    const fields = {
      topic,
      defaultTopic: 'TBW102',
      readQueueNums: 1,
      writeQueueNums: 1,
      perm: 6,
      topicFilterType: 'SINGLE_TAG',
      order: false,
    };
    await cluster.call('broker-a', RequestCode.UPDATE_AND_CREATE_TOPIC, {
      ...fields,
      attributes: '+cleanup.policy=COMPACTION',
    });
    await until(async () => (await cluster.queues(topic)).length === 1);
    const producer = await startProducer(cluster);
    await warmUp(producer, { topic, body: 'warm', keys: 'k' });
    const outcomes = await Promise.allSettled(
      ['k', undefined, 'k'].map((keys) => producer.send({ topic, body: 'x', keys })),
    );
    expect(outcomes.map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'fulfilled']);
  });

  test('stay large under steady load, and still reach every queue', async () => {
    const topic = await cluster.createTopic({ queues: 8 });
    const producer = await startProducer(cluster);
    await warmUp(producer, { topic, body: 'warm', shardingKey: 'k' });
    const counts = Array(8).fill(0);
    const sender = async () => {
      for (let i = 0; i < 20; i++) counts[(await producer.send({ topic, body: 'x' })).messageQueue.queueId]++;
    };
    await Promise.all(Array.from({ length: 256 }, sender));
    expect(5120 / producer.requests.length).toBeGreaterThan(12);
    expect(Math.min(...counts)).toBeGreaterThan(5120 / 8 / 4);
  });

  test('fail one by one: a message that the broker refuses takes no other with it', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    const faults = await cluster.faults();
    faults.intercept(
      SENDS,
      ({ body, reply }) => body.includes('poison') && reply({ code: ResponseCode.MESSAGE_ILLEGAL }),
    );
    const producer = await startProducer(faults);
    await warmUp(producer, { topic, body: 'warm' });
    const outcomes = await Promise.allSettled(
      ['a', 'poison', 'b'].map((body) => producer.send({ topic, body, shardingKey: 'k' })),
    );
    expect(producer.requests[0]).toBe(RequestCode.SEND_BATCH_MESSAGE);
    expect(outcomes.map(({ reason }) => reason?.responseCode)).toEqual([
      undefined,
      ResponseCode.MESSAGE_ILLEGAL,
      undefined,
    ]);
    const messages = await stored(cluster, topic, outcomes[2].value.queueOffset + 1);
    expect(bodiesOf(messages).filter((body) => body !== 'warm')).toEqual(['a', 'b']);
  });
});

describe('under faults', () => {
  test('a send whose answer is lost goes to the other broker with the same id', async () => {
    const topic = await cluster.createTopic({ queues: 1, brokers: 2 });
    const faults = await cluster.faults();
    faults.interceptOnce(SENDS, async ({ forward, socket }) => {
      await forward();
      socket.destroy();
    });
    const { msgId } = await (await startProducer(faults)).send({ topic, body: 'x' });
    const copies = (await stored(cluster, topic, 2)).map((message) => [message.messageQueue.brokerName, message.msgId]);
    expect(copies.sort()).toEqual([
      ['broker-a', msgId],
      ['broker-b', msgId],
    ]);
  });

  test('a broker that does not answer is left alone, and used again once it does', async () => {
    const topic = await cluster.createTopic({ queues: 2, brokers: 2 });
    const faults = await cluster.faults();
    const dropped = faults.intercept(sendsTo('broker-a'), ({ drop }) => drop());
    const probes = faults.intercept(RequestCode.GET_MAX_OFFSET, ({ drop }) => drop());
    const producer = await startProducer(faults, { sendMsgTimeoutMs: 3000, requestTimeoutMs: 3000 });
    const send = async () => (await producer.send({ topic, body: 'x' })).messageQueue.brokerName;
    for (let i = 0; i < 8; i++) expect(await send()).toBe('broker-b');
    expect(dropped.requests).toHaveLength(1);
    dropped.remove();
    probes.remove();
    await until(async () => (await send()) === 'broker-a');
  });

  test('a permanent refusal is not retried, and a temporary one is retried twice', async () => {
    const topic = await cluster.createTopic();
    const faults = await cluster.faults();
    faults.intercept(SENDS, ({ body, reply }) => reply({ code: ResponseCode[body.toString()] }));
    const producer = await startProducer(faults);
    await expect(producer.send({ topic, body: 'MESSAGE_ILLEGAL' })).rejects.toMatchObject({ retriable: false });
    expect(producer.requests.splice(0)).toHaveLength(1);
    await expect(producer.send({ topic, body: 'SYSTEM_BUSY' })).rejects.toMatchObject({ retriable: true });
    expect(producer.requests).toHaveLength(3);
  });

  test('a message that is stored but not replicated is reported, and not sent again', async () => {
    const topic = await cluster.createTopic();
    const faults = await cluster.faults();
    faults.intercept(SENDS, async ({ forward, reply }) =>
      reply({ ...(await forward()), code: ResponseCode.FLUSH_SLAVE_TIMEOUT }),
    );
    const producer = await startProducer(faults);
    expect((await producer.send({ topic, body: 'x' })).sendStatus).toBe('FLUSH_SLAVE_TIMEOUT');
    expect(producer.requests).toHaveLength(1);
  });

  test('after its idle connections are closed, the next send needs no retry and nothing is logged', async () => {
    const topic = await cluster.createTopic();
    const faults = await cluster.faults();
    const producer = await startProducer(faults, { retryTimesWhenSendFailed: 0 });
    await producer.send({ topic, body: 'a' });
    faults.cutConnections();
    await stored(cluster, topic, 1);
    await until(() => faults.connectionCount() === 0);
    await producer.send({ topic, body: 'b' });
    expect(producer.log).toEqual([]);
  });

  test('sends go on while the name server is down', async () => {
    const topic = await cluster.createTopic();
    const faults = await cluster.faults();
    const producer = await startProducer(faults);
    await producer.send({ topic, body: 'a' });
    await faults.refuseConnections('namesrv');
    faults.interceptOnce(SENDS, ({ socket }) => socket.destroy());
    expect((await producer.send({ topic, body: 'b' })).sendStatus).toBe('SEND_OK');
  });

  test('shutdown waits for the sends already made, and leaves no connection', async () => {
    const topic = await cluster.createTopic();
    const faults = await cluster.faults();
    faults.intercept(SENDS, ({ delay }) => delay(100));
    let settled = 0;
    {
      await using producer = await startProducer(faults);
      for (const body of numbered(50)) void producer.send({ topic, body }).then(() => settled++);
    }
    expect(settled).toBe(50);
    await until(() => faults.connectionCount() === 0);
  });
});
