import { SerialTask } from '../../support/serial-task';
import type { MessageQueue } from '../../protocol/message-queue';
import { ConnectionError, quote } from '../../support/errors';
import { now } from '../../support/time';
import { authorOf, type OffsetEvidence } from './offset-author';
import type { ConsumerStore } from './offset-store';

/** Longer than a broker may hold a pull from a closed connection, including a Java member's. */
const WATCH_MS = 25_000;
const WATCH_INTERVAL_MS = 6000;
/** A broker saves offsets every 5 s and a slave copies them every 10 s, so a crash cannot undo older commits. */
const DURABLE_AFTER_MS = 15_000;
/**
 * How long a late write may still replace ours. After a queue is taken, it can come from a Java member that had the queue,
 * or from a peer that stores start offsets. After our first write, it can be another queue's: see `QueueApi.commit`.
 */
const LATE_WRITE_MS = 3000;

export interface CommitterOptions {
  readonly queue: MessageQueue;
  readonly store: ConsumerStore;
  /** The offset to store, if any. It throws while the queue's ownership is not confirmed. */
  readonly target: () => number | undefined;
  /** How far the queue has been consumed. */
  readonly position: () => number;
  /** The address of the master, or undefined while a slave would answer in its place. */
  readonly master: () => string | undefined;
  /** Asks the name servers again who the master is. False if they do not answer and it may have changed. It never rejects. */
  readonly refreshRoute: () => Promise<boolean>;
  /** True for a reader that assigns its queues. Others may use the same offset, and their commits are ignored. */
  readonly readsAlongside: boolean;
  /** Someone else has moved the stored offset: an operator, or a peer that had the queue meanwhile. */
  readonly onMoved: (offset: number, byPeer: boolean) => void;
}

/**
 * Stores one queue's offset, one acknowledged write at a time.
 *
 * A 5.x broker announces an operator's reset to exactly one pull, which may be one left behind on a closed connection.
 * So for a while after a queue is taken or a request fails, the stored offset is read before it is written. A value
 * that we did not write is then obeyed, unless a broker crash or another member's late write explains it, in which case
 * ours is written again.
 */
export class QueueCommitter {
  readonly #options: CommitterOptions;
  readonly #task = new SerialTask(() => this.#commit());
  #stored: number | undefined;
  /** The last write, which the broker may have stored even if the request failed. */
  #written: number | undefined;
  #running = 0;
  #ranAt = now();
  #watchUntil = 0;
  #maybeCrashed = false;
  /** Counts the calls of `markOffsetUnconfirmed`. A read that began before the last call confirms nothing. */
  #unconfirmedCount = 0;
  /** The master that `#stored` came from. Any other server holds a copy of unknown age. */
  #master: string | undefined;
  #highest = -1;
  /** What was stored one and two periods ago. A crash cannot take the broker back past the older. */
  #earlier = { older: -1, newer: -1, at: now() };
  /** How far back a late write could set the offset, and since when. Cleared by a read after `LATE_WRITE_MS`. */
  #lateWrite: { readonly floor: number; readonly at: number } | undefined;
  /** The last read found no offset, or the 0 that 4.x gives for none. */
  #foundNoOffset = false;

  constructor(options: CommitterOptions) {
    this.#options = options;
  }

  /** The last offset that the store is known to hold. */
  get stored(): number | undefined {
    return this.#stored;
  }

  get busy(): boolean {
    return this.#running > 0;
  }

  /** Whether the broker may no longer hold what it acknowledged. */
  get isUnconfirmed(): boolean {
    return this.#maybeCrashed || this.#lateWrite !== undefined;
  }

  async load(): Promise<number | undefined> {
    this.#maybeCrashed = false;
    this.#master = this.#options.master();
    this.#stored = await this.#options.store.read(this.#options.queue);
    this.#highest = this.#stored ?? -1;
    this.#foundNoOffset = !this.#stored;
    this.#earlier = { older: -1, newer: this.#stored ?? -1, at: now() };
    this.#allowLateWrite(this.#stored ?? 0);
    return this.#stored;
  }

