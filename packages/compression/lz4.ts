/** The LZ4 frame format: a header, blocks that each follow their size, and a size of zero. */
import { bodyCorrupt, bodyTooLarge, type Codec } from './codec';
import { decodeBlock, encodeBlock, maxEncodedSize, type Memory, memoryOf, NO_ROOM, OVERRUN_BYTES } from './lz4-block';
import { xxhash32 } from './xxhash32';

const MAGIC = 0x184d2204;
/** The magic of frames that hold no content, without its lowest four bits. */
const SKIPPABLE_MAGIC = 0x184d2a5;
const Flag = { VERSION_1: 0x40, INDEPENDENT: 0x20, BLOCK_SUMS: 0x10, SIZE: 0x08, CONTENT_SUM: 0x04 } as const;
const OPTIONAL_FLAGS = Flag.INDEPENDENT | Flag.BLOCK_SUMS | Flag.SIZE | Flag.CONTENT_SUM;
/** Set in the size of a block that is stored as it is. */
const STORED = 0x80000000;

/** Independent blocks of 64 KiB and no checksums. Java's reader allocates two whole blocks for every message. */
const HEADER = Buffer.from('04224d18604082', 'hex');
const BLOCK_BYTES = 64 * 1024;

const MAX_KEPT_SCRATCH_BYTES = 16 * 1024 * 1024;
/** Java's frames do not state their size, so output is gathered here and copied out. */
let scratch = memoryOf(Buffer.alloc(0));

/** LZ4 frames, as the Java client writes and reads them. */
export const lz4: Codec = {
  inflate: (body, maxBytes) => new FrameDecoder(body, maxBytes).decode(),

  compress(body) {
    const input = memoryOf(body);
    const blocks = Math.ceil(body.length / BLOCK_BYTES);
    const frame = Buffer.allocUnsafe(HEADER.length + 4 * blocks + maxEncodedSize(body.length) + 4);
    let out = HEADER.copy(frame);
    for (let start = 0; start < body.length; start += BLOCK_BYTES) {
      const end = Math.min(start + BLOCK_BYTES, body.length);
      const size = encodeBlock(input, start, end, frame, out + 4) - (out + 4);
      const smaller = size < end - start;
      out = frame.writeUInt32LE(smaller ? size : STORED + end - start, out);
      out += smaller ? size : body.copy(frame, out, start, end);
    }
    return frame.subarray(0, frame.writeUInt32LE(0, out));
  },
};

class FrameDecoder {
  readonly #input: Memory;
  readonly #maxBytes: number;
  #output = scratch;
  #at = 0;
  #out = 0;

  constructor(body: Buffer, maxBytes: number) {
    this.#input = memoryOf(body);
    this.#maxBytes = maxBytes;
  }

  decode(): Buffer {
    do {
      const magic = this.#word();
      if (magic === MAGIC) this.#frame();
      else if (magic >>> 4 === SKIPPABLE_MAGIC) this.#skip(this.#word());
      else throw bodyCorrupt('LZ4', 'a frame does not start with the LZ4 magic number');
    } while (this.#at < this.#input.bytes.length);
    const body = Buffer.allocUnsafe(this.#out);
    this.#output.bytes.copy(body, 0, 0, this.#out);
    return body;
  }

  #frame(): void {
    const { flags, blockBytes, statedSize } = this.#header();
    const start = this.#out;
    for (let size = this.#word(); size !== 0; size = this.#word()) {
      const length = size & ~STORED;
      if (length > blockBytes) throw bodyCorrupt('LZ4', 'a block is larger than its frame allows');
      const at = this.#skip(length);
      if (flags & Flag.BLOCK_SUMS) this.#verify(this.#input, at, at + length);
      this.#block(at, at + length, size >= STORED, flags & Flag.INDEPENDENT ? this.#out : start, blockBytes);
    }
    if (flags & Flag.CONTENT_SUM) this.#verify(this.#output, start, this.#out);
    if (statedSize !== 0 && statedSize !== this.#out - start) throw bodyCorrupt('LZ4', 'its stated size is wrong');
  }

  /** A `statedSize` of 0 means unknown. */
  #header(): { flags: number; blockBytes: number; statedSize: number } {
    const { view } = this.#input;
    const start = this.#skip(2);
    const flags = view.getUint8(start);
    const sizeCode = view.getUint8(start + 1);
    if ((flags & ~OPTIONAL_FLAGS) !== Flag.VERSION_1 || (sizeCode & ~0x30) !== 0x40) {
      throw bodyCorrupt('LZ4', 'its header names a dictionary or an unknown feature');
    }
    const statedSize = flags & Flag.SIZE ? Number(view.getBigUint64(this.#skip(8), true)) : 0;
    const end = this.#skip(1);
    if (view.getUint8(end) !== ((xxhash32(view, start, end) >>> 8) & 0xff)) {
      throw bodyCorrupt('LZ4', 'its header checksum is wrong');
    }
    if (statedSize > this.#maxBytes) throw bodyTooLarge(this.#maxBytes);
    return { flags, blockBytes: 1 << (8 + 2 * (sizeCode >>> 4)), statedSize };
  }

  #block(at: number, end: number, stored: boolean, floor: number, blockBytes: number): void {
    const limit = Math.min(this.#out + blockBytes, this.#maxBytes);
    this.#reserve(limit + OVERRUN_BYTES);
    let out = NO_ROOM;
    if (!stored) out = decodeBlock(this.#input, at, end, this.#output, floor, this.#out, limit);
    else if (end - at <= limit - this.#out)
      out = this.#out + this.#input.bytes.copy(this.#output.bytes, this.#out, at, end);
    if (out === NO_ROOM) {
      throw limit === this.#maxBytes ? bodyTooLarge(limit) : bodyCorrupt('LZ4', 'a block inflates past its own limit');
    }
    this.#out = out;
  }

  #reserve(size: number): void {
    const { bytes } = this.#output;
    if (size <= bytes.length) return;
    const grown = Buffer.allocUnsafeSlow(Math.min(Math.max(size, 2 * bytes.length), this.#maxBytes + OVERRUN_BYTES));
    bytes.copy(grown, 0, 0, this.#out);
    this.#output = memoryOf(grown);
    if (grown.length <= MAX_KEPT_SCRATCH_BYTES) scratch = this.#output;
  }

  #verify({ view }: Memory, start: number, end: number): void {
    if (this.#word() !== xxhash32(view, start, end)) throw bodyCorrupt('LZ4', 'a checksum is wrong');
  }

  #word(): number {
    return this.#input.view.getUint32(this.#skip(4), true);
  }

  /** Passes `length` bytes and gives where they start. */
  #skip(length: number): number {
    if (length > this.#input.bytes.length - this.#at) throw bodyCorrupt('LZ4', 'it is cut short');
    this.#at += length;
    return this.#at - length;
  }
}
