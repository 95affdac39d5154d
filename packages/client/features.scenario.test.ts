import { AsyncLocalStorage } from 'node:async_hooks';
import { MessageSelector } from 'rocketmq-remoting';
import { RequestCode, until, useCluster } from '../../scripts/scenario';
import { OperatorRequests } from '../../test-broker/requests';
import { parseBody } from '../protocol/json';
import {
  bodiesOf,
  exerciseEveryConsumer,
  failureOf,
  pullConsumer,
  pushConsumer,
  received,
  started,
  stateOf,
} from './clients.fixture';

const cluster = useCluster();
const newOptions = (more = {}) => ({ namesrvAddr: cluster.namesrvAddr, consumerGroup: cluster.newGroup(), ...more });

describe('namespaces', () => {
  test('the wire has the namespace on topics, retries and dead letters, and listeners never see it', async () => {
    const [topic, prefix] = [cluster.newTopicName(), cluster.newGroup()];
    const consumer = { namesrvAddr: cluster.namesrvAddr, namespace: 'TENANT' };
    const deliveries = await exerciseEveryConsumer({ topic, prefix, consumer });
    expect(JSON.stringify(deliveries)).not.toContain('TENANT');
    expect(await cluster.queues(topic)).toEqual([]);
    for (const group of [`TENANT%${prefix}-concurrent`, `TENANT%${prefix}-fallback`]) {
      const retries = await cluster.messages(`%RETRY%${group}`);
      expect(retries.map((message) => message.topic)).toEqual([`TENANT%${topic}`, `TENANT%${topic}`]);
      expect(bodiesOf(await cluster.deadLetters(group))).toEqual(['poison']);
    }
  });

  test('namespaceV2 leaves names alone, and is in the header of every request', async () => {
    const relay = await cluster.faults();
    const { requests } = relay.intercept(({ toClient }) => !toClient);
    const [topic, prefix] = [cluster.newTopicName(), cluster.newGroup()];
    await exerciseEveryConsumer({ topic, prefix, consumer: { namesrvAddr: relay.namesrvAddr, namespaceV2: 'blue' } });
    expect(new Set(requests.map(({ ext }) => `${ext.ns} ${ext.nsd}`))).toEqual(new Set(['blue true']));
    expect(bodiesOf(await cluster.deadLetters(`${prefix}-concurrent`))).toEqual(['poison']);
  });

  test('a name that holds the namespace already is refused with the name to write', async () => {
    const error = await failureOf(pushConsumer(newOptions({ namespace: 'TENANT' }), 'TENANT%orders').start());
    expect(error).toMatchObject({ code: 'INVALID_ARGUMENT', message: expect.stringContaining('Write "orders"') });
  });
});

describe('SQL92', () => {
  let topic;
  beforeAll(async () => {
    topic = await cluster.createTopic({ queues: 1, brokers: 2 });
    const toMessage = (amount) => ({ body: amount, tags: amount < 5 ? 'small' : 'big', properties: { amount } });
    await cluster.publish(topic, [...['1', '3', '5', '7', '9'].map(toMessage), 'bare']);
  });

  test.each([
    ['amount > 5', ['7', '9'], pushConsumer, {}],
    ['amount between 3 and 7', ['3', '5', '7'], pullConsumer, {}],
    ["TAGS = 'small' OR amount IS NULL", ['1', '3', 'bare'], pushConsumer, { consumeOrderly: true }],
    ['NOT (amount < 9)', ['9'], pushConsumer, { postSubscriptionWhenPull: false }],
    ['colour = 1', [], pushConsumer, {}],
  ])('%s delivers %j, and the offset passes the rest', async (sql, expected, create, more) => {
    await using consumer = await started(create(newOptions(more), topic, { selector: MessageSelector.bySql(sql) }));
    await cluster.waitForIdle(consumer.consumerGroup, topic);
    expect([bodiesOf(consumer.seen).sort(), consumer.faults]).toEqual([expected, []]);
  });

  test.each(['amount >', 'amount != 5', "TAGS LIKE 'b%'", 'amount > 5 amount < 9'])(
    '%s is refused at the start, whether or not the topic exists',
    async (sql) => {
      for (const name of [topic, cluster.newTopicName()]) {
        const error = await failureOf(
          pushConsumer(newOptions(), name, { selector: MessageSelector.bySql(sql) }).start(),
        );
        expect(error).toMatchObject({ code: 'SELECTOR_REFUSED', message: expect.stringContaining(sql) });
      }
    },
  );

  test('CONTAINS works on 5.x, and is refused on 4.9, whose brokers would skip every message', async () => {
    const selector = MessageSelector.bySql("TAGS CONTAINS 'mal'");
    await using consumer = pushConsumer(newOptions(), topic, { selector });
    if (cluster.version === '4.9.7')
      expect((await failureOf(consumer.start())).message).toMatch(/4\.x has no CONTAINS/);
    else expect(bodiesOf(await received(await started(consumer), 2)).sort()).toEqual(['1', '3']);
  });

  test('a bad selector that is added while running is a problem, and consumes nothing until it is mended', async () => {
    await using consumer = await started(pushConsumer(newOptions(), await cluster.createTopic({ queues: 1 })));
    const keep = (messages) => void consumer.seen.push(...messages);
    consumer.subscribe(topic, MessageSelector.bySql('amount >> 7'), keep);
    await until(() => consumer.status().problems.some(({ code }) => code === 'SELECTOR_REFUSED'), stateOf(consumer));
    consumer.subscribe(topic, MessageSelector.bySql('amount > 7'), keep);
    await cluster.waitForIdle(consumer.consumerGroup, topic);
    expect([bodiesOf(consumer.seen), consumer.status().problems]).toEqual([['9'], []]);
  });

  test("a broker's own refusal is passed on", async () => {
    const relay = await cluster.faults();
    relay.intercept(RequestCode.CHECK_CLIENT_CONFIG, ({ reply }) => reply({ code: 23, remark: 'not to my taste' }));
    const selector = MessageSelector.bySql('amount > 5');
    const error = await failureOf(
      pushConsumer(newOptions({ namesrvAddr: relay.namesrvAddr }), topic, { selector }).start(),
    );
    expect(error).toMatchObject({ code: 'SELECTOR_REFUSED', message: expect.stringContaining('not to my taste') });
  });
});

