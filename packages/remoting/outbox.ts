import type { Socket } from 'node:net';
import { now } from '../support/time';
import { nextTick } from '../support/timers';

/** Frames are gathered into one write until the end of the tick, or until there are this many bytes. */
const FLUSH_BYTES = 64 * 1024;
/** Bulk frames wait while the socket holds this much that the operating system has not taken yet. */
const BACKED_UP_BYTES = 256 * 1024;
/** A frame below this size passes any usable link within a request's ordinary timeout. */
const LARGE_FRAME_BYTES = 16 * 1024;

/** One frame on its way out. */
export interface Outgoing {
  /** Undefined once it has been written. Setting it to undefined before that withdraws the frame. */
  frame: Buffer | undefined;
  /** By `now()`: when it was made, and later when it was written. */
  sentAt: number;
  /** Where it ends in the connection's stream of bytes. Infinity until it is written. */
  end: number;
  /** How many bytes up to `end` the server was not known to have read when it was written. Infinity until then. */
  bytesAhead: number;
  /** Called when the operating system has taken it, or has failed to. */
  readonly onWritten: ((error?: Error | null) => void) | undefined;
}

/**
 * Writes one connection's frames, and follows how far the server has read them.
 *
 * Messages are bulk: on a slow link they wait here, so that a heartbeat or a lock does not queue behind them all.
 */
export class Outbox {
  /** How many bytes have been written. */
  written = 0;
  /** The server has read at least this far, since it has answered the request that ends here. */
  confirmed = 0;
  /** By `now()`: the last sign that bytes are getting through. */
  progressAt = 0;
  #socket: Socket | undefined;
  #gathered: Outgoing[] = [];
  #gatheredBytes = 0;
  #held: Outgoing[] = [];
  /** Large frames that may still be on their way, each one smaller than the one before it. */
  #large: { readonly size: number; readonly end: number }[] = [];

  /** The size of the largest frame that may still be on its way. The server is silent until it has all of a frame. */
  get largestUnconfirmed(): number {
    return this.#large.find(({ end }) => end > this.confirmed)?.size ?? 0;
  }

  /** Starts to write. */
  open(socket: Socket): void {
    this.#socket = socket;
    this.#flush();
  }

  /** Stops writing, and fails the frames that still wait. */
  close(error: Error): void {
    for (const { onWritten } of [...this.#gathered, ...this.#held]) onWritten?.(error);
    this.#socket = undefined;
    this.#gathered = [];
    this.#held = [];
  }

  add(outgoing: Outgoing, isBulk: boolean): void {
    if (isBulk && (this.#held.length > 0 || this.#isBackedUp())) this.#held.push(outgoing);
    else this.#gather(outgoing);
  }

  /** Notes that the server has answered the request that ends at `end`. */
  confirm(end: number, at: number): void {
    if (end <= this.confirmed) return;
    this.confirmed = end;
    this.progressAt = at;
  }

  #isBackedUp(): boolean {
    return this.#gatheredBytes + (this.#socket?.writableLength ?? 0) >= BACKED_UP_BYTES;
  }

  #gather(outgoing: Outgoing): void {
    this.#gatheredBytes += outgoing.frame?.length ?? 0;
    if (this.#gathered.push(outgoing) === 1) nextTick(this.#flush);
    if (this.#gatheredBytes >= FLUSH_BYTES) this.#flush();
  }

  readonly #flush = (): void => {
    const gathered = this.#gathered;
    if (!this.#socket || gathered.length === 0) return;
    this.#gathered = [];
    this.#gatheredBytes = 0;
    // A request's time runs from here: the code that made it may have kept the thread for long since.
    const sentAt = now();
    const frames: Buffer[] = [];
    let awaited: Outgoing[] | undefined;
    for (const outgoing of gathered) {
      const { frame } = outgoing;
      if (!frame) continue;
      frames.push(frame);
      outgoing.frame = undefined;
      outgoing.sentAt = sentAt;
      outgoing.end = this.written += frame.length;
      outgoing.bytesAhead = this.written - this.confirmed;
      if (frame.length >= LARGE_FRAME_BYTES) this.#noteLarge(frame.length);
      if (outgoing.onWritten) (awaited ??= []).push(outgoing);
    }
    const [first] = frames;
    if (!first) {
      this.#releaseHeld();
      return;
    }
    const bytes = frames.length === 1 ? first : Buffer.concat(frames);
    // A callback costs a task, so a write has one only if something waits, or may come to wait, for its end.
    if (!awaited && this.#held.length === 0 && this.#socket.writableLength + bytes.length < BACKED_UP_BYTES) {
      this.#socket.write(bytes);
      return;
    }
    this.#socket.write(bytes, (error) => {
      if (awaited) for (const { onWritten } of awaited) onWritten?.(error);
      if (!error) this.#releaseHeld();
    });
  };

  #noteLarge(size: number): void {
    this.#large = this.#large.filter((other) => other.size > size && other.end > this.confirmed);
    this.#large.push({ size, end: this.written });
  }

  #releaseHeld(): void {
    if (this.#held.length === 0) return;
    this.progressAt = now();
    for (let next; !this.#isBackedUp() && (next = this.#held.shift());) this.#gather(next);
  }
}
