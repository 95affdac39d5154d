import { type TraceOptions, traceRules } from '../../trace/trace-options';
import { InvalidArgumentError } from '../../support/errors';
import {
  boolean,
  callback,
  duration,
  integer,
  optional,
  type Resolved,
  type Rules,
  withDefault,
} from '../../support/options';
import { checkStartPoint, consumerAdvice, type ConsumerOptions, consumerRules } from '../consumer-options';
import { checkPopOptions, mayPop, type PopOptions, popRules } from '../pop/pop-options';
import type { OrderingKey } from '../pull/keyed-queue';
import type { AroundConsume } from './listener';

/** The options of `DefaultMQPushConsumer`. */
export interface PushConsumerOptions extends ConsumerOptions, PopOptions, TraceOptions {
  /** One listener call at a time per queue, in order, under the broker's lock. A failure is retried in place. */
  readonly consumeOrderly?: boolean | undefined;
  /** In orderly mode, gives each message's key. Messages of one key run in order, and different keys side by side. */
  readonly orderingKey?: OrderingKey | undefined;
  /**
   * In orderly mode, how long after a crash a peer may take the queue. Every member must set the same. A member that
   * is cut off has a quarter of this time to end its running call. Default: the broker's lock expiry, 60 s.
   */
  readonly orderlyLeaseMs?: number | undefined;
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
  /** Puts the messages of listeners' errors in the log and on dead letters. They often quote a body or a secret. */
  readonly logErrorMessages?: boolean | undefined;
  /** How many messages of a queue may finish behind an unfinished one, or wait after failing. A crash repeats them. */
  readonly consumeConcurrentlyMaxSpan?: number | undefined;
  /** The pause before a retry in place, in orderly and broadcast mode. */
  readonly suspendCurrentQueueTimeMs?: number | undefined;
  /** Wraps each listener call, for tracing or a request context. */
  readonly aroundConsume?: AroundConsume | undefined;
}

export const pushRules = {
  ...consumerRules,
  ...popRules,
  ...traceRules,
  consumeOrderly: withDefault(boolean, false),
  orderingKey: optional(callback<OrderingKey>()),
  orderlyLeaseMs: optional(integer(2000, 60_000)),
  consumeConcurrency: withDefault(integer(1, 1_000_000), 20),
  consumeMessageBatchMaxSize: withDefault(integer(1, 65_535), 1),
  pullBatchSize: withDefault(integer(1, 1024), 32),
  maxReconsumeTimes: withDefault(integer(-1, 2 ** 31 - 1), -1),
  consumeTimeoutMs: withDefault(duration(1), 900_000),
  logErrorMessages: withDefault(boolean, false),
  consumeConcurrentlyMaxSpan: withDefault(integer(1, 1_000_000), 2000),
  suspendCurrentQueueTimeMs: withDefault(duration(1), 1000),
  aroundConsume: optional(callback<AroundConsume>()),
} satisfies Rules<PushConsumerOptions>;

export type PushConfig = Resolved<typeof pushRules>;

/** Refuses options that are valid alone but would be silently ignored together. */
export function checkPushOptions(options: Omit<PushConsumerOptions, 'logger'>, config: PushConfig): void {
  checkStartPoint(options, config);
  if (config.orderingKey) checkOrderByKey(config);
  checkPopOptions(options, config);
  if (config.orderlyLeaseMs === undefined || (config.consumeOrderly && config.messageModel === 'CLUSTERING')) return;
  throw new InvalidArgumentError('orderlyLeaseMs has no effect without consumeOrderly: true, or in broadcast mode.');
}

function checkOrderByKey(config: PushConfig): void {
  if (!config.consumeOrderly) throw new InvalidArgumentError('orderingKey needs consumeOrderly: true.');
  if (mayPop(config)) {
    throw new InvalidArgumentError(
      `orderingKey needs pull mode, where one member holds each queue. Leave out consumeMode: 'POP' and clientRebalance: false.`,
    );
  }
  if (config.messageModel === 'BROADCASTING') {
    throw new InvalidArgumentError(
      'orderingKey does not work in broadcast mode, where a restart would repeat finished messages. Leave it out, or give each process a group of its own.',
    );
  }
}

export const pushAdvice = {
  ...consumerAdvice,
  consumeThreadMin: 'Write consumeConcurrency.',
  consumeThreadMax: 'Write consumeConcurrency.',
  consumeTimeout: 'Write consumeTimeoutMs, in milliseconds where Java has minutes.',
  suspendCurrentQueueTimeMillis: 'Write suspendCurrentQueueTimeMs.',
  popInvisibleTime: 'Write invisibleTimeMs.',
  popBatchNums: 'A pop asks for what the workers can start; leave it out.',
  enableMsgTrace: 'Write enableTrace.',
};
