import fc from 'fast-check';
import Long from 'long';
import { RocketMQError } from '../support/errors';
import { decodeHandle, decodeOffsetBits, encodeHandle, encodeOffsetBits, topicOfPopRetries } from './checkpoint';
import { describePopped, splitPopReply } from './pop-reply';
import { encodeRecord } from './record';

const SEEDED = { seed: 17, numRuns: 200 };
const ascending = (a, b) => a - b;
const anyOffset = fc.oneof(fc.nat(3), fc.nat(2 ** 31 - 1), fc.integer({ min: 2 ** 40, max: 2 ** 52 }));
const anySteps = fc.uniqueArray(fc.nat(800), { minLength: 1, maxLength: 32 }).map((steps) => steps.sort(ascending));
const anyTimes = fc.record({ popTime: fc.nat(), invisibleTime: fc.nat(), reviveQid: fc.nat(999) });
const anyPlace = fc.record({ retryKind: fc.constantFrom(0, 1, 2), queueId: fc.nat(2), startOffset: anyOffset });

const recordAt = (queueId, queueOffset, sysFlag = 0) =>
  encodeRecord({
    ...{ topic: 't', queueId, queueOffset, sysFlag, flag: 0, commitLogOffset: Long.ZERO, reconsumeTimes: 0 },
    ...{ bornTimestamp: 1, storeTimestamp: 2, bornHost: '127.0.0.1:1', storeHost: '127.0.0.1:2' },
    ...{ body: Buffer.from(String(queueOffset)), properties: '' },
  });

const anyReply = fc
  .tuple(anyTimes, fc.boolean(), fc.array(fc.tuple(anyPlace, anySteps, fc.nat(5)), { minLength: 1, maxLength: 4 }))
  .map(([times, orderly, drawn]) => {
    const parts = drawn.map(([place, steps, count], index) => {
      const checkpoint = { ...place, ...times, ...(orderly && { retryKind: 0, queueId: index }) };
      const offsets = steps.map((step) => place.startOffset + step);
      const records = Buffer.concat(offsets.map((offset) => recordAt(checkpoint.queueId, offset)));
      return {
        checkpoint,
        offsets,
        records,
        earlierPops: orderly ? steps.map((step) => (count + step) % 3) : undefined,
      };
    });
    const header = { ...times, restNum: 0, ...describePopped(parts) };
    return { parts, header, body: Buffer.concat(parts.map(({ records }) => records)) };
  });

test('a pop reply splits into its queues, also where a retry has the queue id and offset of another message', () => {
  fc.assert(
    fc.property(anyReply, ({ parts, header, body }) => {
      const plain = (list) => list.map((part) => ({ ...part, records: part.records.toString('hex') }));
      expect(plain(splitPopReply(header, body))).toEqual(plain(parts));
    }),
    SEEDED,
  );
});

test('a reply whose records are cut short, or do not match its header, is refused', () => {
  fc.assert(
    fc.property(anyReply, fc.nat(), ({ header, body }, cut) => {
      expect(() => splitPopReply(header, body.subarray(0, cut % body.length))).toThrow(RocketMQError);
      expect(() => splitPopReply(header, Buffer.concat([body, recordAt(0, 0)]))).toThrow(RocketMQError);
      expect(() => splitPopReply({ ...header, msgOffsetInfo: undefined }, body)).toThrow(RocketMQError);
      expect(() => splitPopReply({ ...header, startOffsetInfo: '3 0 0' }, body)).toThrow(RocketMQError);
    }),
    SEEDED,
  );
});

test('a reply that holds an inner batch is refused', () => {
  const times = { popTime: 1, invisibleTime: 1, reviveQid: 0, restNum: 0, startOffsetInfo: '0 0 0' };
  expect(() => splitPopReply({ ...times, msgOffsetInfo: '0 0 0' }, recordAt(0, 0, 0xc0))).toThrow(/Use pull mode/);
});

test('a handle keeps every field of its checkpoint', () => {
  fc.assert(
    fc.property(anyPlace, anyTimes, anyOffset, (place, times, offset) => {
      const checkpoint = { ...place, ...times };
      expect(decodeHandle(encodeHandle(checkpoint, 'b', offset))).toEqual({ ...checkpoint, brokerName: 'b' });
    }),
    SEEDED,
  );
  for (const bad of ['', '1 2 3', '1 2 3 4 5 b 0 0', 'x 2 3 4 0 b 0 0']) expect(() => decodeHandle(bad)).toThrow(/POP/);
});

test("offsets survive the bit set, which is Java's", () => {
  fc.assert(
    fc.property(anyOffset, anySteps, (start, steps) => {
      const offsets = steps.map((step) => start + step);
      expect(decodeOffsetBits(start, encodeOffsetBits(start, offsets.toReversed()))).toEqual(offsets);
    }),
    SEEDED,
  );
  expect([...Buffer.from(encodeOffsetBits(10, [10, 12, 19]), 'base64')]).toEqual([0b101, 0b10]);
});

test.each([
  ['%RETRY%g_orders', 'orders'],
  ['%RETRY%g+a_b', 'a_b'],
  ['%RETRY%g', undefined],
  ['%RETRY%other_orders', undefined],
  ['g_orders', undefined],
])('%s holds the POP retries of %s for the group g', (stored, topic) => {
  expect(topicOfPopRetries('g', stored)).toBe(topic);
});
