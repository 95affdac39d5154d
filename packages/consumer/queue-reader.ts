import type { MessageQueue } from '../protocol/message-queue';
import type { ProcessQueue } from './pull/process-queue';

/** The part in which the push and lite pull consumers differ: what takes messages out of the queues. */
export interface QueueReader {
  /** `queue.take()` may give something, or its gate may have opened. */
  wake(queue: ProcessQueue): void;
  /** A queue has become ours. Its gate stays shut until the result, which must not reject, has resolved. */
  gained(queue: MessageQueue, leaving: AbortSignal): Promise<void> | undefined;
  /** Resolves when the work on a stopped queue is over, so that it can be committed and handed on. */
  drain(queue: ProcessQueue): Promise<void>;
  /**
   * After the drain, whether that ended in time or not: stores elsewhere the unfinished messages that keep the offset
   * from passing finished ones. It takes 2 s at most, and never rejects.
   */
  handBack?(queue: ProcessQueue): Promise<void>;
  /** Work on this queue no longer counts. */
  aborted(queue: ProcessQueue): void;
  /** A queue has been taken from us, or its drain has timed out. */
  lost(queue: MessageQueue): void;
  /** Called ten times a second. */
  tick(at: number): void;
}
