import { mqadmin } from '../../scripts/cluster';
import { JavaPeer } from '../../scripts/java/peer';
import { until, useCluster } from '../../scripts/scenario';
import { TRACE_TOPIC } from '../protocol/names';
import { numbered, startConsumer, startProducer, warmUp } from './producer.fixture';

const cluster = useCluster();
const CODECS = ['ZLIB', 'LZ4', 'ZSTD'];
const [PUT_KV_CONFIG, UPDATE_NAMESRV_CONFIG] = [100, 318];
let java;
beforeAll(async () => void (java = await JavaPeer.start({ namesrvAddr: cluster.namesrvAddr })));
afterAll(() => java.kill());

const sample = (topic, name, bytes = 20) => ({
  topic,
  body: Buffer.concat([Buffer.from([0, 255, 1]), Buffer.alloc(bytes, `${name} 中😀`)]),
  tags: `标签 ${name}`,
  keys: [name, '键😀'],
  properties: { name, city: '杭州 west' },
  flag: -name.length,
});

function expectSame(received, sent, results) {
  expect(received).toHaveLength(sent.length);
  sent.forEach(({ body, topic, tags, keys, flag, properties }, index) => {
    const { msgId, offsetMsgId, messageQueue, queueOffset } = results[index];
    const message = received.find((other) => other.msgId === msgId);
    expect(message.body.equals(body)).toBe(true);
    const { brokerName, queueId } = message.messageQueue ?? message;
    expect({ topic, brokerName, queueId }).toEqual(messageQueue);
    expect(message).toMatchObject({ topic, tags, keys, flag, properties, offsetMsgId, queueOffset, reconsumeTimes: 0 });
  });
}

test("the Java producer's messages arrive field for field: plain, in each codec, and in a batch", async () => {
  const topic = await cluster.createTopic({ brokers: 2 });
  const singles = [sample(topic, 'plain'), ...CODECS.map((codec) => sample(topic, codec, 300_000))];
  const batch = numbered(3).map((n) => sample(topic, `batch${n}`));
  const results = [];
  for (const [index, message] of singles.entries())
    results.push(...(await java.send([message], { codec: CODECS[index - 1] })));
  const [whole] = await java.send(batch, { batch: true });
  for (const [index, msgId] of whole.msgId.split(',').entries()) {
    results.push({
      ...whole,
      msgId,
      offsetMsgId: whole.offsetMsgId.split(',')[index],
      queueOffset: whole.queueOffset + index,
    });
  }
  const consumer = await startConsumer(cluster, cluster.newGroup(), topic);
  await until(() => consumer.seen.length >= results.length);
  expectSame(consumer.seen, [...singles, ...batch], results);
});

test('ours arrive at the Java consumer field for field: plain, in each codec, in a batch, and sharing a request', async () => {
  const topic = await cluster.createTopic({ queues: 1 });
  const [sent, results] = [[], []];
  for (const compressType of CODECS) {
    sent.push(sample(topic, compressType, 300_000));
    results.push(await (await startProducer(cluster, { compressType })).send(sent.at(-1)));
  }
  const producer = await startProducer(cluster);
  await warmUp(producer, { topic, body: 'warm' });
  const [plain, batch, shared] = [['plain'], ['b0', 'b1'], ['s0', 's1']].map((names) =>
    names.map((name) => sample(topic, name)),
  );
  sent.push(...plain, ...batch, ...shared);
  results.push(await producer.send(plain[0]), ...(await producer.send(batch)));
  results.push(...(await Promise.all(shared.map((message) => producer.send(message)))));
  await java.consume({ group: cluster.newGroup(), topic });
  const received = await java.waitForMessages(results.at(-1).queueOffset + 1);
  expectSame(
    received.filter(({ tags }) => tags),
    sent,
    results,
  );
});

test("a sharding key picks the queue that Java's hash selector does", async () => {
  const topic = await cluster.createTopic({ queues: 11, brokers: 2 });
  await cluster.setQueues(topic, 12, 'broker-b');
  // The first one's hash is the lowest integer, whose absolute value overflows.
  const keys = ['polygenelubricants', '中文😀', 'Aa', 'BB', ...numbered(60).map((n) => `order-${n * 7919}`)];
  const messages = keys.map((shardingKey) => ({ topic, body: 'x', shardingKey }));
  const producer = await startProducer(cluster);
  const ours = await Promise.all(messages.map((message) => producer.send(message)));
  expect(ours.map((result) => result.messageQueue)).toEqual(
    (await java.send(messages)).map((result) => result.messageQueue),
  );
});

test("on an ordered topic, a sharding key picks Java's queue too", async () => {
  const topic = await cluster.createTopic({ queues: 4, brokers: 2 });
  await cluster.call('namesrv', UPDATE_NAMESRV_CONFIG, {}, Buffer.from('orderMessageEnable=true'));
  await cluster.call('namesrv', PUT_KV_CONFIG, {
    namespace: 'ORDER_TOPIC_CONFIG',
    key: topic,
    value: 'broker-b:4;broker-a:3',
  });
  const messages = numbered(14).map((shardingKey) => ({ topic, body: 'x', shardingKey }));
  const producer = await startProducer(cluster);
  const ours = await Promise.all(messages.map((message) => producer.send(message)));
  expect(await producer.fetchPublishMessageQueues(topic)).toHaveLength(7);
  expect(ours.map((result) => result.messageQueue)).toEqual(
    (await java.send(messages)).map((result) => result.messageQueue),
  );
});

(cluster.version === '5.5.1' ? test : test.skip)(
  'a static topic is refused by name, in send and in start',
  async () => {
    const topic = cluster.newTopicName();
    await mqadmin(cluster.namesrvAddr, ['updateStaticTopic', '-c', 'DefaultCluster', '-t', topic, '-qn', '4']);
    await until(async () => (await cluster.queues(topic)).length > 0);
    const refusal = { code: 'NOT_SUPPORTED', message: expect.stringContaining('is a static topic') };
    await expect((await startProducer(cluster)).send({ topic, body: 'x' })).rejects.toMatchObject(refusal);
    await expect(startConsumer(cluster, cluster.newGroup(), topic)).rejects.toMatchObject(refusal);
  },
);

test("mqadmin reads the producer's and the consumer's trace, and finds the message by its id", async () => {
  const [topic, group] = [await cluster.createTopic(), cluster.newGroup()];
  const producer = await startProducer(cluster, { enableTrace: true });
  await startConsumer(cluster, group, topic, { enableTrace: true });
  const { msgId } = await producer.send({ topic, body: 'traced', tags: 'found-by-id' });
  await until(async () => {
    const traces = (await cluster.messages(TRACE_TOPIC)).filter(({ keys }) => keys.includes(msgId));
    return ['Pub', 'SubAfter'].every((kind) => traces.some(({ body }) => body.includes(kind)));
  });

  const trace = await mqadmin(cluster.namesrvAddr, ['queryMsgTraceById', '-i', msgId]);
  expect(trace).toMatch(/^Pub\s+shop\s.*success/m);
  expect(trace).toMatch(new RegExp(`^Sub\\s+${group}\\s.*success`, 'm'));
  expect(await mqadmin(cluster.namesrvAddr, ['queryMsgByUniqueKey', '-t', topic, '-i', msgId])).toContain(
    'found-by-id',
  );
});
