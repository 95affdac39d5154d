import type { Feed } from '../dispatch/feed';
import type { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import { messageOf, quote, RocketMQError } from '../support/errors';
import type { Tally } from './topic-stats';

/** The messages of one queue that this member holds, pulled or popped, as those who settle them see it. */
export interface HeldQueue extends Feed<MessageExt> {
  readonly queue: MessageQueue;
  readonly tally: Tally;
  /** True once settling a message no longer counts. */
  readonly aborted: boolean;
  /** Tells the dispatcher that `take` may give something. */
  readonly wake: () => void;
  /** The message is done: it was consumed, or a copy is stored. */
  complete(message: MessageExt): void;
  /** Counts a failed message until `work` has dealt with it, so that failures cannot pile up. */
  countInSpan(work: Promise<void>): Promise<void>;
  /** Has the broker deliver the message again later, without a copy. False if a copy is needed after all. */
  retryOnBroker?(message: MessageExt, delayMs: number | undefined): Promise<boolean>;
}

export function undecodable({ msgId, queueOffset }: MessageExt, { key }: HeldQueue, cause: unknown): RocketMQError {
  const text = `Message ${quote(msgId)} at offset ${queueOffset} of ${key} cannot be inflated, and goes to the dead-letter topic. ${messageOf(cause)}`;
  return new RocketMQError('MESSAGE_UNDECODABLE', text, { cause });
}
