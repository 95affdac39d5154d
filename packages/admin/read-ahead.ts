const MAX_BYTES = 16 * 1024 * 1024;
const MAX_REPLIES = 64;

/** Bounds the replies that scans have asked for and their reader has not taken, however many queues there are. */
export class ReadAhead {
  readonly #waiting: (() => void)[] = [];
  readonly #parts: number;
  #replies = 0;
  /** The size of the largest recent reply. Until some have come, they are taken to be as large as a message may be. */
  #replyBytes = 4 * 1024 * 1024;

  /** @param parts how many of these share the allowance. Each may always have one reply. */
  constructor(parts = 1) {
    this.#parts = parts;
  }

  /** Takes a place for one reply, if one is free and no scan waits for it. */
  tryTake(): boolean {
    if (this.#waiting.length > 0 || !this.#hasRoom()) return false;
    this.#replies++;
    return true;
  }

  /** Waits for a place. The caller must hold no other, or scans could wait for each other. */
  async take(): Promise<void> {
    if (!this.tryTake()) await new Promise<void>((resolve) => this.#waiting.push(resolve));
  }

  /** Frees the place of a reply of this size. */
  give(bytes: number): void {
    this.#replies--;
    this.#replyBytes = Math.max(bytes, this.#replyBytes * (bytes > 0 ? 0.8 : 0.99));
    for (; this.#waiting.length > 0 && this.#hasRoom(); this.#replies++) this.#waiting.shift()?.();
  }

  #hasRoom(): boolean {
    const most = Math.min(MAX_REPLIES, MAX_BYTES / this.#replyBytes) / this.#parts;
    return this.#replies === 0 || this.#replies + 1 <= most;
  }
}
