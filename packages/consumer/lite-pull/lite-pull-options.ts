import type { PollRequest } from '../../dispatch/poller';
import type { MessageQueue } from '../../protocol/message-queue';
import { InvalidArgumentError } from '../../support/errors';
import {
  abortSignal,
  boolean,
  callback,
  duration,
  integer,
  optional,
  readOptions,
  type Resolved,
  type Rules,
  withDefault,
} from '../../support/options';
import { consumerAdvice, type ConsumerOptions, consumerRules } from '../consumer-options';

/** Called with queues that have become this consumer's, before any of their messages is returned. It may `seek`. */
export type OnAssigned = (queues: MessageQueue[]) => unknown;

/** Called with queues that are being left. It may `commit`, unless they are `lost` to another member already. */
export type OnRevoked = (queues: MessageQueue[], details: { lost: boolean }) => unknown;

/** The options of `DefaultLitePullConsumer`. */
export interface LitePullConsumerOptions extends ConsumerOptions {
  /** Commits what a poll returned once `poll()` is called again. Set it to false for `for await` and streams. */
  readonly autoCommit?: boolean | undefined;
  /** The most messages that a poll returns, unless it gives `maxMessages`. */
  readonly pullBatchSize?: number | undefined;
  /** How long a poll waits, unless it gives `timeoutMs`. */
  readonly pollTimeoutMs?: number | undefined;
  /** How many messages of a queue may be committed behind an uncommitted one before the queue waits for it. */
  readonly consumeMaxSpan?: number | undefined;
  /** Awaited before the queues' messages are returned. If it throws, it is called again. Other queues do not wait for it. */
  readonly onAssigned?: OnAssigned | undefined;
  /** Awaited before the queues are handed on, between two polls. */
  readonly onRevoked?: OnRevoked | undefined;
}

/** How long a poll waits, and for how much. */
export interface PollOptions {
  /** Default: `pollTimeoutMs`. At the timeout, a poll returns what there is, perhaps nothing. */
  readonly timeoutMs?: number | undefined;
  /** Waits until this many can be returned. Default: 1. */
  readonly minMessages?: number | undefined;
  /** Default: `pullBatchSize`, or `minMessages` if that is more. */
  readonly maxMessages?: number | undefined;
  /** Rejects the poll with the signal's reason. No message is lost. */
  readonly signal?: AbortSignal | undefined;
}

export const litePullRules = {
  ...consumerRules,
  enableStreamRequestType: withDefault(boolean, true),
  autoCommit: withDefault(boolean, true),
  pullBatchSize: withDefault(integer(1), 10),
  pollTimeoutMs: withDefault(duration(), 5000),
  consumeMaxSpan: withDefault(integer(1, 1_000_000), 2000),
  onAssigned: optional(callback<OnAssigned>()),
  onRevoked: optional(callback<OnRevoked>()),
} satisfies Rules<LitePullConsumerOptions>;

export type LitePullConfig = Resolved<typeof litePullRules>;

export const litePullAdvice = {
  ...consumerAdvice,
  pollTimeoutMillis: 'Write pollTimeoutMs.',
  pullThresholdForAll: 'Write maxBufferedBytes.',
  autoCommitIntervalMillis: 'Offsets are committed within a second; leave it out.',
  pullThreadNums: 'Pulls need no threads; leave it out.',
};

const timeoutRule = duration();
const pollRules = {
  timeoutMs: optional(timeoutRule),
  minMessages: withDefault(integer(1), 1),
  maxMessages: optional(integer(1)),
  signal: optional(abortSignal),
} satisfies Rules<PollOptions>;

export function readPollRequest(given: number | PollOptions | undefined, config: LitePullConfig): PollRequest {
  if (typeof given !== 'object') {
    const timeoutMs = given === undefined ? config.pollTimeoutMs : timeoutRule(given, 'The timeout of poll()');
    return { timeoutMs, minMessages: 1, maxMessages: config.pullBatchSize, signal: undefined };
  }
  const {
    timeoutMs = config.pollTimeoutMs,
    minMessages,
    maxMessages = Math.max(minMessages, config.pullBatchSize),
    signal,
  } = readOptions('poll()', given, pollRules);
  if (minMessages > maxMessages)
    throw new InvalidArgumentError(`minMessages (${minMessages}) is over maxMessages (${maxMessages}).`);
  return { timeoutMs, minMessages, maxMessages, signal };
}