  /** Reads the stored offset before each write for a while, since a reset may have been missed. */
  watch(): void {
    if (this.#options.store.onBroker) this.#watchUntil = now() + WATCH_MS;
  }

  /** Call it when the broker may have restarted and lost recent commits. */
  markOffsetUnconfirmed(): void {
    this.#maybeCrashed = this.#options.store.onBroker;
    this.#unconfirmedCount++;
  }

  /** Call it after a reset or rewind. The next commit then writes, whatever the store holds. */
  forget(): void {
    this.#stored = undefined;
    this.#earlier = { older: -1, newer: -1, at: now() };
  }

  /** Whether a background commit should start, given the offset that it would write. */
  isDue(target: number | undefined, at: number, intervalMs: number): boolean {
    if (this.#running > 0 || at - this.#ranAt < intervalMs) return false;
    if (this.#maybeCrashed) return true;
    if (at - this.#earlier.at > DURABLE_AFTER_MS)
      this.#earlier = { older: this.#earlier.newer, newer: this.#stored ?? -1, at };
    if (target !== undefined && target !== this.#stored) return true;
    return at < this.#watchUntil && at - this.#ranAt > WATCH_INTERVAL_MS;
  }

  /** Resolves once the store holds the target as it is now, or a later one. */
  async commit(): Promise<void> {
    this.#running++;
    try {
      await this.#task.run();
    } finally {
      this.#running--;
    }
  }

  /**
   * For a queue whose lock has been refused: stores `offset` unless somebody has stored another since we did. A new
   * master would otherwise keep its old copy, and members whose listeners block the event loop could take one message
   * from each other for ever. It never rejects.
   */
  async commitIfUnmoved(offset: number | undefined): Promise<void> {
    const { queue, store } = this.#options;
    const master = this.#options.master();
    if (!this.#options.store.onBroker || offset === undefined || master === undefined) return;
    try {
      const found = (await store.read(queue)) ?? 0;
      const isUnmoved = found <= (this.#stored ?? -1) && authorOf(this.#evidence(found, master)) === 'nobody';
      if (isUnmoved && found < offset) await store.write([{ queue, offset }]);
    } catch {
      // The messages are delivered again, which LOCK_LOST has already reported.
    }
  }

  async #commit(): Promise<void> {
    const { queue, store, target } = this.#options;
    this.#ranAt = now();
    try {
      target();
      if (this.#maybeCrashed || this.#ranAt < this.#watchUntil) await this.#verify();
      const offset = target();
      if (offset === undefined || offset === this.#stored) return;
      this.#written = offset;
      await store.write([{ queue, offset }]);
      this.#stored = offset;
      this.#highest = Math.max(this.#highest, offset);
      if (this.#foundNoOffset) this.#allowLateWrite(0);
      this.#foundNoOffset = false;
    } catch (error) {
      this.markOffsetUnconfirmed();
      throw error;
    }
  }

  #allowLateWrite(floor: number): void {
    if (this.#options.store.onBroker) this.#lateWrite = { floor, at: now() };
    this.watch();
  }

  async #verify(): Promise<void> {
    const { queue, store, onMoved, refreshRoute, readsAlongside } = this.#options;
    const [master, unconfirmedCount] = [this.#options.master(), this.#unconfirmedCount];
    // A slave's offset may be old, so it must not be taken for a reset. A slave takes no commit either.
    if (master === undefined) throw new ConnectionError(`The master of ${quote(queue.brokerName)} cannot be reached.`);
    const found = await store.read(queue);
    const author = (): ReturnType<typeof authorOf> => authorOf(this.#evidence(found, master));
    // A master that has been demoted goes on answering, with offsets that it copies from its successor.
    const mayBeDemoted = author() === 'operator' && !readsAlongside && !(await refreshRoute());
    const writer = mayBeDemoted ? 'nobody' : author();
    const mayBeLost = !found || this.#stored === undefined || (this.#maybeCrashed && found < this.#stored);
    if (this.#lateWrite && this.#ranAt - this.#lateWrite.at > LATE_WRITE_MS) this.#lateWrite = undefined;
    if (this.#maybeCrashed) this.watch();
    this.#maybeCrashed &&= unconfirmedCount !== this.#unconfirmedCount;
    this.#master = master;
    if (mayBeLost || !readsAlongside) this.#stored = found;
    this.#foundNoOffset = !found;
    if (found !== undefined && writer !== 'nobody' && !readsAlongside) onMoved(found, writer === 'peer');
  }

  #evidence(found: number | undefined, readFrom: string): OffsetEvidence {
    const isSameMaster = readFrom === this.#master && readFrom === this.#options.master();
    return {
      found,
      known: this.#stored,
      written: this.#written,
      highest: this.#highest,
      position: this.#options.position(),
      crashFloor: isSameMaster ? (this.#maybeCrashed ? this.#earlier.older : undefined) : -1,
      lateWriteFloor: this.#lateWrite?.floor,
    };
  }
}
