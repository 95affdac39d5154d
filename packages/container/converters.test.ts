import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import fc from 'fast-check';
import Long from 'long';
import { parse } from 'protobufjs';
import { jsonConverter, protobufConverter, textConverter } from './converters';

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
  });
});

describe('textConverter', () => {
  test('refuses bytes of another encoding instead of garbling them', () => {
    const gbk = Buffer.from([0xc4, 0xe3, 0xba, 0xc3]);
    expect(() => textConverter()(gbk)).toThrow();
    expect(textConverter('GBK')(gbk)).toBe('你好');
    expect(textConverter()(Buffer.from('你好 🚀'))).toBe('你好 🚀');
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
