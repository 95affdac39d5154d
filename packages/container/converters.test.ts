import { execFile } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { promisify } from 'node:util';
import fc from 'fast-check';
import Long from 'long';
import { parse } from 'protobufjs';
import { jsonConverter, protobufConverter, textConverter } from './converters';
import { READ, REFUSED } from './large-bodies.fixture';

const json = (text, options?) => jsonConverter(options)(Buffer.from(text));
const runs = { seed: 8, numRuns: 300 };

describe('jsonConverter', () => {
  test('keeps every 64-bit integer exact, wherever it stands', () => {
    const ids = fc.bigInt({ min: -(2n ** 63n), max: 2n ** 64n - 1n });
    fc.assert(
      fc.property(ids, fc.constantFrom('', ' ', '\n\t'), (id, space) => {
        const exact = Number.isSafeInteger(Number(id)) ? Number(id) : id;
        expect(json(`${space}${id}`)).toBe(exact);
        expect(json(`{"id":${space}${id}}`).id).toBe(exact);
        expect(json(`[${space}${id}]`)[0]).toBe(exact);
        expect(json(`[1,${space}${id}]`)[1]).toBe(exact);
      }),
      runs,
    );
  });

  test('switches from number at 2^53, to bigint or string', () => {
    expect(json('[9007199254740991,9007199254740993]')).toEqual([9007199254740991, 9007199254740993n]);
    expect(json('[1,9007199254740993]', { largeIntegers: 'string' })).toEqual([1, '9007199254740993']);
  });

  test('reads everything beside a large integer as JSON.parse does', () => {
    const texts = fc.json().filter((text) => !/\d{16}/.test(text));
    fc.assert(
      fc.property(texts, (text) => {
        expect(JSON.stringify(json(`[${text},9007199254740993]`)[0])).toBe(JSON.stringify(JSON.parse(text)));
      }),
      { ...runs, examples: [['{"a":1,"a":2}'], ['{"a":1,"a":null}'], ['{"__proto__":{"admin":true}}']] },
    );
    expect(json('[1234567890123456789.5,1e21,"1234567890123456789"]')).toEqual([
      Number('1234567890123456789.5'),
      1e21,
      '1234567890123456789',
    ]);
  });

  test('accepts a byte order mark, and refuses what is not JSON', () => {
    expect(json('\ufeff{"a":1}')).toEqual({ a: 1 });
    for (const bad of ['', '{', '[9007199254740993,]', '9007199254740993 x']) expect(() => json(bad)).toThrow();
    const big = '9007199254740993';
    for (const bad of [`{${big}:1}`, `{"a":1,${big} :1}`, `[0${big}]`, `[--${big}]`, `["${big}]`, `[1 ${big}]`]) {
      for (const largeIntegers of ['bigint', 'string']) expect(() => json(bad, { largeIntegers })).toThrow(SyntaxError);
    }
  });

  test('takes no text, fraction or exponent for an integer or a bracket', () => {
    const texts = fc
      .array(fc.constantFrom('\\', '"', '['.repeat(1001), ' 9007199254740993,'))
      .map((bits) => bits.join(''));
    fc.assert(
      fc.property(texts, (text) => {
        expect(json(`[${JSON.stringify(text)},9007199254740993]`)).toEqual([text, 9007199254740993n]);
      }),
      runs,
    );
    const numbers = '[0.12345678901234567,1e-0000000000000001,1e0000000000000001,90071992547409930e-1]';
    expect(json(numbers)).toEqual(JSON.parse(numbers));
  });

  test('reads up to its limits, and no further', () => {
    const nested = (depth) => `${'['.repeat(depth)}9007199254740993${']'.repeat(depth)}`;
    expect(json(nested(1000)).flat(Infinity)).toEqual([9007199254740993n]);
    expect(() => json(nested(1001))).toThrow(/more than 1000 deep/);
    expect(json('9'.repeat(5000))).toBe(10n ** 5000n - 1n);
    expect(() => json('9'.repeat(5001))).toThrow(/5000 digits/);
    expect(json('{"a":[1,2]}', { maxValues: 11 })).toEqual({ a: [1, 2] });
    expect(() => json('{"a":[1,2]}', { maxValues: 10 })).toThrow(/more than 10 values.*maxValues/);
  });
});

