import {
  type Attributes,
  type Counter,
  type Histogram,
  type Meter,
  type MeterProvider,
  metrics,
  type Span,
  SpanStatusCode,
  trace,
  type Tracer,
  type TracerProvider,
} from '@opentelemetry/api';
import { messageOf, RocketMQError } from '../../support/errors';
import { boolean, implementing, optional, readOptions, withDefault } from '../../support/options';

/** The options of `instrument`. */
export interface InstrumentOptions {
  /** Default: the global one. */
  readonly tracerProvider?: TracerProvider | undefined;
  /** Default: the global one, which must be registered before `instrument` is called. */
  readonly meterProvider?: MeterProvider | undefined;
  /** Puts the message and stack of what a listener throws on its span. They may quote a body. Default false. */
  readonly recordExceptions?: boolean | undefined;
}

const rules = {
  tracerProvider: optional(implementing<TracerProvider>('getTracer')),
  meterProvider: optional(implementing<MeterProvider>('getMeter')),
  recordExceptions: withDefault(boolean, false),
};

const SCOPE = 'rocketmq-remoting';
/** The conventions' buckets. The SDK's own are made for milliseconds. */
const SECONDS = {
  unit: 's',
  advice: { explicitBucketBoundaries: [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10] },
};

/** Why an operation failed. */
export interface Failure {
  /** The value of `error.type`. */
  readonly type: string;
  readonly error?: unknown;
}

/** A failure whose type is our error code, or else the name of the error's class. */
export function failureOf(error: unknown): Failure {
  if (error instanceof RocketMQError) return { type: error.code, error };
  const name = typeof error === 'object' && error !== null && 'stack' in error ? error.constructor?.name : undefined;
  return { type: name || '_OTHER', error };
}

/** The tracer, and the instruments that OpenTelemetry's messaging conventions name. */
export class Telemetry {
  readonly tracer: Tracer;
  readonly meter: Meter;
  readonly sent: Counter;
  readonly consumed: Counter;
  readonly operationDuration: Histogram;
  readonly processDuration: Histogram;
  readonly recordExceptions: boolean;

  constructor(options: InstrumentOptions) {
    const {
      tracerProvider = trace,
      meterProvider = metrics,
      recordExceptions,
    } = readOptions('instrument', options, rules);
    this.recordExceptions = recordExceptions;
    this.tracer = tracerProvider.getTracer(SCOPE);
    const meter = (this.meter = meterProvider.getMeter(SCOPE));
    const counter = (name: string, description: string): Counter =>
      meter.createCounter(name, { description, unit: '{message}' });
    const histogram = (name: string, description: string): Histogram =>
      meter.createHistogram(name, { description, ...SECONDS });
    this.sent = counter('messaging.client.sent.messages', 'Messages that the producer tried to send.');
    this.consumed = counter('messaging.client.consumed.messages', 'Messages delivered to the application.');
    this.operationDuration = histogram('messaging.client.operation.duration', 'How long a send or a receive took.');
    this.processDuration = histogram('messaging.process.duration', 'How long a listener call took.');
  }
}

/** Ends a span, and gives the attributes for the operation's metrics. */
export function endSpan(
  span: Span,
  attributes: Attributes,
  failure: Failure | undefined,
  showsText: boolean,
): Attributes {
  if (!failure) {
    span.end();
    return attributes;
  }
  const { type, error } = failure;
  span.setAttribute('error.type', type);
  if (showsText && error !== undefined) {
    span.recordException(
      typeof error === 'object' && error !== null && 'stack' in error ? (error as Error) : messageOf(error),
    );
    span.setStatus({ code: SpanStatusCode.ERROR, message: messageOf(error) });
  } else span.setStatus({ code: SpanStatusCode.ERROR });
  span.end();
  return { ...attributes, 'error.type': type };
}
