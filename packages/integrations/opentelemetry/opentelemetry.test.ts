import { once } from 'node:events';
import { context, propagation, SpanKind, trace } from '@opentelemetry/api';
import pino from 'pino';
import { DefaultLitePullConsumer, DefaultMQProducer, DefaultMQPushConsumer, SimpleConsumer } from '../..';
import { until } from '../../../scripts/scenario';
import { MockCluster } from '../../../test-broker';
import { RejectAndDontRequeueError, rocketMQSource, SimpleMessageListenerContainer } from '../../container';
import { contextOf, instrument } from '.';
import { idOf, linkedIds, newSdk, useGlobals } from './opentelemetry.fixture';

useGlobals();
const logger = pino({ level: 'silent' });
const order = { topic: 'orders', body: '1' };
let cluster: MockCluster;
let sdk: ReturnType<typeof newSdk>;
let producer: DefaultMQProducer;
let billing;

async function startProducer(options = {}) {
  const started = instrument(
    new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr: cluster.namesrvAddr, logger, ...options }),
    sdk.options,
  );
  await started.start();
  return started;
}

async function startPush(listener, options = {}, instrumentOptions = {}) {
  const consumer = instrument(new DefaultMQPushConsumer({ ...billing, logger, ...options }), {
    ...sdk.options,
    ...instrumentOptions,
  });
  consumer.subscribe('orders', '*', listener);
  await consumer.start();
  return consumer;
}

const finished = (name) => until(() => sdk.spans(name)[0], `the span ${name}`);

beforeEach(async () => {
  cluster = await MockCluster.start({ topics: { orders: 1, refunds: 1 }, autoCreateTopicEnable: false });
  billing = { consumerGroup: 'billing', namesrvAddr: cluster.namesrvAddr };
  sdk = newSdk();
  producer = await startProducer();
});
afterEach(async () => {
  await producer.shutdown();
  await cluster.stop();
});

test('a batch is one span, with no parent and a link to the send of each message', async () => {
  await producer.send(order);
  await producer.send([order, order]);
  await using _ = await sdk.tracer.startActiveSpan('boot', () =>
    startPush((messages) => messages.splice(0), { consumeMessageBatchMaxSize: 10 }),
  );
  const span = await finished('process orders');
  const [single, batch] = sdk.spans('send orders');
  expect(linkedIds(span)).toEqual([single, batch, batch].map(idOf));
  expect(span.parentSpanContext).toBeUndefined();
  expect([batch, span].map(({ attributes }) => attributes['messaging.batch.message_count'])).toEqual([2, 3]);
  expect(await sdk.scrape('messaging_client_sent_messages_total')).toEqual([3]);
  expect(await sdk.scrape('messaging_client_consumed_messages_total')).toEqual([3]);
});

test("the user's own wrappers still run, and the listener's sees the span and the baggage", async () => {
  const aroundSend = (messages, next) =>
    next(messages.map((it) => ({ ...it, properties: { ...it.properties, mine: 'yes' } })));
  await using wrapped = await startProducer({ aroundSend });
  const baggage = propagation.setBaggage(context.active(), propagation.createBaggage({ tenant: { value: 'north' } }));
  await context.with(baggage, () => wrapped.send(Object.freeze({ ...order, properties: Object.freeze({ a: 1 }) })));
  let seen;
  const aroundConsume = ([{ userProperties }], next) => {
    seen = {
      ...userProperties,
      span: idOf(trace.getActiveSpan()),
      tenant: propagation.getActiveBaggage().getEntry('tenant').value,
    };
    return next();
  };
  await using _ = await startPush(() => {}, { aroundConsume });
  const span = await finished('process orders');
  expect(seen).toMatchObject({ a: '1', mine: 'yes', tenant: 'north', span: idOf(span) });
  expect(span.parentSpanContext.spanId).toBe(idOf(sdk.spans('send orders')[0]));
});

test('a message that has a context keeps it, and one made by a class keeps its fields', async () => {
  class Paid {
    topic = 'orders';
    get body() {
      return 'from a getter';
    }
  }
  await producer.send(new Paid());
  const [original] = cluster.messages('orders');
  await producer.send(original.copyTo('refunds'));
  const [copy] = cluster.messages('refunds');
  expect([String(copy.body), copy.userProperties]).toEqual(['from a getter', original.userProperties]);
  const [forward] = sdk.spans('send refunds');
  expect({ kind: forward.kind, links: linkedIds(forward) }).toEqual({
    kind: SpanKind.CLIENT,
    links: sdk.spans('send orders').map(idOf),
  });
});

