import { SpanKind, SpanStatusCode } from '@opentelemetry/api';
import { DefaultMQProducer, DefaultMQPushConsumer } from '../..';
import { until, useCluster } from '../../../scripts/scenario';
import { instrument } from '.';
import { idOf, newSdk, useGlobals } from './opentelemetry.fixture';

const cluster = useCluster();
useGlobals();

test('one trace runs from the sender through a retry into the listener, and Prometheus has the counts', async () => {
  const { options, tracer, spans, scrape } = newSdk();
  const topic = await cluster.createTopic({ queues: 1 });
  const [{ namesrvAddr }, consumerGroup] = [cluster, cluster.newGroup()];
  await using producer = instrument(new DefaultMQProducer({ producerGroup: consumerGroup, namesrvAddr }), options);
  await using consumer = instrument(new DefaultMQPushConsumer({ consumerGroup, namesrvAddr }), options);
  consumer.subscribe(topic, '*', async ([message]) => {
    await Promise.resolve();
    if (message.reconsumeTimes === 0) throw new TypeError(`Cannot bill ${message.body}`);
    tracer.startSpan('bill').end();
  });
  await Promise.all([producer.start(), consumer.start()]);
  const { msgId } = await tracer.startActiveSpan('checkout', (span) =>
    producer.send({ topic, body: 'card-4111', tags: 'paid', keys: 7 }).finally(() => span.end()),
  );
  await until(() => spans(`process ${topic}`).length === 2, 'the retry');

  const [[checkout], [send], [failed, retried], [bill]] = ['checkout', `send ${topic}`, `process ${topic}`, 'bill'].map(
    spans,
  );
  expect([send, failed, retried, bill].map((span) => span.parentSpanContext.spanId)).toEqual(
    [checkout, send, send, retried].map(idOf),
  );
  const shared = {
    'messaging.system': 'rocketmq',
    'messaging.destination.name': topic,
    'messaging.destination.partition.id': 'broker-a#0',
    'messaging.message.id': msgId,
    'messaging.rocketmq.message.tag': 'paid',
    'messaging.rocketmq.message.keys': ['7'],
  };
  expect(send).toMatchObject({
    kind: SpanKind.PRODUCER,
    attributes: { ...shared, 'messaging.operation.type': 'send' },
  });
  expect(failed).toMatchObject({
    kind: SpanKind.CONSUMER,
    status: { code: SpanStatusCode.ERROR },
    attributes: { ...shared, 'messaging.consumer.group.name': consumerGroup, 'error.type': 'TypeError' },
  });
  expect(JSON.stringify([failed.status, failed.events, failed.attributes])).not.toContain('card-4111');
  expect(retried.status.code).toBe(SpanStatusCode.UNSET);

  const ofTopic = `messaging_destination_name="${topic}"`;
  expect(await scrape('messaging_client_sent_messages_total', ofTopic)).toEqual([1]);
  expect(await scrape('messaging_client_operation_duration_count', ofTopic)).toEqual([1]);
  expect(await scrape('messaging_client_consumed_messages_total', ofTopic)).toEqual([1, 1]);
  expect(await scrape('messaging_process_duration_bucket', 'error_type="TypeError"', 'le="7.5"')).toEqual([1]);
  expect(await scrape('rocketmq_consumer_retried_messages_total', consumerGroup)).toEqual([1]);
});
