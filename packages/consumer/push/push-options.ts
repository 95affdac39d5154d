import { type TraceOptions, traceRules } from '../../producer/trace/trace-options';
import {
  boolean,
  callback,
  duration,
  integer,
  optional,
  type Resolved,
  type Rules,
  withDefault,
} from '../../remoting/options';
import { consumerAdvice, type ConsumerOptions, consumerRules } from '../consumer-options';
import type { AroundConsume } from './listener';

/** The options of `DefaultMQPushConsumer`. */
export interface PushConsumerOptions extends ConsumerOptions, TraceOptions {
  /** One listener call at a time per queue, in order, under the broker's lock. A failure is retried in place. */
  readonly consumeOrderly?: boolean | undefined;
  /** How many listener calls may run at once. */
  readonly consumeConcurrency?: number | undefined;
  /** The most messages in one listener call. */
  readonly consumeMessageBatchMaxSize?: number | undefined;
  /** The most messages to ask for in one pull. Brokers send at most 32 unless they are set otherwise. */
  readonly pullBatchSize?: number | undefined;
  /** Retries before a message is dead-lettered. -1 means 16, or no limit in orderly mode. */
  readonly maxReconsumeTimes?: number | undefined;
  /** How long a listener may run. Then its signal fires and its messages are retried. */
  readonly consumeTimeoutMs?: number | undefined;
  /** How many messages of a queue may finish behind an unfinished one, or wait after failing. A crash repeats them. */
  readonly consumeConcurrentlyMaxSpan?: number | undefined;
  /** The pause before a retry in place, in orderly and broadcast mode. */
  readonly suspendCurrentQueueTimeMs?: number | undefined;
  /** Wraps each listener call, for tracing or a request context. */
  readonly aroundConsume?: AroundConsume | undefined;
}

export const pushRules = {
  ...consumerRules,
  ...traceRules,
  consumeOrderly: withDefault(boolean, false),
  consumeConcurrency: withDefault(integer(1, 1_000_000), 20),
  consumeMessageBatchMaxSize: withDefault(integer(1, 65_535), 1),
  pullBatchSize: withDefault(integer(1, 1024), 32),
  maxReconsumeTimes: withDefault(integer(-1, 2 ** 31 - 1), -1),
  consumeTimeoutMs: withDefault(duration(1), 900_000),
  consumeConcurrentlyMaxSpan: withDefault(integer(1, 1_000_000), 2000),
  suspendCurrentQueueTimeMs: withDefault(duration(1), 1000),
  aroundConsume: optional(callback<AroundConsume>()),
} satisfies Rules<PushConsumerOptions>;

export type PushConfig = Resolved<typeof pushRules>;

export const pushAdvice = {
  ...consumerAdvice,
  consumeThreadMin: 'Write consumeConcurrency.',
  consumeThreadMax: 'Write consumeConcurrency.',
  consumeTimeout: 'Write consumeTimeoutMs, in milliseconds where Java has minutes.',
  suspendCurrentQueueTimeMillis: 'Write suspendCurrentQueueTimeMs.',
  enableMsgTrace: 'Write enableTrace.',
};
