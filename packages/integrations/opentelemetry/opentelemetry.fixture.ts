import { context, propagation, trace } from '@opentelemetry/api';
import { PrometheusExporter, PrometheusSerializer } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';

/** Registers the SDK's context manager and W3C propagators for a test file. */
export function useGlobals(): void {
  beforeAll(() => new NodeTracerProvider().register());
  afterAll(() => [context, propagation, trace].forEach((api) => api.disable()));
}

/** The real SDK, with providers of its own for one test. */
export function newSdk() {
  const exporter = new InMemorySpanExporter();
  const prometheus = new PrometheusExporter({ preventServerStart: true });
  const tracerProvider = new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  return {
    options: { tracerProvider, meterProvider: new MeterProvider({ readers: [prometheus] }) },
    tracer: tracerProvider.getTracer('test'),
    spans: (name: string) => exporter.getFinishedSpans().filter((span) => span.name === name),
    /** The values of a metric in Prometheus's text, for the lines that have all the labels. */
    async scrape(metric: string, ...labels: string[]): Promise<number[]> {
      const { resourceMetrics, errors } = await prometheus.collect();
      expect(errors).toEqual([]);
      return new PrometheusSerializer()
        .serialize(resourceMetrics)
        .split('\n')
        .filter((line) => line.startsWith(`${metric}{`) && labels.every((label) => line.includes(label)))
        .map((line) => Number(line.split(' ').at(-1)));
    },
  };
}

export const idOf = (span): string => span.spanContext().spanId;
export const linkedIds = (span): string[] => span.links.map((link) => link.context.spanId);
