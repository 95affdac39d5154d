import { InvalidArgumentError } from '../support/errors';
import { type Logger, loggerRule } from '../support/logger';
import {
  boolean,
  callback,
  duration,
  integer,
  oneOf,
  optional,
  readOptions,
  refuse,
  type Resolved,
  type Rule,
  type Rules,
  withDefault,
} from '../support/options';
import { bytesConverter, jsonConverter, type MessageConverter, protobufConverter, textConverter } from './converters';
import type { Delivery } from './delivery';
import type { ListenerExecutionFailedError } from './errors';
import type { MessageSource } from './source';

/** Who acknowledges a message. */
export const AcknowledgeMode = {
  /** The container, once the listener has returned and its promise has resolved. */
  AUTO: 'AUTO',
  /** The listener, with `delivery.ack()` or `delivery.nack()`, during the call or after it. */
  MANUAL: 'MANUAL',
  /** The container, before it calls the listener. A failure or a crash then loses the message. */
  NONE: 'NONE',
} as const;
/** One of the values of `AcknowledgeMode`. */
export type AcknowledgeMode = keyof typeof AcknowledgeMode;

/** How a failed call is tried again in place. Its worker does nothing else meanwhile. */
export interface RetryOptions {
  /** Calls in all, the first included. Default 3. */
  readonly maxAttempts?: number;
  /** The wait before the second call. Default 1,000. */
  readonly backoffMs?: number;
  /** What each wait is multiplied by to give the next. Default 1. */
  readonly multiplier?: number;
  /** Where the wait stops growing. Default 10,000, or `backoffMs` if that is more. */
  readonly maxBackoffMs?: number;
}

/** The options of `SimpleMessageListenerContainer`. `T` is the payload and `M` the broker's own message type. */
export interface ContainerOptions<T = Buffer, M = unknown> {
  /** Where messages come from: `rocketMQSource(…)` or `amqpSource(…)`. */
  readonly source: MessageSource<M>;
  /** Makes the payload from the body. Default: the bytes as they are. */
  readonly converter?: MessageConverter<T, NoInfer<M>>;
  /** Called with each message, and awaited. */
  readonly listener?: (delivery: Delivery<T, NoInfer<M>>) => unknown;
  /** Takes the place of `listener`, and is called with up to `batchSize` messages. */
  readonly batchListener?: (deliveries: Delivery<T, NoInfer<M>>[]) => unknown;
  /** The most messages in a call of `batchListener`, which needs it. */
  readonly batchSize?: number;
  /** How long a free worker waits for a batch to fill before it takes what there is. Default 1,000. */
  readonly receiveTimeoutMs?: number;
  /** Default AUTO. */
  readonly acknowledgeMode?: AcknowledgeMode;
  /** Workers, each making one listener call at a time. Default 1. */
  readonly concurrentConsumers?: number;
  /** The most unacknowledged deliveries for each worker. Default 250, and never less than `batchSize`. */
  readonly prefetchCount?: number;
  /** Whether a failed message is delivered again, rather than made a dead letter. Default true. */
  readonly defaultRequeueRejected?: boolean;
  /** Tries a failed call again in place before it counts as failed. Default: no such tries. */
  readonly retry?: RetryOptions;
  /** Awaited for each failure, before the message is settled. It may settle it or throw to decide. Default: a warning. */
  readonly errorHandler?: (error: ListenerExecutionFailedError<NoInfer<T>, NoInfer<M>>) => unknown;
  /** Wraps each listener call, for tracing or a request context. It must call `next` once. */
  readonly aroundConsume?: (deliveries: Delivery<NoInfer<T>, NoInfer<M>>[], next: () => Promise<unknown>) => unknown;
  /** Whether it is fatal that none of the source's queues or topics exists. Default true. */
  readonly missingQueuesFatal?: boolean;
  /** The longest wait between tries to reach the broker. Default 5,000. */
  readonly recoveryIntervalMs?: number;
  /** How long `stop()`, or leaving a RocketMQ queue, waits for deliveries to be settled. Default 5,000. */
  readonly shutdownTimeoutMs?: number;
  /** Any pino-compatible logger. Default: pino at `warn` on standard error. */
  readonly logger?: Logger;
}

