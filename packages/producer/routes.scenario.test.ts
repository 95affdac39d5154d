import { RequestCode, ResponseCode, until, useCluster } from '../../scripts/scenario';
import { failureOf, numbered, pushConsumer, startProducer } from '../client/clients.fixture';
import { MQClientManager } from '../client/mq-client-manager';
import { Permission } from '../protocol/codes';
import { Publisher } from '../sending/publisher';
import { readOptions } from '../support/options';
import { ProducerCore } from './producer-core';
import { producerRules } from './producer-options';

const cluster = useCluster();
const SENDS = [RequestCode.SEND_MESSAGE_V2, RequestCode.SEND_BATCH_MESSAGE];
const ROUTE = RequestCode.GET_ROUTEINFO_BY_TOPIC;
const start = ({ namesrvAddr } = cluster) => startProducer({ namesrvAddr, instanceName: cluster.newGroup() });

/** A publisher whose periodic refresh the test runs by hand. */
function publisherOn({ namesrvAddr }) {
  const config = readOptions('test', { namesrvAddr, producerGroup: 'p', requestTimeoutMs: 15_000 }, producerRules);
  const instance = MQClientManager.getInstance().acquire({ ...config, instanceName: cluster.newGroup() });
  const publisher = new Publisher(instance, { ...config, sendMsgTimeoutMs: 15_000 });
  const core = new ProducerCore(config, instance, publisher);
  return Object.assign(publisher, {
    send: (message) => core.store(message, core.check(message), {}),
    [Symbol.asyncDispose]: () => publisher.close().then(() => MQClientManager.getInstance().release(instance)),
  });
}

function changeRoutes(faults, change) {
  return faults.intercept(ROUTE, async ({ forward, reply }) => {
    const answer = await forward();
    if (answer.code === 0) reply({ ...answer, body: Buffer.from(JSON.stringify(change(JSON.parse(answer.body)))) });
  });
}

test.concurrent('a topic that is made read-only gets no more messages, until it is writable again', async () => {
  const topic = await cluster.createTopic({ queues: 1, brokers: 2 });
  await using publisher = publisherOn(cluster);
  const brokerOf = async (shardingKey) =>
    (await publisher.send({ topic, body: 'x', shardingKey })).messageQueue.brokerName;
  const setPermission = async (brokerName, perm) => {
    await cluster.setQueues(topic, 1, brokerName, perm);
    await publisher.refreshRoutes();
  };
  expect(await brokerOf('a')).toBe('broker-b');
  await setPermission('broker-b', Permission.READ);
  expect([await brokerOf(), await brokerOf(), await brokerOf('b')]).toEqual(Array(3).fill('broker-a'));
  await expect(brokerOf('a')).rejects.toThrow(/read-only on "broker-b"/);

  await setPermission('broker-a', Permission.READ);
  expect(await failureOf(brokerOf())).toMatchObject({
    code: 'NO_WRITABLE_QUEUE',
    message: expect.stringMatching(/perm/),
  });
  expect(publisher.listProblems()).toMatchObject([{ code: 'NO_WRITABLE_QUEUE' }]);
  await cluster.setQueues(topic, 1, 'broker-b');
  expect({ broker: await brokerOf('a'), problems: publisher.listProblems() }).toEqual({
    broker: 'broker-b',
    problems: [],
  });
});

test.concurrent('no send fails when a topic loses queues, and each key stays in order in its new queue', async () => {
  const topic = await cluster.createTopic({ queues: 8 });
  await using producer = await start();
  await Promise.all(numbered('warm', 16).map((body) => producer.send({ topic, body })));
  await cluster.setQueues(topic, 4);
  const results = [];
  for (let wave = 0; wave < 10; wave++) {
    for (let index = 0; index < 32; index++) {
      const shardingKey = index % 2 === 0 ? index / 2 : undefined;
      results.push(producer.send({ topic, body: 'x', shardingKey }).then((result) => ({ shardingKey, ...result })));
    }
    await new Promise(setImmediate);
  }
  const places = await Promise.all(results);
  expect(Math.max(...places.map(({ messageQueue }) => messageQueue.queueId))).toBe(3);
  for (let key = 0; key < 16; key++) {
    const own = places.filter(({ shardingKey }) => shardingKey === key);
    const offsets = own.map(({ queueOffset }) => queueOffset);
    expect(new Set(own.map(({ messageQueue }) => messageQueue.queueId)).size).toBe(1);
    expect(offsets).toEqual(offsets.toSorted((a, b) => a - b));
  }
  expect(producer.status()).toMatchObject({ pendingMessages: 0, problems: [] });
});

