import { inspect } from 'node:util';
import fc from 'fast-check';
import Long from 'long';
import { RocketMQError } from '../support/errors';
import { decodeBatch, encodeBatch } from './batch';
import { int, maybe, readFields, text } from './fields';
import { decodeHost, encodeHost } from './host';
import { MessageExt } from './message-ext';
import { Namespace } from './names';
import { decodeProperties, encodeProperties, propertyReader } from './properties';
import { decodeRecords, encodeRecord } from './record';
import { RecordSet } from './record-set';

const SEEDED = { seed: 11, numRuns: 200 };
const bytes = fc.uint8Array().map((array) => Buffer.from(array));
const host = fc
  .tuple(fc.oneof(...[4, 16].map((size) => fc.uint8Array({ minLength: size, maxLength: size }))), fc.nat(65_535))
  .map(([ip, port]) => Buffer.from([...ip, 0, 0, port >> 8, port]));
const word = fc.oneof(fc.string({ unit: 'grapheme', minLength: 1 }), fc.constantFrom('TAGS', 'XTAGS', '__proto__'));
const anyProperties = fc.dictionary(word, word, { noNullPrototype: true });
const anyEntry = { flag: fc.integer(), body: bytes, properties: anyProperties.map(encodeProperties) };
const anyRecord = fc
  .record({
    ...anyEntry,
    topic: fc.oneof(fc.stringMatching(/^\w{1,20}$/), fc.constantFrom(...[127, 128, 300].map((n) => 't'.repeat(n)))),
    queueId: fc.nat(),
    queueOffset: fc.maxSafeNat(),
    commitLogOffset: fc.bigInt(0n, 2n ** 63n - 1n).map((value) => Long.fromBigInt(value)),
    bornTimestamp: fc.maxSafeNat(),
    bornHost: host.map(decodeHost),
    storeTimestamp: fc.maxSafeNat(),
    storeHost: host.map(decodeHost),
    reconsumeTimes: fc.nat(),
  })
  .map((it) => ({ ...it, sysFlag: (it.bornHost[0] === '[' ? 0x10 : 0) | (it.storeHost[0] === '[' ? 0x20 : 0) }));

const stored = ({ properties = {}, body = '', ...fields }) =>
  encodeRecord({
    ...{ topic: 'orders', queueId: 0, flag: 0, queueOffset: 0, commitLogOffset: Long.ZERO, sysFlag: 0 },
    ...{ bornTimestamp: 1, bornHost: '10.0.0.1:1', storeTimestamp: 2, storeHost: '10.0.0.2:10911', reconsumeTimes: 0 },
    ...{ body: Buffer.from(body), properties: encodeProperties(properties), ...fields },
  });

function messagesIn(records, { topic = 'orders', tags = [], namespace, from = 0 } = {}) {
  const queue = { topic, brokerName: 'broker-a', queueId: 0 };
  const set = new RecordSet(Buffer.concat(records), { queue, namespace: new Namespace(namespace), tags });
  set.dropBefore(from);
  return set.positions.map((_, index) => MessageExt.decode(set, index, 1024));
}

test('records come back as written, with either kind of host and of topic length', () => {
  const property = fc.property(fc.array(anyRecord, { maxLength: 3 }), (records) => {
    expect(decodeRecords(Buffer.concat(records.map(encodeRecord)))).toEqual(records);
  });
  fc.assert(property, SEEDED);
  const magicOf = (length) => stored({ topic: 't'.repeat(length) }).toString('hex', 4, 8);
  expect([127, 128].map(magicOf)).toEqual(['daa320a7', 'daa320ab']);
});

test('hosts keep their bytes, and are written as people write them', () => {
  fc.assert(
    fc.property(host, (wire) => encodeHost(decodeHost(wire)).equals(wire)),
    SEEDED,
  );
  const spellings = ['0:0:0:0:0:0:0:1:80', '[2001:DB8::0:1]:80', '[::ffff:1.2.3.4]:80'];
  expect(spellings.map((it) => decodeHost(encodeHost(it)))).toEqual(['[::1]:80', '[2001:db8::1]:80', spellings[2]]);
});

test('a record or batch that is cut short anywhere is refused', () => {
  const property = fc.property(anyRecord, fc.nat(), (record, point) => {
    const cut = (whole) => whole.subarray(0, 1 + (point % (whole.length - 1)));
    expect(() => decodeRecords(cut(encodeRecord(record)))).toThrow('cut short');
    expect(() => decodeBatch(cut(encodeBatch([record])))).toThrow('cut short');
  });
  fc.assert(property, SEEDED);
});