const retryRules = {
  maxAttempts: withDefault(integer(1), 3),
  backoffMs: withDefault(duration(), 1000),
  multiplier: withDefault<number>(
    (value, name) =>
      typeof value === 'number' && value >= 1 && value < Infinity ? value : refuse(name, '1 or more', value),
    1,
  ),
  maxBackoffMs: optional(duration()),
} satisfies Rules<RetryOptions>;

const retry: Rule<Required<RetryOptions>> = (value = { maxAttempts: 1 }, name) => {
  const given = readOptions(name, value, retryRules, {
    initialInterval: 'Write backoffMs.',
    maxInterval: 'Write maxBackoffMs.',
  });
  return { ...given, maxBackoffMs: given.maxBackoffMs ?? Math.max(10_000, given.backoffMs) };
};

/** A factory passed without its parentheses would make every message a dead letter. */
const converter: Rule<MessageConverter<unknown>> = (value, name) => {
  const factory = [bytesConverter, textConverter, jsonConverter, protobufConverter].find((known) => known === value);
  if (factory) throw new InvalidArgumentError(`${name} is a factory that was not called. Write ${factory.name}().`);
  return callback<MessageConverter<unknown>>()(value, name);
};

/** The rule for `concurrentConsumers`. */
export const workerCount = integer(1, 10_000);

/** AMQP carries a prefetch count in 16 bits. */
const messageCount = integer(1, 65_535);

const rules = {
  source: (value, name) =>
    typeof (value as Partial<MessageSource> | undefined)?.open === 'function'
      ? value
      : refuse(name, 'what rocketMQSource(…) or amqpSource(…) returns', undefined),
  converter: withDefault(converter, bytesConverter()),
  listener: optional(callback()),
  batchListener: optional(callback()),
  batchSize: withDefault(messageCount, 1),
  receiveTimeoutMs: withDefault(duration(), 1000),
  acknowledgeMode: withDefault(oneOf(Object.values(AcknowledgeMode)), 'AUTO'),
  concurrentConsumers: withDefault(workerCount, 1),
  prefetchCount: withDefault(messageCount, 250),
  defaultRequeueRejected: withDefault(boolean, true),
  retry,
  errorHandler: optional(callback()),
  aroundConsume: optional(callback()),
  missingQueuesFatal: withDefault(boolean, true),
  recoveryIntervalMs: withDefault(duration(10), 5000),
  shutdownTimeoutMs: withDefault(duration(), 5000),
  logger: loggerRule,
} satisfies Rules<ContainerOptions>;

/** For the names of Spring's attributes. */
const advice = {
  concurrency: 'Write concurrentConsumers.',
  maxConcurrentConsumers: 'An idle worker costs nothing: set concurrentConsumers to the most you want.',
  prefetch: 'Write prefetchCount.',
  messageListener: 'Write listener.',
  messageConverter: 'Write converter.',
  consumerBatchEnabled: 'Give batchListener and batchSize.',
  batchReceiveTimeout: 'Write receiveTimeoutMs.',
  adviceChain: 'For retries, write retry. Otherwise write aroundConsume.',
  autoStartup: 'Call start() when you want it to run.',
  connectionFactory: 'Give source: amqpSource({ url, queues }).',
  queues: 'Give it to amqpSource.',
  queueNames: 'Give queues to amqpSource.',
  consumerTagStrategy: 'Give it to amqpSource.',
  topics: 'Give it to rocketMQSource.',
};

type Typed = 'source' | 'converter' | 'listener' | 'batchListener' | 'errorHandler' | 'aroundConsume';

/** A container's options, checked and with defaults filled in. */
export type ContainerConfig<T, M> = Omit<Resolved<typeof rules>, Typed> &
  Pick<ContainerOptions<T, M>, Typed> & { readonly converter: MessageConverter<T, M> };

/** Checks a container's options. */
export function readContainerOptions<T, M>(options: ContainerOptions<T, M>): ContainerConfig<T, M> {
  const config = readOptions('SimpleMessageListenerContainer', options, rules, advice);
  if (config.listener && config.batchListener) {
    throw new InvalidArgumentError('Give listener or batchListener, not both.');
  }
  if (config.batchListener && options.batchSize === undefined) {
    throw new InvalidArgumentError('batchListener needs batchSize, the most messages in one call.');
  }
  if (config.listener && config.batchSize > 1) {
    throw new InvalidArgumentError('batchSize needs batchListener in place of listener.');
  }
  return { ...config, prefetchCount: Math.max(config.prefetchCount, config.batchSize) } as ContainerConfig<T, M>;
}
