import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { AlwaysOffSampler, AlwaysOnSampler, NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { instrument } from 'rocketmq-remoting/opentelemetry';
import { connection } from './connection';
import { Meter, serve } from './meter';

// Spans are counted and not exported, since the cost of that depends on the exporter.

let spans = 0;
let tracerProvider: NodeTracerProvider | undefined;

/** A process serves one mode, for all its rounds. */
function startTracing(isSampled: boolean): NodeTracerProvider {
  const done = (): Promise<void> => Promise.resolve();
  const provider = new NodeTracerProvider({
    sampler: isSampled ? new AlwaysOnSampler() : new AlwaysOffSampler(),
    spanProcessors: [{ onStart: () => undefined, onEnd: () => spans++, forceFlush: done, shutdown: done }],
  });
  provider.register();
  return provider;
}

serve(async (job) => {
  const meter = new Meter(job.count);
  const consumer = new DefaultMQPushConsumer({
    ...connection(job),
    consumerGroup: job.group,
    consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET',
    consumeConcurrency: job.concurrency,
  });
  spans = 0;
  if (job.mode !== 'plain') {
    tracerProvider ??= startTracing(job.mode === 'sampled');
    const meterProvider = new MeterProvider({ readers: [new PrometheusExporter({ preventServerStart: true })] });
    instrument(consumer, { tracerProvider, meterProvider });
  }
  for (const topic of job.topics) consumer.subscribe(topic, '*');
  // eslint-disable-next-line @typescript-eslint/require-await -- async, as applications write it
  consumer.registerMessageListener(async (messages) => {
    for (const { body } of messages) meter.add(body.length);
  });
  await consumer.start();
  await meter.done;
  await consumer.shutdown();
  if (spans !== (job.mode === 'sampled' ? job.count : 0)) throw new Error(`${spans} spans were recorded.`);
  return meter.result();
});
