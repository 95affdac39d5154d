import type { Case, CaseSet, Side } from './case';
import { orderTopic } from './container-cases';

const PLAIN: Side = { label: 'the plain push consumer', node: 'opentelemetry', work: { mode: 'plain' } };

const instrumented = (mode: 'sampled' | 'unsampled', title: string): Case => ({
  name: `opentelemetry-${mode}`,
  title,
  stage: orderTopic,
  data: { count: 300_000 },
  work: { concurrency: 20, extra: { format: 'bytes' } },
  sides: [{ label: 'instrumented', node: 'opentelemetry', work: { mode } }, PLAIN],
});

/** What `instrument` costs a push consumer, with the real SDK. */
export const OPENTELEMETRY_CASES: CaseSet = {
  name: 'opentelemetry',
  title: 'OpenTelemetry, with bodies of about 128 B that carry no trace context',
  cases: [
    instrumented('sampled', 'Metrics, and every span recorded'),
    instrumented('unsampled', 'Metrics, and no span recorded'),
  ],
};