test('a damaged record is refused with one of our errors, or else every field of it can be read', () => {
  const outcomes = new Set();
  const property = fc.property(anyRecord, fc.nat(130), fc.nat(255), (record, at, byte) => {
    const wire = encodeRecord({ ...record, topic: 't' });
    // The compressed bit is another codec's business.
    wire[at % wire.length] = at === 39 ? byte & 0xfe : byte;
    let messages = [];
    try {
      messages = messagesIn([wire]);
    } catch (error) {
      expect(error).toBeInstanceOf(RocketMQError);
    }
    outcomes.add(JSON.parse(JSON.stringify(messages)).length);
  });
  fc.assert(property, { ...SEEDED, numRuns: 1000 });
  expect(outcomes).toEqual(new Set([0, 1]));
});

test('a commit log offset of 2^53+1 is exact, and a queue offset past 2^53 is an error', () => {
  const [message] = messagesIn([
    stored({ commitLogOffset: Long.fromBigInt(2n ** 53n + 1n), queueOffset: 2 ** 53 - 1 }),
  ]);
  expect(message.toJSON()).toMatchObject({
    commitLogOffset: '9007199254740993',
    offsetMsgId: '0A00000200002A9F0020000000000001',
    queueOffset: Number.MAX_SAFE_INTEGER,
  });
  expect(() => messagesIn([stored({ queueOffset: 2 ** 53 })])).toThrow('past 2^53');
  expect(() => readFields({ offset: int }, { offset: '9007199254740993' })).toThrow('past 2^53');
});

test('a header field that is missing or not a number is named', () => {
  const schema = { topic: text, queueId: maybe(int) };
  expect(readFields(schema, { topic: 't', other: 'x' })).toEqual({ topic: 't' });
  expect(() => readFields(schema, {})).toThrow('topic is missing');
  expect(() => readFields(schema, { topic: 't', queueId: '1.5' })).toThrow('queueId is not a whole number');
});

test('each entry of an inner batch is a message, with its own offset, flag, body and properties', () => {
  const property = fc.property(fc.array(fc.record(anyEntry), { minLength: 1 }), fc.nat(5), (entries, skip) => {
    const batch = stored({ sysFlag: 0xc0, queueOffset: 10, body: encodeBatch(entries), bornHost: '[::1]:1' });
    const after = stored({ queueOffset: 10 + entries.length });
    const expected = [...entries, { flag: 0, body: Buffer.alloc(0), properties: '' }].map((entry, index) => [
      ...[10 + index, entry.flag, entry.body, decodeProperties(entry.properties)],
    ]);
    const messages = messagesIn([stored({ queueOffset: 9 }), batch, after], { from: 10 + skip });
    expect(messages.map((it) => [it.queueOffset, it.flag, it.body, it.properties])).toEqual(expected.slice(skip));
  });
  fc.assert(property, { ...SEEDED, numRuns: 100 });
});

test('properties come back as written, whole or one at a time', () => {
  const property = fc.property(anyProperties, word, (properties, other) => {
    const joined = encodeProperties(properties);
    expect(Object.entries(decodeProperties(joined))).toEqual(Object.entries(properties));
    for (const name of [...Object.keys(properties), other]) {
      const expected = Object.hasOwn(properties, name) ? properties[name] : undefined;
      expect([joined, joined.slice(0, -1)].map(propertyReader(name))).toEqual([expected, expected]);
    }
  });
  fc.assert(property, SEEDED);
  expect(decodeProperties('\u0001nameless\u0002empty\u0001\u0002junk\u0002a\u0001b')).toEqual({ a: 'b' });
});

test('tags are compared exactly, though their hashes are equal', () => {
  const records = ['Aa', 'BB', undefined, 'aa'].map((TAGS, queueOffset) =>
    stored({ queueOffset, properties: { TAGS } }),
  );
  expect(messagesIn(records, { tags: ['BB'] }).map((message) => message.queueOffset)).toEqual([1]);
});

test('a retry has its first topic, without the namespace, and prints readably', () => {
  const properties = { RETRY_TOPIC: 'ns%orders', REAL_TOPIC: '%RETRY%ns%billing', KEYS: 'a  键 ', UNIQ_KEY: 'ID' };
  const [message] = messagesIn([stored({ properties, body: [0xff] })], { topic: '%RETRY%billing', namespace: 'ns' });
  const fields = { topic: 'orders', keys: ['a', '键'], msgId: 'ID', bodyEncoding: 'base64', body: '/w==' };
  expect(message.toJSON()).toMatchObject({
    ...fields,
    properties: { RETRY_TOPIC: 'orders', REAL_TOPIC: '%RETRY%billing' },
  });
  expect(inspect(message)).toContain("msgId: 'ID'");
});
