import { mqadmin } from '../../scripts/cluster';
import { JavaPeer } from '../../scripts/java/peer';
import { RequestCode, until, useCluster } from '../../scripts/scenario';
import { sleep } from '../support/time';
import {
  bodiesOf,
  numbered,
  pullConsumer,
  pushConsumer,
  received,
  started,
  startProducer,
  stateOf,
} from './clients.fixture';

const cluster = useCluster();

describe('mqadmin, on a running consumer in a namespace', () => {
  const wire = (name) => `ops%${name}`;
  const run = (...args) => mqadmin(cluster.namesrvAddr, args);
  const row = (text, ...cells) => new RegExp(`${cells.join('\\s+')}\\s`).test(text) || text;
  let topic, group, consumer, clientId, wrapped;

  beforeAll(async () => {
    [topic, group, wrapped] = [cluster.newTopicName(), cluster.newGroup(), 0];
    await cluster.createTopic({ name: wire(topic), queues: 1 });
    await cluster.publish(
      wire(topic),
      [...numbered('m', 5), 'bad'].map((body) => ({ body, tags: 'paid' })),
    );
    const listener = async (message, context) => {
      await sleep(30);
      if (String(message.body) === 'bad') context.deadLetter(message);
    };
    const aroundConsume = (_, next) => (wrapped++, next());
    const options = { namesrvAddr: cluster.namesrvAddr, namespace: 'ops', consumerGroup: group, aroundConsume };
    consumer = await started(pushConsumer(options, topic, { selector: 'paid', listener }));
    clientId = consumer.status().clientId;
    await cluster.waitForIdle(wire(group), wire(topic));
  });
  afterAll(() => consumer?.shutdown());

  test('consumerStatus prints its subscriptions, offsets and rates', async () => {
    const text = await run('consumerStatus', '-g', wire(group), '-i', clientId);
    expect(text).toMatch(/PROP_CONSUME_TYPE\s+: CONSUME_PASSIVELY/);
    expect(row(text, wire(topic), 'ClassFilter:', 'false', 'SubExpression:', 'paid')).toBe(true);
    expect(row(text, wire(topic), 'broker-a', 0, 6)).toBe(true);
    const rates = new RegExp(`^${wire(topic)} +(.*)`, 'm').exec(text.slice(text.indexOf('#Consumer RT&TPS#')))[1];
    const [pullRT, pullTPS, consumeRT, okTPS, failedTPS, failed] = rates.trim().split(/\s+/).map(Number);
    expect([pullRT > 0, consumeRT >= 29, failedTPS > 0, failed]).toEqual([true, true, true, 1]);
    expect(okTPS + failedTPS).toBeCloseTo(pullTPS, 1);
  });

  test('consumerStatus can analyse a group of lite pull consumers', async () => {
    const options = { namesrvAddr: cluster.namesrvAddr, namespace: 'ops', consumerGroup: cluster.newGroup() };
    await using puller = await started(pullConsumer(options, topic));
    const text = await run('consumerStatus', '-g', wire(puller.consumerGroup));
    expect(text).toContain(puller.status().clientId);
    expect(text).toMatch(/Same subscription.*Rebalance OK/s);
  });

  test('consumerConnection and consumerProgress show it and its offsets', async () => {
    expect(await run('consumerConnection', '-g', wire(group))).toContain(clientId);
    const progress = await run('consumerProgress', '-g', wire(group), '-s', 'true');
    expect(row(progress, wire(topic), 'broker-a', 0, 6, 6, clientId.split('@')[0], 0)).toBe(true);
  });

  test('queryMsgById runs the listener on one message, and prints the result', async () => {
    const before = { seen: consumer.seen.length, wrapped };
    const ids = ['m-2', 'bad'].map(
      (body) => consumer.seen.find((message) => String(message.body) === body).offsetMsgId,
    );
    const where = cluster.version === '4.9.7' ? [] : ['-t', wire(topic)];
    const text = await run('queryMsgById', '-i', ids.join(), '-g', wire(group), '-d', clientId, ...where);
    expect(text).toMatch(/consumeResult=CR_SUCCESS.*consumeResult=CR_LATER/s);
    expect(consumer.seen.slice(before.seen)).toMatchObject([
      { topic, queueOffset: 2 },
      { topic, queueOffset: 5 },
    ]);
    expect(wrapped).toBe(before.wrapped + 2);
  });

  test('resetOffsetByTime makes it read the topic again', async () => {
    const before = consumer.seen.length;
    await run('resetOffsetByTime', '-g', wire(group), '-t', wire(topic), '-s', '0');
    await received(consumer, before + 6);
    await cluster.waitForIdle(wire(group), wire(topic));
    expect(bodiesOf(consumer.seen.slice(before)).sort()).toEqual(['bad', ...numbered('m', 5)]);
    expect(consumer.faults).toEqual([]);
  });
});

