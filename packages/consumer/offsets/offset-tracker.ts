import type { OffsetRange } from './finished-list';

/** Neighbouring messages that have finished behind an unfinished one. */
interface Run {
  from: number;
  to: number;
  messages: number;
}

/**
 * Knows how far a queue may be committed while its messages finish in any order.
 *
 * Each message stands for a range of offsets that reaches to the next message, so that offsets a filter left out need
 * no entry of their own. Messages that finish in order cost no memory at all.
 */
export class OffsetTracker {
  /** Everything below is finished. */
  #done: number;
  /** The end of the last range that holds messages. */
  #covered: number;
  /** How far the queue has been read. Nothing between `#covered` and here is wanted. */
  #cursor: number;
  /** What has finished beyond `#done`, in order. No two runs touch. */
  readonly #ahead: Run[] = [];
  #finishedAhead = 0;

  constructor(offset: number) {
    this.#done = this.#covered = this.#cursor = offset;
  }

  get cursor(): number {
    return this.#cursor;
  }

  /** No unfinished message is below this offset. */
  get committable(): number {
    return this.#done === this.#covered ? this.#cursor : this.#done;
  }

  /** How many messages have finished behind an unfinished one. A crash would repeat them. */
  get finishedAhead(): number {
    return this.#finishedAhead;
  }

  /** Everything that has finished, in order. */
  get finished(): OffsetRange[] {
    return [{ from: 0, to: this.committable }, ...this.#ahead];
  }

  /** The queue has been read up to `to`, and nothing there was wanted. */
  skip(to: number): void {
    this.#cursor = to;
  }

  /** The queue has been read up to `to`, with messages. Gives the start of the range that they must finish. */
  open(to: number): number {
    if (this.#done === this.#covered) this.#done = this.#covered = this.#cursor;
    const from = this.#covered;
    this.#covered = this.#cursor = to;
    return from;
  }

  /** Undoes the `open` that gave `from`, and all after it. Nothing in those ranges may have finished. */
  rewind(from: number): void {
    this.#covered = this.#cursor = from;
  }

  /** Finishes one message's range. Doing so twice is harmless. */
  finish(from: number, to: number): void {
    if (from === this.#done) this.#advance(to);
    else if (from > this.#done) this.#finishAhead(from, to);
  }

  /** Finishes every range that ends at or before `to`. */
  finishThrough(to: number): void {
    if (to > this.#done) this.#advance(to);
  }

  #advance(to: number): void {
    this.#done = to;
    for (let run; (run = this.#ahead[0]) && run.from <= this.#done; this.#ahead.shift()) {
      this.#done = Math.max(this.#done, run.to);
      this.#finishedAhead -= run.messages;
    }
  }

  #finishAhead(from: number, to: number): void {
    const index = this.#firstRunAfter(from);
    const before = index > 0 ? this.#ahead[index - 1] : undefined;
    const after = this.#ahead[index];
    if (before && from < before.to) return;
    this.#finishedAhead++;
    const run = before?.to === from ? before : { from, to, messages: 0 };
    run.to = to;
    run.messages++;
    if (after?.from === to) {
      run.to = after.to;
      run.messages += after.messages;
      this.#ahead.splice(index, 1);
    }
    if (run !== before) this.#ahead.splice(index, 0, run);
  }

  #firstRunAfter(offset: number): number {
    let low = 0;
    let high = this.#ahead.length;
    // Nearly always the newest message finishes, so the last run is tried first.
    for (let middle = high - 1; low < high; middle = (low + high) >>> 1) {
      if ((this.#ahead[middle] as Run).from > offset) high = middle;
      else low = middle + 1;
    }
    return low;
  }
}
