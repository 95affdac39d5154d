import fc from 'fast-check';
import { decodeList, encodeList, isListed, joinRanges, MAX_LIST_WORDS, wordCountOf } from './finished-list';

const seeded = { seed: 20, numRuns: 200 };
const length = fc.oneof(fc.integer({ min: 1, max: 3 }), fc.integer({ min: 1, max: 2 ** 31 }));

function listOf(offset, lengths, storeTimestamp = 1_800_000_000_000) {
  let end = offset - 1;
  const ranges = lengths.map(([gap, size]) => ({ from: (end += gap), to: (end += size) }));
  return { offset, newest: { offset: end + 1, storeTimestamp }, ranges };
}

const lists = fc
  .tuple(fc.integer({ min: 0, max: 2 ** 50 }), fc.array(fc.tuple(length, length), { maxLength: 60, size: 'max' }))
  .map(([offset, lengths]) => listOf(offset, lengths));

test('a list comes back as it was, from numbers that a broker can store', () => {
  const roundTrip = (list) => {
    const { header, words } = encodeList(list);
    expect([header, ...words].every((word) => Number.isSafeInteger(word) && word >= 0)).toBe(true);
    expect(wordCountOf(header)).toBe(words.length);
    expect(decodeList(header, words)).toEqual(list);
  };
  fc.assert(fc.property(lists, roundTrip), seeded);
});

test('a list with a wrong word is not used', () => {
  const damage = (list, pick) => {
    const { header, words } = encodeList(list);
    words[pick % words.length]++;
    expect(decodeList(header, words)).toBeUndefined();
  };
  fc.assert(fc.property(lists, fc.nat(), damage), seeded);
});

test('a list that is too long keeps its first ranges', () => {
  const list = listOf(0, Array(60_000).fill([1, 1]));
  const { header, words } = encodeList(list);
  const { ranges } = decodeList(header, words);
  expect(words.length).toBe(MAX_LIST_WORDS - 1);
  expect(ranges.length).toBeGreaterThan(50_000);
  expect(ranges.at(-1)).toEqual(list.ranges[ranges.length - 1]);
});

test('joined ranges list exactly the offsets that were in one, and no message that was stored later', () => {
  const offsets = Array.from({ length: 42 }, (_, offset) => offset);
  const check = (given, start) => {
    const list = { offset: start, newest: { offset: 40, storeTimestamp: 5 }, ranges: joinRanges(given, start) };
    expect(offsets.filter((offset) => isListed(list, offset, 5))).toEqual(
      offsets.filter((offset) => offset >= start && given.some(({ from, to }) => from <= offset && offset < to)),
    );
    expect(offsets.filter((offset) => isListed(list, offset, 6))).toEqual([]);
  };
  fc.assert(fc.property(fc.array(fc.record({ from: fc.nat(40), to: fc.nat(40) })), fc.nat(20), check), seeded);
});
