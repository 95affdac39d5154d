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
  /** Finished ranges beyond `#done`, from start to end. */
  readonly #ahead = new Map<number, number>();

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
    return this.#ahead.size;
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
    else if (from > this.#done) this.#ahead.set(from, to);
  }

  /** Finishes every range that ends at or before `to`. */
  finishThrough(to: number): void {
    if (to <= this.#done) return;
    if (this.#ahead.size > 0) for (const from of this.#ahead.keys()) if (from < to) this.#ahead.delete(from);
    this.#advance(to);
  }

  #advance(to: number): void {
    let done = to;
    for (let next; this.#ahead.size > 0 && (next = this.#ahead.get(done)) !== undefined; done = next) {
      this.#ahead.delete(done);
    }
    this.#done = done;
  }
}
