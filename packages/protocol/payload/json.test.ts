import fc from 'fast-check';
import Long from 'long';
import { z } from 'zod';
import { MockCluster } from '../../../test-broker';
import { jsonConverter } from '../../container';
import { InvalidPayloadError } from './schema';
import { bodyOrJson, writeJson } from './write-json';

const SEEDED = { seed: 21, numRuns: 300 };
const Order = z.object({ id: z.coerce.bigint(), items: z.array(z.string()).default([]) });

async function received(body: string) {
  await using cluster = await MockCluster.start();
  cluster.publish({ topic: 'orders', body });
  return cluster.messages('orders')[0];
}

test('what has no bigint is written as JSON.stringify writes it', () => {
  fc.assert(
    fc.property(fc.jsonValue(), (value) => writeJson(value) === JSON.stringify(value)),
    SEEDED,
  );
  expect(writeJson({ at: new Date(0), none: undefined, odd: { __isLong__: true } })).toBe(
    '{"at":"1970-01-01T00:00:00.000Z","odd":{"__isLong__":true}}',
  );
});

test('a large integer comes back as it was written, wherever it stands', () => {
  const large = fc.oneof(fc.bigInt(2n ** 53n, 2n ** 70n), fc.bigInt(-(2n ** 70n), -(2n ** 53n)));
  const leaf = fc.oneof(large, large.map(String), fc.string(), fc.integer(), fc.constant(null));
  const { tree } = fc.letrec((tie) => ({
    tree: fc.oneof({ maxDepth: 3 }, leaf, fc.array(tie('tree')), fc.dictionary(fc.string(), tie('tree'))),
  }));
  const read = jsonConverter();
  fc.assert(
    fc.property(tree, (value) => expect(read(Buffer.from(writeJson(value)))).toEqual(value)),
    SEEDED,
  );
});

test("a Long is written with its digits, and so is a bigint whatever the program's BigInt.prototype.toJSON does", () => {
  const payload = { long: Long.MIN_VALUE, big: 2n ** 63n - 1n, small: 7n };
  const json = '{"long":-9223372036854775808,"big":9223372036854775807,"small":7}';
  expect(writeJson(payload)).toBe(json);
  BigInt.prototype.toJSON = function () {
    return Number(this);
  };
  try {
    expect(writeJson(payload)).toBe(json);
  } finally {
    delete BigInt.prototype.toJSON;
  }
});

const circular = {};
circular.self = circular;

test.each([
  [/"amount" is NaN/, { json: { amount: NaN } }],
  [/"items" is a Map/, { json: { items: new Map([[1, 2]]) } }],
  [/"0" is a Set/, { json: [new Set([1])] }],
  [/it is a promise/, { json: Promise.resolve(1) }],
  [/Send them as body/, { json: Buffer.from('1') }],
  [/json must be a value that JSON can hold/, { json: () => 1 }],
  [/circular/, { json: circular }],
  [/both body and json/, { json: 1, body: '1' }],
])('a value that would be written wrongly is refused: %s', (problem, message) => {
  expect(() => bodyOrJson(message)).toThrow(problem);
});

test.each([null, 0, false, ''])('json: %j is a payload', (json) => {
  expect(bodyOrJson({ json })).toBe(JSON.stringify(json));
});

test.each(['7', '9007199254740993'])('a schema gives the id %s one type, in a message and a converter', async (id) => {
  const message = await received(`{"id":${id}}`);
  const payloads = [message.json(Order), message.json({ schema: Order }), jsonConverter(Order)(message.body)];
  expect(payloads).toEqual(Array(3).fill({ id: BigInt(id), items: [] }));
});

test('json() takes the options of the converter, and parses anew', async () => {
  const message = await received('{"id":9007199254740993}');
  message.json().id = 1;
  expect(message.json()).toEqual({ id: 9007199254740993n });
  expect(message.json({ largeIntegers: 'string' })).toEqual({ id: '9007199254740993' });
  expect(() => message.json({ maxValues: 1 })).toThrow(/more than 1 values/);
  expect(() => message.json({ schema: {} })).toThrow(/must be a Standard Schema/);
});

test('a mismatch names its place, and a plain bigint schema gets advice', async () => {
  const message = await received('{"id":7,"items":["a",2]}');
  expect(() => message.json(Order)).toThrow(InvalidPayloadError);
  expect(() => jsonConverter(Order)(message.body)).toThrow(/does not match its schema: "items\.1: /);
  expect(() => message.json(z.object({ id: z.bigint() }))).toThrow(/z\.coerce\.bigint\(\)/);
});

test('a converter waits for an async schema, and json() refuses one', async () => {
  const positive = z.number().refine(async (amount) => amount > 0);
  await expect(jsonConverter(positive)(Buffer.from('1'))).resolves.toBe(1);
  await expect(jsonConverter(positive)(Buffer.from('-1'))).rejects.toMatchObject({ code: 'INVALID_PAYLOAD' });
  const message = await received('-1');
  expect(() => message.json(positive)).toThrow(/cannot wait for an async schema/);
});
