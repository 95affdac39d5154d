import { setImmediate } from '../support/timers';
import { BATCH_ENTRY_OVERHEAD } from '../protocol/batch';
import type { MessageQueue } from '../protocol/message-queue';
import type { Parcel } from './parcel';

/** A shared request stays far below any broker's size limit, and holds the broker's write lock only briefly. */
const MAX_SHARED_BYTES = 128 * 1024;
/** The reply lists an id for each message, in a header that older brokers keep small. */
const MAX_SHARED_MESSAGES = 256;

/** What one request carries. */
export type Parcels = [Parcel, ...Parcel[]];

export interface LaneOptions {
  /** Requests in flight at once. Only 1 keeps the order: a broker serves a connection's requests on several threads. */
  readonly window: number;
  /** Whether a parcel may travel in one request with its neighbours. */
  readonly mayShare: (parcel: Parcel) => boolean;
  /** Makes one request. It must not reject. */
  readonly deliver: (parcels: Parcels) => Promise<void>;
}

/** The line of parcels for one queue. Those that are waiting at the same moment leave in one request. */
export class Lane {
  readonly queue: MessageQueue;
  readonly #options: LaneOptions;
  #waiting: Parcel[] = [];
  #head = 0;
  /** How many at the head must travel alone. */
  #alone = 0;
  #inFlight = 0;
  #scheduled = false;

  constructor(queue: MessageQueue, options: LaneOptions) {
    this.queue = queue;
    this.#options = options;
  }

  /** Whether a parcel added now would join others that are about to leave, in a request with fewer than `limit`. */
  isGathering(parcel: Parcel, limit: number): boolean {
    const count = this.#waiting.length - this.#head;
    return count > 0 && count < limit && this.#options.mayShare(parcel);
  }

  add(parcel: Parcel): void {
    this.#waiting.push(parcel);
    if (this.#scheduled || this.#inFlight >= this.#options.window) return;
    this.#scheduled = true;
    // At the end of this turn of the event loop, when every socket that was ready has had its say.
    setImmediate(this.#drain);
  }

  /** Returns parcels to the head of the line, from where they leave one by one. */
  putBack(parcels: readonly Parcel[]): void {
    this.#waiting = [...parcels, ...this.#waiting.slice(this.#head)];
    this.#head = 0;
    this.#alone += parcels.length;
  }

  /** Takes out all that have not left yet. */
  clear(): Parcel[] {
    const waiting = this.#waiting.slice(this.#head);
    this.#waiting = [];
    this.#head = this.#alone = 0;
    return waiting;
  }

  readonly #drain = (): void => {
    this.#scheduled = false;
    while (this.#inFlight < this.#options.window && this.#head < this.#waiting.length) {
      this.#inFlight++;
      void this.#options.deliver(this.#take()).then(this.#delivered);
    }
    if (this.#head * 2 < this.#waiting.length) return;
    this.#waiting = this.#waiting.slice(this.#head);
    this.#head = 0;
  };

  readonly #delivered = (): void => {
    this.#inFlight--;
    if (this.#scheduled || this.#head === this.#waiting.length) return;
    this.#scheduled = true;
    setImmediate(this.#drain);
  };

  #take(): Parcels {
    const start = this.#head;
    const limit = this.#alone > 0 ? start : Math.min(this.#waiting.length, start + MAX_SHARED_MESSAGES);
    let end = start;
    for (let bytes = 0; end < limit; end++) {
      const parcel = this.#waiting[end] as Parcel;

      bytes += BATCH_ENTRY_OVERHEAD + parcel.first.body.length + parcel.first.properties.length;
      if (bytes > MAX_SHARED_BYTES || !this.#options.mayShare(parcel)) break;
    }
    if (this.#alone > 0) this.#alone--;
    this.#head = Math.max(end, start + 1);
    return this.#waiting.slice(start, this.#head) as Parcels;
  }
}
