import { type Account, Allowance } from './allowance';

/** The replies that are awaited from one broker should take about this long to arrive. */
const TARGET_MS = 1000;
/** A broker that is slow to answer looks like a slow link. With this much, it is still asked about several queues at once. */
const LEAST_BYTES = 1024 * 1024;

/**
 * The reply bytes that may be on their way from one broker, by the measured rate of the link. On a fast link it soon
 * sets no limit. On a slow one, asking for more would only delay new messages, and be wasted when a queue is left.
 */
export class LinkPace extends Allowance {
  /** How many reply bytes have arrived so far. */
  received = 0;
  /** The size of the last reply that brought messages. */
  lastReplyBytes = 0;

  constructor() {
    super(LEAST_BYTES);
  }

  /** Counts a reply of any pull. */
  arrived(bytes: number): void {
    this.received += bytes;
    if (bytes > 0) this.lastReplyBytes = bytes;
  }

  /** A pull that had reserved `reserved` bytes took `elapsedMs`, and `received` was `receivedBefore` when it was sent. */
  measure(reserved: number, elapsedMs: number, receivedBefore: number): void {
    if (elapsedMs <= TARGET_MS) this.limit += reserved;
    else this.limit = Math.max(LEAST_BYTES, ((this.received - receivedBefore) * TARGET_MS) / elapsedMs);
  }

  free(account: Account, bytes: number): void {
    this.charge(account, -bytes);
    this.serveLine();
  }
}
