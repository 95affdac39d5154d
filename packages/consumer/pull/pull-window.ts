import { LinkPace } from './link-pace';

/** Pulls in flight that keep a broker on the same host busy. */
const BASE_SIZE = 64;
/** More for each millisecond of round trip: about what one core can consume in that time. */
const SIZE_PER_MS = 24;
/** The same two in bytes. More large replies than this only wait, in the broker's memory and then in ours. */
const BASE_BYTES = 2 * 1024 * 1024;
const BYTES_PER_MS = 1024 * 1024;
/** However large they are: one being made, one on the wire and one being read. */
const LARGEST_REPLIES = 3;
/** Replies this much later than the fastest are only queueing somewhere. */
const QUEUEING_MS = 100;
const MIN_TIMEOUT_MS = 300;

/** How many pulls a consumer keeps in flight to one broker. It grows with the round trip and shrinks on overload. */
export class PullWindow {
  /** Queues that have a backlog pull in flight. */
  users = 0;
  /** Bounds the bytes of all their replies together. */
  readonly pace = new LinkPace();
  #size = 8;
  /** Lowered by a lost reply, and raised again only slowly: a proxy drops replies when too many are waiting. */
  #ceiling = Infinity;
  #fastestMs = Infinity;
  #usualMs = 0;
  #halvedAt = 0;
  #replyBytes = 0;

  /** How many one queue may have in flight. */
  get depth(): number {
    return Math.max(1, this.#size / Math.max(1, this.users));
  }

  /** How many all queues together should have in flight. */
  get size(): number {
    return this.#size;
  }

  /** How long to wait for a pull among several, which is simply sent again if it is late. */
  get timeoutMs(): number {
    return MIN_TIMEOUT_MS + 4 * this.#usualMs;
  }

  answered(elapsedMs: number, bytes: number): void {
    this.#replyBytes += (bytes - this.#replyBytes) / 8;
    this.#fastestMs = Math.min(this.#fastestMs, elapsedMs);
    this.#usualMs += (elapsedMs - this.#usualMs) / (elapsedMs > this.#usualMs ? 2 : 32);
    this.#ceiling += 1 / 512;
    const byBytes = Math.max(LARGEST_REPLIES, (BASE_BYTES + BYTES_PER_MS * this.#fastestMs) / this.#replyBytes);
    const limit = Math.min(this.#ceiling, BASE_SIZE + SIZE_PER_MS * this.#fastestMs, byBytes);
    const step = elapsedMs > 2 * this.#fastestMs + QUEUEING_MS ? -0.5 : 1;
    this.#size = Math.max(1, Math.min(limit, this.#size + step));
  }

  /** A pull that was sent at `sentAt` timed out or was refused as too much. */
  overloaded(sentAt: number, at: number): void {
    // Pulls sent before the size was last halved belong to the same overload.
    if (sentAt < this.#halvedAt) return;
    this.#halvedAt = at;
    this.#ceiling = this.#size = Math.max(1, this.#size / 2);
  }
}