test('a failed send rejects as it does without a span, and is counted by its code', async () => {
  await expect(producer.send({ ...order, topic: 'missing' })).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  expect(await sdk.scrape('messaging_client_sent_messages_total', 'error_type="TOPIC_NOT_FOUND"')).toEqual([1]);
  await producer.send(order);
  const [received] = cluster.messages('orders');
  for (const wrong of [
    null,
    received,
    { ...received },
    { ...order, properties: new Map() },
    { ...order, keys: [Object.create(null)] },
  ])
    await expect(producer.send(wrong)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
});

test.each([
  ['RECONSUME_LATER', () => 'RECONSUME_LATER'],
  ['CONSUME_TIMEOUT', (_, { signal }) => once(signal, 'abort')],
  ['_OTHER', () => Promise.reject('text')],
])('a call that fails with %s says so, and is still a failure', async (type, listener) => {
  await producer.send(order);
  await using _ = await startPush(listener, { consumeTimeoutMs: 200, maxReconsumeTimes: 0 });
  expect((await finished('process orders')).attributes['error.type']).toBe(type);
  await cluster.waitForIdle('billing', { timeoutMs: 30_000 });
  expect(await sdk.scrape('rocketmq_consumer_dead_lettered_messages_total')).toEqual([1]);
});

test("recordExceptions puts a listener's error on its span", async () => {
  await producer.send(order);
  await using _ = await startPush(() => Promise.reject(new Error('Declined.')), {}, { recordExceptions: true });
  expect((await finished('process orders')).events).toMatchObject([
    { attributes: { 'exception.message': 'Declined.' } },
  ]);
});

test('a poll links to its messages, an empty one is not recorded, and a lag ends with its consumer', async () => {
  for (const topic of ['orders', 'orders', 'refunds']) await producer.send({ ...order, topic });
  const consumer = instrument(new DefaultLitePullConsumer({ ...billing, autoCommit: false }), sdk.options);
  for (const topic of ['orders', 'refunds']) consumer.subscribe(topic);
  await consumer.start();
  const before = Date.now();
  const messages = await consumer.poll({ minMessages: 3, timeoutMs: 30_000 });
  await consumer.poll(0);
  const [poll, ...others] = sdk.spans('poll');
  expect(others).toEqual([]);
  expect(Math.abs(poll.startTime[0] - before / 1000)).toBeLessThan(60);
  expect(linkedIds(poll)).toEqual(messages.map((message) => trace.getSpanContext(contextOf(message)).spanId));
  expect(await sdk.scrape('messaging_client_consumed_messages_total', '"orders"')).toEqual([2]);
  expect(await sdk.scrape('rocketmq_consumer_lag', '"orders"', '"broker-a#0"')).toEqual([2]);
  await consumer[Symbol.asyncDispose]();
  expect(await sdk.scrape('rocketmq_consumer_lag')).toEqual([0, 0]);
});

test('each step of for await is a poll', async () => {
  await producer.send([order, order]);
  await using consumer = instrument(new DefaultLitePullConsumer({ ...billing, autoCommit: false }), sdk.options);
  consumer.subscribe('orders');
  await consumer.start();
  for await (const { queueOffset } of consumer) if (queueOffset === 1) break;
  expect(sdk.spans('poll orders')).toHaveLength(2);
});

test("a SimpleConsumer's receive links to its messages, which can still be acknowledged", async () => {
  await using consumer = instrument(new SimpleConsumer(billing), sdk.options);
  consumer.subscribe('orders');
  await consumer.start();
  await producer.send(order);
  const [message] = await consumer.receive({ timeoutMs: 30_000 });
  await consumer.ack(message);
  expect(sdk.spans('receive orders').map(linkedIds)).toEqual([sdk.spans('send orders').map(idOf)]);
});

test('a container is traced, and its counters go on across a restart', async () => {
  const aroundConsume = jest.fn((_, next) => next());
  const listener = () => Promise.reject(new RejectAndDontRequeueError());
  const source = rocketMQSource({ ...billing, topics: 'orders' });
  await using container = instrument(
    new SimpleMessageListenerContainer({ source, listener, aroundConsume, logger }),
    sdk.options,
  );
  for (const round of [1, 2]) {
    await container.start();
    await producer.send(order);
    await cluster.waitForIdle('billing', { timeoutMs: 30_000 });
    expect(await sdk.scrape('rocketmq_consumer_lag', '"orders"', '"billing"')).toEqual([0]);
    await container.stop();
    expect(await sdk.scrape('rocketmq_consumer_dead_lettered_messages_total')).toEqual([round]);
  }
  const spans = sdk.spans('process orders');
  expect(spans.map((span) => span.parentSpanContext.spanId)).toEqual(sdk.spans('send orders').map(idOf));
  expect(spans[0].attributes).toMatchObject({
    'messaging.system': 'rocketmq',
    'error.type': 'REJECT_AND_DONT_REQUEUE',
  });
  expect(aroundConsume).toHaveBeenCalledTimes(2);
});

test('a second call adds nothing, and a late or wrong one is refused', async () => {
  await instrument(producer, sdk.options).send(order);
  expect(sdk.spans('send orders')).toHaveLength(1);
  await using plain = new DefaultMQProducer({ producerGroup: 'plain', namesrvAddr: cluster.namesrvAddr });
  expect(() => instrument(plain, { tracer: sdk.tracer })).toThrow(/no option "tracer"/);
  await plain.start();
  expect(() => instrument(plain)).toThrow('Call instrument() before start().');
  expect(() => instrument(DefaultMQProducer)).toThrow(/must be a producer, a consumer or a container/);
});
