import { createHash } from 'node:crypto';
import type { Landmark } from './landmark';

/** The offsets from `from` up to, but not including, `to`. */
export interface OffsetRange {
  readonly from: number;
  readonly to: number;
}

/** The messages of a queue that have finished, although its committed offset could not pass them. */
export interface FinishedList {
  /** The committed offset. The list says nothing about a queue that starts anywhere else. */
  readonly offset: number;
  /** A message that is no older than any in the list. If it is gone, the offsets may belong to other messages. */
  readonly newest: Landmark;
  /** In order, from `offset` on. */
  readonly ranges: readonly OffsetRange[];
}

/** The most numbers that a list is stored in, its header included. */
export const MAX_LIST_WORDS = 4096;
const WORD_BITS = 52;
const CHECKSUM_BYTES = 5;
const CHECKSUM_RANGE = 2 ** (8 * CHECKSUM_BYTES);

/** Sorts and joins ranges, and drops what lies below `offset`. */
export function joinRanges(ranges: readonly OffsetRange[], offset: number): OffsetRange[] {
  const joined: { from: number; to: number }[] = [];
  for (const range of ranges.toSorted((a, b) => a.from - b.from)) {
    const [from, last] = [Math.max(range.from, offset), joined.at(-1)];
    if (range.to <= from) continue;
    if (last && from <= last.to) last.to = Math.max(last.to, range.to);
    else joined.push({ from, to: range.to });
  }
  return joined;
}

/** Whether the list has this message. One that was stored after the list was made only has the same offset. */
export function isListed({ ranges, newest }: FinishedList, offset: number, storeTimestamp: number): boolean {
  let [low, high] = [0, ranges.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((ranges[middle] as OffsetRange).to <= offset) low = middle + 1;
    else high = middle;
  }
  return (ranges[low]?.from ?? Infinity) <= offset && storeTimestamp <= newest.storeTimestamp;
}

/**
 * Packs a list into numbers that a broker can store as offsets. Each gap and each range is written as its length, in
 * Elias gamma code: a few bits for each message at worst. Ranges for which there is no room are left out.
 * The header has the number of words and their checksum, so a list that is only partly stored is never used.
 */
export function encodeList({ offset, newest, ranges }: FinishedList): { header: number; words: number[] } {
  let bits = [offset, newest.offset, newest.storeTimestamp].map(toGamma).join('');
  let end = offset;
  for (const { from, to } of ranges) {
    const next = toGamma(from - end) + toGamma(to - from - 1);
    if (bits.length + next.length > (MAX_LIST_WORDS - 1) * WORD_BITS) break;
    bits += next;
    end = to;
  }
  const words: number[] = [];
  for (let at = 0; at < bits.length; at += WORD_BITS)
    words.push(parseInt(bits.slice(at, at + WORD_BITS).padEnd(WORD_BITS, '0'), 2));
  return { header: headerOf(words), words };
}

/** How many words follow this header. */
export function wordCountOf(header: number): number {
  return Math.floor(header / CHECKSUM_RANGE) % MAX_LIST_WORDS;
}

/** Undefined if the words are not the ones that the header was made for. */
export function decodeList(header: number, words: readonly number[]): FinishedList | undefined {
  if (header !== headerOf(words)) return undefined;
  const bits = words.map((word) => word.toString(2).padStart(WORD_BITS, '0')).join('');
  const numbers: number[] = [];
  for (let at = 0, first; (first = bits.indexOf('1', at)) >= 0;) {
    at = 2 * first - at + 1;
    numbers.push(parseInt(bits.slice(first, at), 2) - 1);
  }
  const [offset = 0, newestOffset = 0, storeTimestamp = 0] = numbers;
  const ranges: OffsetRange[] = [];
  for (let index = 3; index + 1 < numbers.length; index += 2) {
    const from = (ranges.at(-1)?.to ?? offset) + (numbers[index] as number);
    ranges.push({ from, to: from + (numbers[index + 1] as number) + 1 });
  }
  return { offset, newest: { offset: newestOffset, storeTimestamp }, ranges };
}

/** The binary digits of `value + 1`, after one zero for each digit but the first. */
function toGamma(value: number): string {
  const digits = (value + 1).toString(2);
  return digits.padStart(2 * digits.length - 1, '0');
}

function headerOf(words: readonly number[]): number {
  const checksum = createHash('sha256').update(words.join()).digest().readUIntBE(0, CHECKSUM_BYTES);
  return words.length * CHECKSUM_RANGE + checksum;
}
