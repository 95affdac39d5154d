import assert from 'node:assert';
import { context, propagation, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { type AroundConsume, type DefaultMQProducer, DefaultMQPushConsumer } from 'rocketmq-remoting';
import { openShop, until } from './support/shop';

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
const tracer = trace.getTracer('billing');

async function sendTraced(producer: DefaultMQProducer, topic: string, body: string): Promise<void> {
  const properties: Record<string, string> = {};
  propagation.inject(context.active(), properties); // Adds traceparent.
  await producer.send({ topic, body, properties });
}

const aroundConsume: AroundConsume = ([message], next) => {
  const parent = propagation.extract(ROOT_CONTEXT, message.properties);
  const attributes = { 'messaging.system': 'rocketmq', 'messaging.message.id': message.msgId };
  return tracer.startActiveSpan(`process ${message.topic}`, { kind: SpanKind.CONSUMER, attributes }, parent, (span) =>
    next()
      .catch((error: unknown) => span.setStatus({ code: SpanStatusCode.ERROR, message: String(error) }))
      .finally(() => span.end()),
  );
};

async function main(): Promise<void> {
  await using shop = await openShop(0);
  const { consumerGroup, namesrvAddr, topic } = shop;
  await using consumer = new DefaultMQPushConsumer({ consumerGroup, namesrvAddr, aroundConsume });
  consumer.subscribe(topic, '*', () => {
    tracer.startSpan('bill').end();
    throw new Error('The card was declined.');
  });
  await consumer.start();
  await tracer.startActiveSpan('checkout', (span) => sendTraced(shop.producer, topic, '1').finally(() => span.end()));

  await until(() => exporter.getFinishedSpans().length >= 3 && consumer.status().counters.retried >= 1);
  const [checkout, process, bill] = ['checkout', `process ${topic}`, 'bill'].map((name) =>
    exporter.getFinishedSpans().find((span) => span.name === name),
  );
  assert.ok(checkout && process && bill);
  assert.strictEqual(bill.spanContext().traceId, checkout.spanContext().traceId);
  assert.strictEqual(process.parentSpanContext?.spanId, checkout.spanContext().spanId);
  assert.strictEqual(bill.parentSpanContext?.spanId, process.spanContext().spanId);
  assert.strictEqual(process.status.code, SpanStatusCode.ERROR);
}

void main();
