import fc from 'fast-check';
import { LimitExceededError, ProtocolError, RocketMQError } from '../support/errors';
import { entriesOf, parseBody, serializeBody } from './json';

const seeded = { seed: 1, numRuns: 300 };
const parse = (text) => parseBody(Buffer.from(text));
const queue = (queueId) => ({ brokerName: 'b', queueId, topic: 't' });

const { value: dialect } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(fc.constant(null), fc.boolean(), fc.maxSafeInteger(), fc.string({ unit: 'binary' })),
    fc.bigInt(2n ** 53n, 2n ** 63n).chain((big) => fc.constantFrom(big, -big)),
    fc.array(tie('value'), { maxLength: 4 }),
    fc.dictionary(fc.string(), tie('value'), { maxKeys: 4, noNullPrototype: true }),
    fc.array(fc.tuple(fc.nat().map(queue), tie('value')), { minLength: 1, maxLength: 3 }).map((rows) => new Map(rows)),
  ),
}));

test('whatever is written reads back the same', () => {
  fc.assert(
    fc.property(dialect, (value) => {
      expect(parseBody(serializeBody(value))).toEqual(value);
    }),
    seeded,
  );
});

test('standard JSON reads as JSON.parse reads it, however it is spaced', () => {
  const rounded = (_, value) => (typeof value === 'bigint' ? Number(value) : value);
  fc.assert(
    fc.property(fc.jsonValue({ stringUnit: 'binary' }), fc.constantFrom('', ' ', '\t\r\n'), (value, indent) => {
      expect(JSON.stringify(parse(JSON.stringify(value, null, indent)), rounded)).toBe(JSON.stringify(value));
    }),
    seeded,
  );
});

test('a body cut anywhere is refused', () => {
  fc.assert(
    fc.property(dialect, fc.nat(), (value, cut) => {
      const body = serializeBody({ value });
      expect(() => parseBody(body.subarray(0, cut % body.length))).toThrow(ProtocolError);
    }),
    seeded,
  );
});

test('a damaged body gives a value or a typed error', () => {
  fc.assert(
    fc.property(dialect, fc.nat(), fc.constantFrom(...'{}[]:,"\\-e.0 \0'), (value, at, char) => {
      const body = serializeBody({ value });
      body.write(char, at % body.length);
      try {
        parseBody(body);
      } catch (error) {
        expect(error).toBeInstanceOf(RocketMQError);
      }
    }),
    seeded,
  );
});

test('integer keys are written bare and read as strings', () => {
  const text = '{"brokerAddrs":{0:"a",-1:"b"}}';
  const brokerAddrs = new Map().set(0, 'a').set(-1, 'b');
  expect(serializeBody({ brokerAddrs, absent: undefined }).toString()).toBe(text);
  expect(parse(text)).toEqual({ brokerAddrs: { '0': 'a', '-1': 'b' } });
});

test('object keys are written as the broker writes them, and entriesOf reads empty tables too', () => {
  const text = '{"offsetTable":{{"brokerName":"b","queueId":0,"topic":"t"}:12}}';
  expect(serializeBody({ offsetTable: new Map([[queue(0), 12]]) }).toString()).toBe(text);
  expect(entriesOf(parse(text).offsetTable)).toEqual([[queue(0), 12]]);
  expect(entriesOf(parse('{}'))).toEqual([]);
  expect(entriesOf(undefined)).toEqual([]);
});

test('integers past 2^53 are never rounded', () => {
  expect(parse('[9007199254740991,9007199254740993,-9223372036854775808,0.0]')).toEqual([
    9007199254740991,
    9007199254740993n,
    -9223372036854775808n,
    0,
  ]);
});

test('references lead to the same instance', () => {
  const body = parse(
    String.raw`{"t":{"broker-a":[{"n":1}],"next":{"$ref":"$.t.broker\\-a[0]"},"self":{"$ref":"@"},"up":{"$ref":".."}},
      "root":{"$ref":"$"},"keyed":{{"$ref":"$.t.next"}:5}}`,
  );
  expect(body.t.next).toBe(body.t['broker-a'][0]);
  expect(body.t.self).toBe(body.t);
  expect(body.t.up).toBe(body);
  expect(body.root).toBe(body);
  expect(body.keyed.get(body.t.next)).toBe(5);
});

test('a __proto__ key is an ordinary key', () => {
  const body = parse('{"__proto__":{"admin":true}}');
  expect(Object.keys(body)).toEqual(['__proto__']);
  expect(body.admin).toBeUndefined();
});

test.each([
  ...['', '{"a":1}x', '{"a":1,}', '[1 2]', '{a:1}', '01', '1.', '"\\x"', '"\n"', '{"a":1,{}:2}'],
  ...['{"$ref":"$"}', '[{"$ref":"$[3]"}]', '{"a":{"$ref":"$.__proto__"}}', '{"a":{"$ref":"$.constructor"}}'],
])('%j is refused', (text) => {
  expect(() => parse(text)).toThrow(ProtocolError);
});

test('deep nesting, cycles and endless integers meet a limit', () => {
  const cycle = [];
  cycle.push(cycle);
  expect(() => serializeBody(cycle)).toThrow(LimitExceededError);
  for (const char of '[{9') expect(() => parse(char.repeat(1e6))).toThrow(LimitExceededError);
});

test('a long string of escapes does not exhaust the stack', () => {
  const text = '"\\'.repeat(500_000);
  expect(parseBody(serializeBody(text)) === text).toBe(true);
});