describe('hooks', () => {
  test.each([pushConsumer, pullConsumer])(
    'a filter hook drops only on false, and dropped is consumed',
    async (create) => {
      const topic = await cluster.createTopic({ queues: 1 });
      await cluster.publish(topic, ['true', 'false', 'not json', 'null', 'false']);
      await using consumer = create(newOptions(), topic);
      consumer.registerFilterMessageHook(({ body }) => JSON.parse(body));
      await consumer.start();
      await cluster.waitForIdle(consumer.consumerGroup, topic);
      expect(bodiesOf(consumer.seen)).toEqual(['true', 'not json', 'null']);
    },
  );

  test('consume hooks and aroundConsume surround each call, and cannot hide a failure', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    await cluster.publish(topic, ['one']);
    const [steps, span] = [[], new AsyncLocalStorage()];
    const aroundConsume = ([message], next) => span.run(`span ${message.reconsumeTimes}`, next).catch(() => 'hidden');
    const listener = async ({ reconsumeTimes }) => {
      await Promise.resolve();
      steps.push(span.getStore());
      if (reconsumeTimes === 0) throw new Error('first try');
    };
    await using consumer = pushConsumer(newOptions({ aroundConsume }), topic, { listener });
    consumer.registerConsumeMessageHook({ consumeMessageBefore: () => Promise.reject(new Error('broken hook')) });
    consumer.registerConsumeMessageHook({
      consumeMessageBefore: ({ messages }) => steps.push(`before ${messages[0].body}`),
      consumeMessageAfter: ({ success, error }) => steps.push(`after ${success} ${error?.message}`),
    });
    await consumer.start();
    await until(() => steps.length >= 6, stateOf(consumer));
    expect(steps).toEqual([
      'before one',
      'span 0',
      'after false first try',
      'before one',
      'span 1',
      'after true undefined',
    ]);
  });
});

describe("a broker's requests", () => {
  const ask = async (code, fields) => parseBody((await cluster.call('broker-a', code, fields)).body);

  test.each([pushConsumer, pullConsumer])('221 gives the offsets of %p', async (create) => {
    const topic = cluster.newTopicName();
    await cluster.createTopic({ name: `ops%${topic}`, queues: 1 });
    const [{ messageQueue }] = await cluster.publish(`ops%${topic}`, ['a', 'b']);
    await using consumer = await started(create(newOptions({ namespace: 'ops' }), topic));
    const group = `ops%${consumer.consumerGroup}`;
    await cluster.waitForIdle(group, messageQueue.topic);
    const { consumerTable } = await ask(OperatorRequests.memberOffsets.code, { group, topic: messageQueue.topic });
    expect([...consumerTable[consumer.status().clientId]]).toEqual([[messageQueue, 2]]);
  });
});

test('a new group starts behind a server that keeps heartbeats from the brokers, as a proxy does', async () => {
  const relay = await cluster.faults();
  relay.intercept(RequestCode.HEART_BEAT, ({ reply }) => reply({ code: 0 }));
  const topic = await cluster.createTopic({ queues: 1 });
  await cluster.publish(topic, ['a']);
  const options = { namesrvAddr: relay.namesrvAddr, consumeFromWhere: 'CONSUME_FROM_MAX_OFFSET' };
  await using consumer = pushConsumer(newOptions(options), topic);
  relay.intercept(RequestCode.GET_CONSUMER_LIST_BY_GROUP, ({ reply }) =>
    reply({ code: 0, body: Buffer.from(JSON.stringify({ consumerIdList: [consumer.status().clientId] })) }),
  );
  await consumer.start();
  expect(await cluster.committed(consumer.consumerGroup, topic)).toEqual([1]);
});
