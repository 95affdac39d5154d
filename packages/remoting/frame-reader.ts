import { type Command, decodeFrame, frameTooLarge, MAX_FRAME_BYTES } from './command';

/**
 * Cuts a byte stream into commands.
 *
 * Each frame is copied once, into memory of exactly its size. The caller can therefore read into one reused buffer,
 * and a frame that waits in a consumer's buffer holds only the bytes it is charged for.
 */
export class FrameReader {
  readonly #onCommand: (command: Command) => void;
  readonly #maxBytes: number;
  #length = 0;
  #lengthBytesRead = 0;
  #frame: Buffer | undefined;
  #filled = 0;

  constructor(onCommand: (command: Command) => void, maxBytes = MAX_FRAME_BYTES) {
    this.#onCommand = onCommand;
    this.#maxBytes = maxBytes;
  }

  /** Whether a frame has begun to arrive and is not complete. */
  get midFrame(): boolean {
    return this.#frame !== undefined;
  }

  /** Takes the first `size` bytes of `chunk`. Throws on a malformed or oversized frame; the stream is then unusable. */
  push(chunk: Buffer, size = chunk.length): void {
    for (let at = 0; at < size;) {
      if (this.#frame === undefined) {
        this.#length = this.#length * 256 + (chunk[at++] ?? 0);
        if (++this.#lengthBytesRead < 4) continue;
        if (this.#length + 4 > this.#maxBytes) throw frameTooLarge(this.#length + 4, this.#maxBytes);
        this.#frame = Buffer.allocUnsafeSlow(this.#length);
        this.#length = this.#lengthBytesRead = this.#filled = 0;
      }
      const frame = this.#frame;
      const count = Math.min(size - at, frame.length - this.#filled);
      chunk.copy(frame, this.#filled, at, at + count);
      at += count;
      this.#filled += count;
      if (this.#filled === frame.length) {
        this.#frame = undefined;
        this.#onCommand(decodeFrame(frame));
      }
    }
  }
}
