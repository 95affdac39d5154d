import { SerialTask } from '../../client/serial-task';
import type { MessageQueue } from '../../protocol/message-queue';
import { now } from '../../remoting/time';
import type { OffsetStore } from './offset-store';
import { RemoteBrokerOffsetStore } from './remote-broker-offset-store';

/** Outlasts any pull that a broker may still hold for a closed connection, a Java member's too. */
const WATCH_MS = 25_000;
const WATCH_INTERVAL_MS = 6000;
/** A broker saves offsets every 5 s and a slave copies them every 10 s, so a crash cannot undo older commits. */
const DURABLE_AFTER_MS = 15_000;
/**
 * How long another write may still land on ours. After a queue is taken, that is one of a Java predecessor or of a peer
 * storing start offsets. After our first write, it is the first write of another queue: see `QueueApi.commit`.
 */
const STRAGGLER_MS = 3000;

export interface CommitterOptions {
  readonly queue: MessageQueue;
  readonly store: OffsetStore;
  /** The offset to store, if any. It throws while the queue's ownership is in doubt. */
  readonly target: () => number | undefined;
  /** How far the queue has been consumed. */
  readonly position: () => number;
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
  readonly #onBroker: boolean;
  #stored: number | undefined;
  /** The last write, which may have landed even if it failed. */
  #written: number | undefined;
  #running = 0;
  #ranAt = now();
  #watchUntil = 0;
  #maybeCrashed = false;
  /** What was stored one and two periods ago. A crash cannot take the broker back past the older. */
  #marks = { older: -1, newer: -1, at: now() };
  /** How far back a late write could set the offset, and since when. It is dropped once a read has shown that none has. */
  #exposed: { readonly floor: number; readonly at: number } | undefined;
  /** The last read found no offset, or the 0 that 4.x gives for none. */
  #blank = false;

  constructor(options: CommitterOptions) {
    this.#options = options;
    this.#onBroker = options.store instanceof RemoteBrokerOffsetStore;
  }

  /** The last offset that the store is known to hold. */
  get stored(): number | undefined {
    return this.#stored;
  }

  get busy(): boolean {
    return this.#running > 0;
  }

  /** Whether the broker may no longer hold what it acknowledged. */
  get doubtful(): boolean {
    return this.#maybeCrashed || this.#exposed !== undefined;
  }

  async load(): Promise<number | undefined> {
    this.#stored = await this.#options.store.read(this.#options.queue);
    this.#blank = !this.#stored;
    this.#marks = { older: -1, newer: this.#stored ?? -1, at: now() };
    this.#expose(this.#stored ?? 0);
    return this.#stored;
  }

  /** A reset may have gone unseen. */
  watch(): void {
    if (this.#onBroker) this.#watchUntil = now() + WATCH_MS;
  }

  /** The broker may have restarted, and lost recent commits. */
  doubt(): void {
    this.#maybeCrashed = this.#onBroker;
  }

  /** The queue has jumped, so the next commit writes whatever the store held. */
  forget(): void {
    this.#stored = undefined;
    this.#marks = { older: -1, newer: -1, at: now() };
  }

  /** Whether a background commit should start, given the offset that it would write. */
  isDue(target: number | undefined, at: number, intervalMs: number): boolean {
    if (this.#running > 0 || at - this.#ranAt < intervalMs) return false;
    if (this.#maybeCrashed) return true;
    if (at - this.#marks.at > DURABLE_AFTER_MS)
      this.#marks = { older: this.#marks.newer, newer: this.#stored ?? -1, at };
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
      if (this.#blank) this.#expose(0);
      this.#blank = false;
    } catch (error) {
      this.doubt();
      throw error;
    }
  }

  #expose(floor: number): void {
    if (this.#onBroker) this.#exposed = { floor, at: now() };
    this.watch();
  }

  async #verify(): Promise<void> {
    const { queue, store, position, onMoved } = this.#options;
    const found = await store.read(queue);
    const [known, crashed, exposed] = [this.#stored, this.#maybeCrashed, this.#exposed];
    if (exposed && this.#ranAt - exposed.at > STRAGGLER_MS) this.#exposed = undefined;
    this.#stored = found;
    this.#blank = !found;
    this.#maybeCrashed = false;
    if (crashed) this.watch();
    if (found === undefined || known === undefined || found === known || found === this.#written) return;
    const overtaken = found > known && found <= position();
    const rolledBack = crashed && found < known && found >= this.#marks.older;
    const straggled = exposed !== undefined && found < known && found >= exposed.floor;
    if (!overtaken && !rolledBack && !straggled) onMoved(found, found > known && (crashed || exposed !== undefined));
  }
}
