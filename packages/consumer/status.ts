import type { Problem } from '../support/problem';
import type { ServiceState } from '../support/service-state';
import type { MessageQueue } from '../protocol/message-queue';

export type { Problem };

/** Totals since the start. */
export interface Counters {
  /** Messages that a listener finished, or that a poll returned. */
  consumed: number;
  /** Deliveries that failed. */
  failed: number;
  /** Messages handed back for another attempt. */
  retried: number;
  /** Messages stored in the dead-letter topic. */
  deadLettered: number;
}

/** One queue of this member. An offset that is not known yet is null. */
export interface QueueStatus extends MessageQueue {
  /** `acquiring`: waiting for the previous owner, or for its offset. `releasing`: draining for the next owner. */
  readonly state: 'acquiring' | 'consuming' | 'paused' | 'releasing';
  /** The offset that the store holds. */
  readonly committedOffset: number | null;
  /** Everything below this offset is finished. */
  readonly consumedOffset: number | null;
  /** The next offset to pull. */
  readonly pullOffset: number | null;
  /** The end of the queue, as of a few seconds ago at most. */
  readonly maxOffset: number | null;
  /** `maxOffset` less `consumedOffset`. */
  readonly lag: number | null;
  /** Messages that wait in the buffer. */
  readonly buffered: number;
  /** The message at the offset, if it has been delivered, and for how long the offset has not moved. */
  readonly oldestUnfinished: { readonly offset: number; readonly ageMs: number } | null;
}

/** A consumer at one moment. It survives `JSON.stringify`, and holds no secret and no body. */
export interface ConsumerStatus {
  /** Where it is in its life. */
  readonly state: ServiceState;
  /** False only when a restart is the cure: it has failed to start, has shut down, or its listeners all hang. */
  readonly live: boolean;
  /** Whether it is running, and its brokers are reachable and serve it. Owning no queue does not fail this. */
  readonly ready: boolean;
  /** The group it consumes as. */
  readonly consumerGroup: string;
  /** Its id in the group, once it has started. */
  readonly clientId: string | null;
  /** Totals since the start. */
  readonly counters: Readonly<Counters>;
  /** What it holds of `maxBufferedBytes`. */
  readonly bufferedBytes: number;
  /** The queues it owns. */
  readonly queues: readonly QueueStatus[];
  /** What is wrong now. */
  readonly problems: readonly Problem[];
}
