/**
 * The LZ4 block format. A block is a list of sequences: a token, literal bytes, then a match that repeats earlier
 * output. The token's two halves are their lengths, continued in further bytes when 15. The last has no match.
 */
import { bodyCorrupt } from './codec';

/** Short runs are copied in whole words, which may write this far past their end. */
export const OVERRUN_BYTES = 32;
/** What `decodeBlock` gives when the output does not fit. */
export const NO_ROOM = -1;

const MIN_MATCH = 4;
const MAX_DISTANCE = 0xffff;
/** From this length a native copy beats a loop. */
const LONG_RUN = 128;
/** Readers rely on a block's last match starting and ending at least this far from the end. */
const LAST_MATCH_START = 12;
const LAST_MATCH_END = 5;
const HASH_BITS = 12;

/** Bytes, with a view for reading and writing them a word at a time. */
export interface Memory {
  readonly bytes: Buffer;
  readonly view: DataView;
}

/** Pairs `bytes` with its view. */
export function memoryOf(bytes: Buffer): Memory {
  return { bytes, view: new DataView(bytes.buffer, bytes.byteOffset, bytes.length) };
}

/**
 * Decodes `input[at..end)` to `output[out..limit)` and gives where the output ends, or NO_ROOM.
 * Matches may reach back to `floor`. `output` must extend OVERRUN_BYTES past `limit`.
 */
export function decodeBlock(
  input: Memory,
  at: number,
  end: number,
  output: Memory,
  floor: number,
  out: number,
  limit: number,
): number {
  const source = input.view;
  const target = output.view;
  while (at < end) {
    const token = source.getUint8(at++);

    let length = token >>> 4;

    // Most sequences are short and far from either end, and need neither loops nor further checks.
    if (length < 15 && (token & 15) + MIN_MATCH <= 16 && end - at >= 18 && limit - out >= 32) {
      const distance = source.getUint16(at + length, true);
      if (distance >= 4 && distance <= out + length - floor) {
        if (length > 0) copy16(source, at, target, out);
        at += length + 2;
        out += length;
        copy16(target, out - distance, target, out);
        out += (token & 15) + MIN_MATCH;
        continue;
      }
    }

    if (length === 15) for (let more = 255; more === 255 && at < end; length += more) more = source.getUint8(at++);
    if (length > end - at) break;
    if (length > limit - out) return NO_ROOM;
    if (length < LONG_RUN && end - at >= length + 15) {
      for (let i = 0; i < length; i += 16) copy16(source, at + i, target, out + i);
    } else {
      input.bytes.copy(output.bytes, out, at, at + length);
    }
    at += length;
    out += length;
    if (at === end) return out;
    if (end - at < 2) break;

    const distance = source.getUint16(at, true);
    at += 2;
    if (distance === 0 || distance > out - floor) throw bodyCorrupt('LZ4', 'a match points outside the output');
    length = token & 15;
    if (length === 15) for (let more = 255; more === 255 && at < end; length += more) more = source.getUint8(at++);
    length += MIN_MATCH;
    if (length > limit - out) return NO_ROOM;
    let from = out - distance;
    const matchEnd = out + length;
    if (length >= LONG_RUN) {
      // A match may overlap its own output; each pass then doubles what can be copied.
      while (out < matchEnd) {
        const count = Math.min(out - from, matchEnd - out);
        output.bytes.copyWithin(out, from, from + count);
        out += count;
      }
    } else if (distance >= 4) {
      for (; out < matchEnd; out += 16, from += 16) copy16(target, from, target, out);
    } else {
      while (out < matchEnd) target.setUint8(out++, target.getUint8(from++));
    }
    out = matchEnd;
  }
  throw bodyCorrupt('LZ4', 'a block ends inside a sequence');
}

/** Goes a word at a time, so the two ranges may overlap if they start at least four bytes apart. */
function copy16(source: DataView, from: number, target: DataView, to: number): void {
  target.setInt32(to, source.getInt32(from, true), true);
  target.setInt32(to + 4, source.getInt32(from + 4, true), true);
  target.setInt32(to + 8, source.getInt32(from + 8, true), true);
  target.setInt32(to + 12, source.getInt32(from + 12, true), true);
}

/** The most that `encodeBlock` writes for `size` bytes. */
export function maxEncodedSize(size: number): number {
  return size + Math.ceil(size / 255) + 16;
}

/** Where each hash of four bytes was last seen. */
const lastSeen = new Int32Array(1 << HASH_BITS);

/** Encodes `input[start..end)` to `output` from `out`, taking the first match found, and gives where it ends. */
export function encodeBlock(input: Memory, start: number, end: number, output: Buffer, out: number): number {
  const source = input.view;
  lastSeen.fill(start);
  let pending = start;
  for (let at = start + 1; at <= end - LAST_MATCH_START;) {
    const word = source.getInt32(at, true);
    const hash = Math.imul(word, 0x9e3779b1) >>> (32 - HASH_BITS);
    const from = lastSeen[hash] ?? start;
    lastSeen[hash] = at;
    if (at - from > MAX_DISTANCE || source.getInt32(from, true) !== word) {
      // Longer strides pass quickly over data that does not compress.
      at += 1 + ((at - pending) >>> 6);
      continue;
    }
    const longest = end - LAST_MATCH_END - at;
    let length = MIN_MATCH;
    while (length < longest && source.getUint8(from + length) === source.getUint8(at + length)) length++;
    out = writeLiterals(input, pending, at, length - MIN_MATCH, output, out);
    output[out++] = at - from;
    output[out++] = (at - from) >>> 8;
    out = writeLongLength(length - MIN_MATCH, output, out);
    pending = at += length;
  }
  return writeLiterals(input, pending, end, 0, output, out);
}

function writeLiterals(input: Memory, at: number, end: number, matchCode: number, output: Buffer, out: number): number {
  output[out] = (Math.min(end - at, 15) << 4) | Math.min(matchCode, 15);
  out = writeLongLength(end - at, output, out + 1);
  if (end - at >= LONG_RUN) return out + input.bytes.copy(output, out, at, end);
  while (at < end) output[out++] = input.view.getUint8(at++);
  return out;
}

function writeLongLength(length: number, output: Buffer, out: number): number {
  for (let rest = length - 15; rest >= 0; rest -= 255) output[out++] = Math.min(rest, 255);
  return out;
}
