import { DefaultMQPushConsumer, MessageSelector } from 'rocketmq-remoting';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { recordingConsumer, stage } from './push.fixture';

const cluster = useCluster();
const tagged = (tags) => [...tags].map((tag, index) => ({ body: `${tag}${index}`, tags: tag }));
const ignore = () => undefined;

async function newMember(tags, options = {}) {
  const { topic, group, idle } = await stage(cluster, tagged(tags));
  const consumer = recordingConsumer({ consumerGroup: group, namesrvAddr: cluster.namesrvAddr, ...options });
  return { topic, group, idle, consumer };
}

/** A listener that keeps what it gets, and fails each message's first delivery if asked to. */
function keeper({ failsOnce = false } = {}) {
  const got = [];
  const listener = (messages, context) => {
    for (const message of messages) {
      got.push(`${message.body}/${message.reconsumeTimes}`);
      if (failsOnce && message.reconsumeTimes === 0) context.retry(message, { delayMs: 1 });
    }
  };
  return Object.assign(listener, { got });
}

test.concurrent.each([false, true])(
  'each tag goes to its listener, in batches and retries (orderly: %s)',
  async (consumeOrderly) => {
    const wrapped = new Set();
    const aroundConsume = (messages, next) => {
      wrapped.add([...new Set(messages.map(({ tags }) => (tags === 'a' ? 'first' : 'second')))].join());
      return next();
    };
    const options = { consumeOrderly, consumeMessageBatchMaxSize: 32, aroundConsume };
    const { topic, consumer } = await newMember('aabcxa', options);
    const [first, second] = [keeper({ failsOnce: true }), keeper({ failsOnce: true })];
    consumer.subscribe(topic, 'a', first);
    consumer.subscribe(topic, 'b || c', second);
    await consumer.start();
    await until(() => first.got.length + second.got.length >= 10);
    expect({ first: first.got.sort(), second: second.got.sort(), rest: consumer.seen, wrapped }).toEqual({
      first: ['a0/0', 'a0/1', 'a1/0', 'a1/1', 'a5/0', 'a5/1'],
      second: ['b2/0', 'b2/1', 'c3/0', 'c3/1'],
      rest: [],
      wrapped: new Set(['first', 'second']),
    });
  },
);

test.concurrent('a first subscription without a listener keeps the default one', async () => {
  const { topic, consumer, idle } = await newMember('abx');
  const own = keeper();
  consumer.subscribe(topic, 'a');
  consumer.subscribe(topic, 'b', own);
  await consumer.start();
  await idle();
  expect({ own: own.got, rest: consumer.bodies() }).toEqual({ own: ['b1/0'], rest: ['a0'] });
});

test.concurrent('while running a selector is replaced, and a retry of an old tag keeps its listener', async () => {
  const { topic, consumer, idle } = await newMember('a');
  const [first, second] = [keeper(), keeper()];
  const sent = [];
  consumer.subscribe(topic, 'a', (messages, context) => first(messages, context) ?? void sent.push(...messages));
  await consumer.start();
  await idle();
  consumer.subscribe(topic, 'b', second);
  await consumer.sendMessageBack(sent[0], 1);
  await cluster.publish(topic, tagged('ab'));
  await until(() => first.got.length + second.got.length >= 3);
  expect({ first: first.got, second: second.got }).toEqual({ first: ['a0/0', 'a0/1'], second: ['b1/0'] });
});

// The mock does not pass this request on to a member.
(cluster.kind === 'real' ? test.concurrent : test.skip)(
  'a message that an operator has consumed directly goes to the listener of its tag',
  async () => {
    const { topic, group, consumer, idle } = await newMember('ab');
    const [first, second] = [keeper(), keeper()];
    consumer.subscribe(topic, 'a', first);
    consumer.subscribe(topic, 'b', second);
    await consumer.start();
    await idle();
    const [, { offsetMsgId: msgId }] = await cluster.messages(topic);
    const fields = { consumerGroup: group, clientId: consumer.status().clientId, msgId, brokerName: 'broker-a', topic };
    await cluster.call('broker-a', RequestCode.CONSUME_MESSAGE_DIRECTLY, fields);
    expect({ first: first.got, second: second.got }).toEqual({ first: ['a0/0'], second: ['b1/0', 'b1/0'] });
  },
);

describe('before the start', () => {
  const create = () => new DefaultMQPushConsumer({ consumerGroup: 'g', namesrvAddr: cluster.namesrvAddr });
  const sql = MessageSelector.bySql('amount > 5');

  test.each([
    ['a || b', 'b || c', keeper(), 'Both match the tag "b"'],
    ['a', 'a', keeper(), 'Both match the tag "a"'],
    ['*', 'a', keeper(), 'Both match'],
    ['a', undefined, keeper(), 'Both match'],
    ['a', sql, keeper(), 'SQL92'],
    [sql, 'a', keeper(), 'SQL92'],
    ['a', 'b', undefined, 'a listener of its own'],
  ])('%j and then %j is refused', (first, second, listener, words) => {
    const consumer = create();
    consumer.subscribe('t', first, ignore);
    consumer.subscribe('t', first, ignore);
    expect(() => consumer.subscribe('t', second, listener)).toThrow(words);
    consumer.unsubscribe('t');
    expect(() => consumer.subscribe('t', second, listener)).not.toThrow();
  });

  test('options that are JSON text are refused without being quoted', async () => {
    const consumer = new DefaultMQPushConsumer('{"credentials":{"secretKey":"s3cret"}}');
    await expect(consumer.start()).rejects.toThrow(/but it is a string\. If it is JSON, parse it first\.$/);
  });

  test('a tag without any listener fails the start', async () => {
    const consumer = create();
    consumer.subscribe('t', 'a');
    consumer.subscribe('t', 'b', ignore);
    await expect(consumer.start()).rejects.toThrow('no listener for the tag "a" of the topic "t"');
  });
});
