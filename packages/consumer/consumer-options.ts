import { clientAdvice, type ClientOptions, clientRules } from '../client/client-options';
import { groupRule } from '../protocol/names';
import { InvalidArgumentError } from '../support/errors';
import {
  boolean,
  duration,
  implementing,
  integer,
  oneOf,
  optional,
  type Resolved,
  type Rule,
  type Rules,
  withDefault,
} from '../support/options';
import { wallClock } from '../support/time';
import { timestampRule } from '../protocol/timestamp';
import type { OffsetStore } from './offsets/offset-store';
import { AllocateMessageQueueAveragely, type AllocateMessageQueueStrategy } from './group/strategies';

/** Whether the members of a group share the messages, or each gets all of them. */
export const MessageModel = { CLUSTERING: 'CLUSTERING', BROADCASTING: 'BROADCASTING' } as const;
export type MessageModel = keyof typeof MessageModel;

/** Where a group starts on a topic that it has never consumed. */
export const ConsumeFromWhere = {
  /** At the end, except that a young topic's backlog is delivered, as with the Java client. */
  CONSUME_FROM_LAST_OFFSET: 'CONSUME_FROM_LAST_OFFSET',
  /** At the oldest message still stored. */
  CONSUME_FROM_FIRST_OFFSET: 'CONSUME_FROM_FIRST_OFFSET',
  /** At the first message stored at or after `consumeTimestamp`. */
  CONSUME_FROM_TIMESTAMP: 'CONSUME_FROM_TIMESTAMP',
  /** Strictly at the end. */
  CONSUME_FROM_MAX_OFFSET: 'CONSUME_FROM_MAX_OFFSET',
} as const;
export type ConsumeFromWhere = keyof typeof ConsumeFromWhere;

/** The options that the push and lite pull consumers share. */
export interface ConsumerOptions extends ClientOptions {
  /** The group to consume as. Its members share the queues and the offsets. */
  readonly consumerGroup: string;
  /** `BROADCASTING` gives every member every message, and keeps offsets in a local file. */
  readonly messageModel?: MessageModel | undefined;
  /** Where the group starts on a topic it has never consumed. Queues added later are always read from their beginning. */
  readonly consumeFromWhere?: ConsumeFromWhere | undefined;
  /** For `CONSUME_FROM_TIMESTAMP`: a Date, epoch milliseconds, an ISO date or `yyyyMMddHHmmss`. Default: half an hour ago. */
  readonly consumeTimestamp?: Date | number | string | undefined;
  /** How queues are shared out. Every member must use the same. Default: `AllocateMessageQueueAveragely`. */
  readonly allocateMessageQueueStrategy?: AllocateMessageQueueStrategy | undefined;
  /** Where offsets are kept. Default: the broker, or a `LocalFileOffsetStore` in broadcast. */
  readonly offsetStore?: OffsetStore | undefined;
  /** A queue is not pulled further ahead while this many of its messages wait. */
  readonly pullThresholdForQueue?: number | undefined;
  /** Sends the selector with each pull. If false, the broker filters by that of whichever member subscribed last. */
  readonly postSubscriptionWhenPull?: boolean | undefined;
  /** The most that the consumer buffers, over all its queues. */
  readonly maxBufferedBytes?: number | undefined;
  /** The largest body to inflate. A larger one is reported and dead-lettered. */
  readonly maxMessageBytes?: number | undefined;
  /** How long leaving a queue waits for work in progress. What is unfinished then is delivered again. */
  readonly drainTimeoutMs?: number | undefined;
  /** How long a queue's offset may stand at one unfinished message before it is reported as stalled. */
  readonly stalledAfterMs?: number | undefined;
}

const MIB = 1024 * 1024;

const consumerGroupRule: Rule<string> = (value, name) => {
  if (value !== 'DEFAULT_CONSUMER') return groupRule(value, name);
  throw new InvalidArgumentError(
    `${name} must not be DEFAULT_CONSUMER, which is reserved. Name it after your service.`,
  );
};

export const consumerRules = {
  consumerGroup: consumerGroupRule,
  ...clientRules,
  messageModel: withDefault(oneOf(Object.values(MessageModel)), 'CLUSTERING'),
  consumeFromWhere: withDefault(oneOf(Object.values(ConsumeFromWhere)), 'CONSUME_FROM_LAST_OFFSET'),
  consumeTimestamp: (value, name) => (value === undefined ? wallClock() - 30 * 60_000 : timestampRule(value, name)),
  allocateMessageQueueStrategy: (value, name) =>
    value === undefined
      ? new AllocateMessageQueueAveragely()
      : implementing<AllocateMessageQueueStrategy>('allocate')(value, name),
  offsetStore: optional(implementing<OffsetStore>('read', 'write')),
  pullThresholdForQueue: withDefault(integer(1), 1000),
  postSubscriptionWhenPull: withDefault(boolean, true),
  maxBufferedBytes: withDefault(integer(1024), 64 * MIB),
  maxMessageBytes: withDefault(integer(1, 1024 * MIB), 16 * MIB),
  drainTimeoutMs: withDefault(duration(), 20_000),
  stalledAfterMs: withDefault(duration(1), 60_000),
} satisfies Rules<ConsumerOptions>;

export type ConsumerConfig = Resolved<typeof consumerRules>;

/** Refuses options that are valid alone but would be silently ignored together. */
export function checkStartPoint(options: ConsumerOptions, config: ConsumerConfig): void {
  if (options.consumeTimestamp === undefined || config.consumeFromWhere === 'CONSUME_FROM_TIMESTAMP') return;
  throw new InvalidArgumentError(`consumeTimestamp has no effect without consumeFromWhere: 'CONSUME_FROM_TIMESTAMP'.`);
}

export const consumerAdvice = {
  ...clientAdvice,
  groupId: 'Write consumerGroup.',
  groupName: 'Write consumerGroup.',
  group: 'Write consumerGroup.',
  topic: 'Call subscribe(topic).',
  pullThresholdSizeForQueue: 'Write maxBufferedBytes, which bounds the whole consumer.',
  awaitTerminationMillisWhenShutdown: 'Write drainTimeoutMs.',
};