test.concurrent("an idle topic's route is fetched again only when it is used, and serves if that fails", async () => {
  const topic = await cluster.createTopic({ queues: 1 });
  await using faults = await cluster.faults();
  const lookups = faults.intercept(ROUTE, () => undefined);
  await using publisher = publisherOn(faults);
  const idle = async () => {
    for (let round = 0; round < 30; round++) await publisher.refreshRoutes();
  };
  await publisher.send({ topic, body: 'x' });
  await idle();
  expect(lookups.requests).toHaveLength(11);
  await cluster.setQueues(topic, 2);
  expect((await publisher.send({ topic, body: 'x', shardingKey: 'a' })).messageQueue.queueId).toBe(1);
  await idle();
  await faults.refuseConnections('namesrv');
  await publisher.send({ topic, body: 'x' });
  expect(publisher.listProblems()).toMatchObject([{ code: 'NAMESRV_UNREACHABLE' }]);
});

test.concurrent("an ordered topic's keys follow the name server's list of queues", async () => {
  const topic = await cluster.createTopic({ queues: 2, brokers: 2 });
  await using faults = await cluster.faults();
  changeRoutes(faults, (route) => ({ ...route, orderTopicConf: 'broker-b:2;broker-a:1' }));
  await using producer = await start(faults);
  const results = await Promise.all(
    ['0', '1', '2'].map((shardingKey) => producer.send({ topic, body: 'x', shardingKey })),
  );
  const names = results.map(({ messageQueue }) => `${messageQueue.brokerName}#${messageQueue.queueId}`);
  expect(names).toEqual(['broker-b#0', 'broker-b#1', 'broker-a#0']);
  expect(await producer.fetchPublishMessageQueues(topic)).toEqual(results.map(({ messageQueue }) => messageQueue));
});

test.concurrent('a result names the queue that the broker chose', async () => {
  const topic = await cluster.createTopic({ queues: 1 });
  await using faults = await cluster.faults();
  faults.intercept(SENDS, async ({ forward, reply }) => {
    const answer = await forward();
    reply({ ...answer, ext: { ...answer.ext, queueId: 3 } });
  });
  await using producer = await start(faults);
  expect((await producer.send({ topic, body: 'x' })).messageQueue).toEqual({
    topic,
    brokerName: 'broker-a',
    queueId: 3,
  });
});

test.concurrent('the sharding key is stored, alone and in both kinds of batch, and a number is its text', async () => {
  const topic = await cluster.createTopic({ queues: 4 });
  await using faults = await cluster.faults();
  const batches = faults.intercept(RequestCode.SEND_BATCH_MESSAGE, () => undefined);
  await using producer = await start(faults);
  const messages = [7, 7n, '7'].map((shardingKey) => ({
    topic,
    body: 'x',
    shardingKey,
    keys: [shardingKey, 2n ** 64n],
  }));
  await until(() => Promise.all(messages.map((message) => producer.send(message))).then(() => batches.requests.length));
  const end = (await producer.send(messages))[2].queueOffset + 1;
  const stored = await until(async () => (await cluster.messages(topic)).length === end && cluster.messages(topic));
  expect(stored).toMatchObject(Array(end).fill({ shardingKey: '7', keys: ['7', '18446744073709551616'] }));
  expect(stored[0].properties.__SHARDINGKEY).toBe('7');
});

test.concurrent('with no broker up, a send says so, and does not blame the spelling', async () => {
  await using faults = await cluster.faults();
  faults.intercept(ROUTE, ({ reply }) => reply({ code: ResponseCode.TOPIC_NOT_EXIST }));
  const body = Buffer.from('{"brokerAddrTable":{},"clusterAddrTable":{}}');
  faults.intercept(RequestCode.GET_BROKER_CLUSTER_INFO, ({ reply }) => reply({ code: 0, body }));
  await using producer = await start(faults);
  const error = await failureOf(producer.send({ topic: 'orders', body: 'x' }));
  expect(error).toMatchObject({ code: 'NO_BROKER', retriable: true, message: expect.not.stringContaining('spelling') });
  await using consumer = pushConsumer({ namesrvAddr: faults.namesrvAddr, consumerGroup: 'g' }, 'orders');
  await expect(consumer.start()).rejects.toThrow(/no broker/i);
});

test.concurrent('an advertised address that has never answered names brokerIP1, in send and in start', async () => {
  const topic = await cluster.createTopic();
  await using faults = await cluster.faults();
  await using producer = await start(faults);
  await faults.refuseConnections('broker-a');
  const advice = { code: 'CONNECTION_FAILED', message: expect.stringMatching(/"broker-a" advertises .* brokerIP1/) };
  expect(await failureOf(producer.send({ topic, body: 'x' }))).toMatchObject(advice);
  expect(producer.status().problems).toMatchObject([{ ...advice, code: 'BROKER_UNREACHABLE' }]);
  await using consumer = pushConsumer({ namesrvAddr: faults.namesrvAddr, consumerGroup: cluster.newGroup() }, topic);
  expect(await failureOf(consumer.start())).toMatchObject(advice);

  await faults.heal();
  await until(() => producer.status().problems.length === 0);
  await faults.refuseConnections('broker-a');
  expect((await failureOf(producer.send({ topic, body: 'x' }))).message).not.toContain('brokerIP1');
});
