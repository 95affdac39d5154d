import type { Dispatcher, Outcome } from '../../dispatch/feed';
import type { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import type { WaitingMessages } from '../waiting-messages';
import type { ProcessQueue } from './process-queue';

/** What the push and lite pull consumers do differently with an owned queue. */
export interface QueueReader {
  readonly dispatcher: Dispatcher<MessageExt>;
  /** Failed or released messages that will be delivered again from the buffer. */
  readonly waiting?: WaitingMessages;
  /** Carries out `queue.settle`. */
  settle(queue: ProcessQueue, message: MessageExt, outcome: Outcome): void;
  /** A queue has become ours. Its gate stays shut until the result, which must not reject, has resolved. */
  gained?(queue: MessageQueue, leaving: AbortSignal): Promise<void>;
  /** Resolves when the work on a stopped queue is over, so that it can be committed and handed on. */
  drain(queue: ProcessQueue): Promise<void>;
  /**
   * After the drain, whether that ended in time or not: stores elsewhere the unfinished messages that keep the offset
   * from passing finished ones. It takes `HAND_BACK_MS` at most, and never rejects.
   */
  handBack?(queue: ProcessQueue): Promise<void>;
  /** A queue has been taken from us, or its drain has timed out. */
  lost?(queue: MessageQueue): void;
}
