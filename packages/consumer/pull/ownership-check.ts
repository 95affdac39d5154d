import { now } from '../../support/time';
import type { Gate } from '../../dispatch/gate';
import { CONFIRM_WAIT_MS, FROZEN_MS } from '../group/timings';
import type { QueueLock } from './queue-lock';

export interface OwnershipCheckOptions {
  readonly gate: Gate;
  /** Never hand out a message without the lock. */
  readonly strict: boolean;
  readonly lock: QueueLock;
  /** The broker may no longer hold the offset that it acknowledged. */
  readonly onUnconfirmed: () => void;
  /** Reads the stored offset and stores ours again. Resolves to whether that worked. */
  readonly confirmOffset: () => Promise<boolean>;
  readonly onOpen: () => void;
}

/**
 * Works out, from the present term and lock, whether a queue's messages may be handed out. After an interruption, the
 * lock is confirmed first and then the offset, since another member may have had the queue meanwhile.
 */
export class OwnershipCheck {
  readonly #options: OwnershipCheckOptions;
  #term: object | undefined;
  /** Undefined while the ownership is confirmed. Each interruption makes a new object. */
  #interruption: { readonly since: number } | undefined;
  #confirming = false;

  constructor(options: OwnershipCheckOptions) {
    this.#options = options;
  }

  /** Call it just before the offset is read for the first time. */
  begin(): void {
    this.#term = this.#options.lock.term(now());
    this.#interruption = undefined;
  }

  /** Brings the gate up to date. It shuts by itself unless this is called again within a few seconds. */
  update(at: number): void {
    const { gate, lock, strict, onUnconfirmed, onOpen } = this.#options;
    const term = lock.term(at);
    const trustedUntil = lock.trustUntil(at);
    if (term !== this.#term || (trustedUntil <= at && !this.#interruption)) {
      this.#term = term;
      this.#interruption = { since: at };
      onUnconfirmed();
    }
    if (!lock.isShared) return;
    if (this.#interruption && at < trustedUntil) void this.#confirm();
    // A slave may serve the queue for as long as its master is down, so only an orderly queue waits for ever.
    const goesOnAnyway = !strict && at - (this.#interruption?.since ?? -Infinity) > CONFIRM_WAIT_MS;
    const wasOpen = at < gate.leaseUntil;
    gate.leaseUntil = Math.min(at + FROZEN_MS, goesOnAnyway ? Infinity : this.#interruption ? 0 : trustedUntil);
    if (!wasOpen && at < gate.leaseUntil) onOpen();
  }

  async #confirm(): Promise<void> {
    if (this.#confirming) return;
    const current = this.#interruption;
    this.#confirming = true;
    this.#options.onUnconfirmed();
    const isConfirmed = await this.#options.confirmOffset();
    this.#confirming = false;
    if (!isConfirmed) return;
    if (this.#interruption === current) this.#interruption = undefined;
    this.update(now());
  }
}