describe('textConverter', () => {
  test('refuses bytes of another encoding instead of garbling them', () => {
    const gbk = Buffer.from([0xc4, 0xe3, 0xba, 0xc3]);
    expect(() => textConverter()(gbk)).toThrow();
    expect(textConverter('GBK')(gbk)).toBe('你好');
    expect(textConverter()(Buffer.from('你好 🚀'))).toBe('你好 🚀');
  });

  test.each(['windows-1252', 'latin1', 'CP1252'])('%s has the euro sign, and no byte order mark', (label) => {
    const convert = textConverter(label);
    for (let round = 0; round < 2; round++) {
      expect(convert(Buffer.from([0xef, 0xbb, 0xbf, 0x80, 0x93, 0xe9, 0x94, 0xff]))).toBe('ï»¿€“é”ÿ');
    }
  });

  test.each([
    ['utf-8', 'e4bda0'],
    ['gbk', 'c4e3'],
    ['utf-16le', '604f'],
  ])('%s refuses a cut-off character, and carries none of it into the next body', (encoding, hex) => {
    const convert = textConverter(encoding);
    const whole = Buffer.from(hex, 'hex');
    expect(() => convert(whole.subarray(0, -1))).toThrow();
    expect(convert(whole)).toBe('你');
  });

  test('names an encoding that it does not know', () => {
    expect(() => textConverter('utf-9')).toThrow(/"utf-9"/);
  });
});

describe('protobufConverter', () => {
  const proto = 'syntax = "proto3"; package shop; message Order { int64 id = 1; string item = 2; }';
  const Order = parse(proto).root.lookupType('shop.Order');
  const body = Buffer.from(Order.encode({ id: Long.fromString('9007199254740993'), item: 'tea' }).finish());

  test('gives int64 as Long, and refuses a cut body', () => {
    const order = protobufConverter(Order)(body);
    expect(Long.isLong(order.id)).toBe(true);
    expect([String(order.id), order.item]).toEqual(['9007199254740993', 'tea']);
    expect(() => protobufConverter(Order)(body.subarray(0, -1))).toThrow();
  });

  test('counts values by the schema, groups and maps included', () => {
    const Box = parse(`syntax = "proto2"; message Box { optional group Lid = 1 { repeated sint32 sizes = 2; }
      map<string, Box> parts = 3; repeated double weights = 4 [packed = true]; }`).root.lookupType('Box');
    const box = { lid: { sizes: [1, 2, 3] }, parts: { a: {} }, weights: [0.5, 1.5] };
    const bytes = Buffer.from(Box.encode(box).finish());
    // Two boxes with a map and a list (7 each), the lid with its list (5), the map's entry (5), and five numbers.
    expect(Box.toObject(protobufConverter(Box, { maxValues: 29 })(bytes))).toEqual(box);
    expect(() => protobufConverter(Box, { maxValues: 28 })(bytes)).toThrow(/more than 28 values/);
  });

  test('reads a type from a .proto file, and names one that is not there', () => {
    const folder = mkdtempSync(path.join(tmpdir(), 'proto-'));
    const protoFile = path.join(folder, 'shop.proto');
    try {
      writeFileSync(protoFile, proto);
      expect(String(protobufConverter({ protoFile, typeName: 'shop.Order' })(body).id)).toBe('9007199254740993');
      expect(() => protobufConverter({ protoFile, typeName: 'Refund' })).toThrow(/Cannot read "Refund"/);
    } finally {
      rmSync(folder, { recursive: true });
    }
  });
});

test('under a heap of 256 MB, a large body is read or refused, and the process lives', async () => {
  const fixture = path.join(__dirname, 'large-bodies.fixture.ts');
  const [refused, read] = [Object.keys(REFUSED), Object.keys(READ)];
  const args = ['--max-old-space-size=256', '--import', 'tsx', fixture, ...refused, ...read];
  const { stdout } = await promisify(execFile)(process.execPath, args);
  expect(stdout.trim().split('\n')).toEqual([
    ...refused.map((name) => `${name}: LIMIT_EXCEEDED`),
    ...read.map((name) => `${name}: read`),
  ]);
}, 180_000);
