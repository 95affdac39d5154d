import { setImmediate } from '../support/timers';
import { BATCH_ENTRY_OVERHEAD } from '../protocol/batch';
import type { MessageQueue } from '../protocol/message-queue';
import type { Cancellation, PendingSend } from './pending-send';

/** A batch stays far below any broker's size limit, and holds the broker's write lock only briefly. */
const MAX_BATCH_BYTES = 128 * 1024;
/** The reply lists an id for each message, in a header that older brokers keep small. */
const MAX_BATCH_MESSAGES = 256;

/** The sends in one request. */
export type Sends = [PendingSend, ...PendingSend[]];

export interface QueueBatcherOptions {
  /** Requests in flight at once. Only 1 keeps the order: a broker serves a connection's requests on several threads. */
  readonly window: number;
  /** Whether a send may be batched with its neighbours. */
  readonly canBatch: (send: PendingSend) => boolean;
  /** Makes one request. It must not reject. */
  readonly deliver: (sends: Sends) => Promise<void>;
  /** Called when its last request in flight has ended. */
  readonly onIdle: () => void;
  /** Rejects a send that is not to be sent. */
  readonly discard: (send: PendingSend, error: unknown) => void;
}

/** The waiting sends of one queue. Those that are waiting at the same moment are batched into one request. */
export class QueueBatcher {
  readonly queue: MessageQueue;
  readonly #options: QueueBatcherOptions;
  #waiting: PendingSend[] = [];
  #head = 0;
  /** How many at the head must not be batched. */
  #unbatched = 0;
  #inFlight = 0;
  #scheduled = false;
  /** The last cancelled send that was met in an ordered queue. */
  #gap: Cancellation | undefined;

  constructor(queue: MessageQueue, options: QueueBatcherOptions) {
    this.queue = queue;
    this.#options = options;
  }

  get hasRequestInFlight(): boolean {
    return this.#inFlight > 0;
  }

  /** Whether a send added now would join a batch that has fewer than `limit` messages. */
  hasOpenBatch(send: PendingSend, limit: number): boolean {
    const count = this.#waiting.length - this.#head;
    return count > 0 && count < limit && this.#options.canBatch(send);
  }

  add(send: PendingSend): void {
    this.#waiting.push(send);
    if (this.#inFlight < this.#options.window) this.#schedule();
  }

  /** Puts sends back at the head, to be sent again one by one. */
  putBack(sends: readonly PendingSend[]): void {
    this.#waiting = [...sends, ...this.#waiting.slice(this.#head)];
    this.#head = 0;
    this.#unbatched += sends.length;
  }

  /** Takes out all that have not been sent yet. */
  clear(): PendingSend[] {
    const waiting = this.#waiting.slice(this.#head);
    this.#waiting = [];
    this.#head = this.#unbatched = 0;
    return waiting;
  }

  readonly #drain = (): void => {
    this.#scheduled = false;
    while (this.#inFlight < this.#options.window && this.#head < this.#waiting.length) {
      if (this.#discardHead()) continue;
      this.#inFlight++;
      void this.#options.deliver(this.#take()).then(this.#delivered);
    }
    if (this.#head * 2 < this.#waiting.length) return;
    this.#waiting = this.#waiting.slice(this.#head);
    this.#head = 0;
  };

  readonly #delivered = (): void => {
    if (--this.#inFlight === 0) this.#options.onIdle();
    if (this.#head < this.#waiting.length) this.#schedule();
  };

  /** Sends at the end of this turn of the event loop, after every ready socket has been read. */
  #schedule(): void {
    if (!this.#scheduled) setImmediate(this.#drain);
    this.#scheduled = true;
  }

  /** Discards the first send if it was cancelled, or if it would be stored after the gap that a cancelled one leaves. */
  #discardHead(): boolean {
    const send = this.#waiting[this.#head] as PendingSend;
    if (send.pickQueue && send.cancelled && send.cancelled.failsUpTo > (this.#gap?.failsUpTo ?? 0)) {
      this.#gap = send.cancelled;
    }
    const cause = send.cancelled ?? (this.#gap && send.sequence <= this.#gap.failsUpTo ? this.#gap : undefined);
    if (!cause) return false;
    this.#head++;
    if (this.#unbatched > 0) this.#unbatched--;
    this.#options.discard(send, cause.error);
    return true;
  }

  #take(): Sends {
    const start = this.#head;
    const limit = this.#unbatched > 0 ? start : Math.min(this.#waiting.length, start + MAX_BATCH_MESSAGES);
    let end = start;
    for (let bytes = 0; end < limit; end++) {
      const send = this.#waiting[end] as PendingSend;
      bytes += BATCH_ENTRY_OVERHEAD + send.first.body.length + send.first.properties.length;
      if (bytes > MAX_BATCH_BYTES || send.cancelled || !this.#options.canBatch(send)) break;
    }
    if (this.#unbatched > 0) this.#unbatched--;
    this.#head = Math.max(end, start + 1);
    return this.#waiting.slice(start, this.#head) as Sends;
  }
}