test('a namespace means the same to Java, in both directions and within one group', async () => {
  const [topic, group] = [cluster.newTopicName(), cluster.newGroup()];
  await cluster.createTopic({ name: `shop%${topic}`, queues: 2 });
  const options = { namesrvAddr: cluster.namesrvAddr, namespace: 'shop' };
  await using java = await JavaPeer.start(options);
  await using ours = await started(pushConsumer({ ...options, consumerGroup: group }, topic));
  await java.consume({ group, topic });
  const owned = () => ours.status().queues.filter((queue) => queue.topic === topic);
  await until(() => owned().length === 1, stateOf(ours));

  await using producer = await startProducer(options);
  for (const body of numbered('node', 2)) await producer.send({ topic, body });
  await java.send(numbered('java', 2).map((body) => ({ topic, body })));
  for (const messages of [await received(ours, 2), await java.waitForMessages(2)]) {
    expect(messages.map((message) => `${message.topic} ${String(message.body).slice(0, 4)}`).sort()).toEqual([
      `${topic} java`,
      `${topic} node`,
    ]);
  }
});

(cluster.version === '4.9.7' ? test.skip : test)(
  'inner batches arrive one by one, and one entry retries alone',
  async () => {
    const topic = cluster.newTopicName();
    const queues = { readQueueNums: 1, writeQueueNums: 1, perm: 6, topicFilterType: 'SINGLE_TAG', order: false };
    const fields = { topic, defaultTopic: 'TBW102', ...queues, attributes: '+queue.type=BatchCQ' };
    await cluster.call('broker-a', RequestCode.UPDATE_AND_CREATE_TOPIC, fields);
    const [queue] = await until(async () => (await cluster.queues(topic)).length > 0 && cluster.queues(topic));
    const options = { namesrvAddr: cluster.namesrvAddr, consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' };
    await using java = await JavaPeer.start(options);
    const bodies = numbered('entry', 300);
    for (let from = 0; from < bodies.length; from += 50) {
      const batch = bodies.slice(from, from + 50).map((body) => ({ topic, body, keys: [body] }));
      await java.send(batch, { batch: true });
    }

    const listener = ({ queueOffset, reconsumeTimes }) =>
      queueOffset === 70 && !reconsumeTimes ? 'RECONSUME_LATER' : '';
    await using consumer = await started(
      pushConsumer({ ...options, consumerGroup: cluster.newGroup() }, topic, { listener }),
    );
    const seen = await received(consumer, 301);
    const first = seen.filter((message) => message.reconsumeTimes === 0);
    expect(first.map(({ queueOffset, keys }) => [queueOffset, ...keys])).toEqual([...bodies.entries()]);
    expect(new Set(first.map((message) => message.offsetMsgId)).size).toBe(6);
    expect(bodiesOf(await cluster.messages(`%RETRY%${consumer.consumerGroup}`))).toEqual(['entry-70']);
    expect(seen.at(-1)).toMatchObject({ topic, msgId: first[70].msgId, reconsumeTimes: 1 });

    const consumerGroup = cluster.newGroup();
    await cluster.commit(consumerGroup, queue, 125);
    await using resumed = await started(pullConsumer({ ...options, consumerGroup }, topic));
    expect(bodiesOf(await received(resumed, 175))).toEqual(bodies.slice(125));
  },
);
