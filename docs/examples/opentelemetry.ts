import assert from 'node:assert/strict';
import { metrics, trace } from '@opentelemetry/api';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { DefaultLitePullConsumer, DefaultMQProducer, DefaultMQPushConsumer } from 'rocketmq-remoting';
import { contextOf, instrument } from 'rocketmq-remoting/opentelemetry';
import { openShop, until } from './support/shop';

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
const prometheus = new PrometheusExporter({ preventServerStart: true });
metrics.setGlobalMeterProvider(new MeterProvider({ readers: [prometheus] }));
const tracer = trace.getTracer('billing');

async function main(): Promise<void> {
  await using shop = await openShop(0);
  const { consumerGroup, namesrvAddr, topic } = shop;

  const producer = instrument(new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr }));
  const consumer = instrument(new DefaultMQPushConsumer({ consumerGroup, namesrvAddr }));

  consumer.subscribe(topic, '*', () => tracer.startSpan('bill').end());
  await using puller = instrument(new DefaultLitePullConsumer({ consumerGroup: `${consumerGroup}-2`, namesrvAddr }));
  puller.subscribe(topic);
  await Promise.all([producer.start(), consumer.start(), puller.start()]);
  await tracer.startActiveSpan('checkout', (span) => producer.send({ topic, body: '1' }).finally(() => span.end()));

  for (const message of await puller.poll(30_000)) {
    const span = tracer.startSpan('archive', {}, contextOf(message));
    span.end();
  }
  await puller.commit();

  await until(() => consumer.status().counters.consumed === 1);
  await Promise.all([producer.shutdown(), consumer.shutdown()]);
  const names = ['checkout', `send ${topic}`, `process ${topic}`, 'bill', 'archive'];
  const spans = exporter.getFinishedSpans().filter(({ name }) => names.includes(name));
  assert.equal(spans.length, names.length);
  assert.equal(new Set(spans.map((span) => span.spanContext().traceId)).size, 1);
  const scraped = new PrometheusSerializer().serialize((await prometheus.collect()).resourceMetrics);
  assert.match(scraped, /^messaging_client_sent_messages_total\{.*\} 1$/m);
}

void main();
