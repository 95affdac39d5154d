// Converts the large bodies that the arguments name, and prints what became of each. Tests run it with a small heap.
import { parse } from 'protobufjs';
import { jsonConverter, protobufConverter } from './converters';

const MIB_16 = 16 * 2 ** 20;
const lists = Array.from({ length: 20 }, (_, index) => `repeated int32 list${index} = ${index + 1};`).join(' ');
const { root } = parse(`syntax = "proto3"; message Wide { ${lists} }
  message Node { repeated Node children = 1; repeated int64 ids = 2; repeated bytes blobs = 3; string text = 4;
    repeated Wide wide = 5; map<int32, Node> byId = 6; }`);
const Node = root.lookupType('Node');

const varint = (n) => (n < 128 ? [n] : [(n % 128) + 128, ...varint(Math.floor(n / 128))]);
const field = (id, bytes) => Buffer.concat([Buffer.from([id * 8 + 2, ...varint(bytes.length)]), bytes]);
const empties = (id, count) => Buffer.alloc(count * 2, Buffer.from([id * 8 + 2, 0]));

/** Written straight into a buffer, so that making a body takes no heap. */
function list(count, item, [open, close] = '[]') {
  const body = Buffer.alloc(2 * MIB_16);
  let at = body.write(open);
  for (let index = 0; index < count; index++) at += body.write(`${item(index.toString(36), index)},`, at);
  body.write(close, at - 1);
  return body.subarray(0, at);
}

function nested(depth) {
  const heads = [];
  for (let length = 0; heads.length < depth; length += heads.at(-1).length) heads.push([10, ...varint(length)]);
  return Buffer.from(heads.reverse().flat());
}

const json = (make) => () => jsonConverter()(make());
const typed = (make) => () => protobufConverter(Node)(make());
/** As a class from protobufjs's generator, which has no list of its fields. */
const generated = (make) => () => protobufConverter({ decode: (bytes) => Node.decode(bytes) })(make());

export const REFUSED = {
  'JSON 8 million deep': json(() => Buffer.alloc(MIB_16, '[').fill(']', MIB_16 / 2)),
  'JSON that only opens arrays': json(() => Buffer.alloc(MIB_16, '[')),
  'JSON of empty objects': json(() =>
    Buffer.alloc(MIB_16, ',{}')
      .fill('[', 0, 1)
      .fill(']', MIB_16 - 1),
  ),
  'JSON of zeros': json(() =>
    Buffer.alloc(MIB_16 + 1, ',0')
      .fill('[', 0, 1)
      .fill(']', MIB_16),
  ),
  'JSON of objects with a number as key, escaped': json(() => list(800_000, () => '{"\\u00334" :0}')),
  'JSON of too many new keys': json(() => list(420_000, (id) => `{"a${id}":0,"b${id}":0,"c${id}":0}`)),
  'JSON of one long integer': json(() => Buffer.alloc(MIB_16, '7')),
  'protobuf 100,000 deep': typed(() => nested(100_000)),
  'protobuf of empty messages': typed(() => field(1, empties(1, MIB_16 / 2))),
  'protobuf of empty messages in a map': typed(() => field(6, field(2, empties(1, MIB_16 / 2)))),
  'protobuf of messages with many lists': typed(() => empties(5, 500_000)),
  'protobuf of empty bytes': typed(() => empties(3, MIB_16 / 2)),
  'protobuf of packed int64': typed(() => field(2, Buffer.alloc(MIB_16))),
  'a generated class, 100,000 deep': generated(() => nested(100_000)),
  'a generated class, of empty messages': generated(() => field(1, empties(1, MIB_16 / 2))),
};

/** Large bodies that people bring, and the most expensive ones that stay within the limits. */
export const READ = {
  'JSON of 16 MiB of orders': json(() =>
    list(
      170_000,
      (id, n) => `{"id":"order-${id}","amount":${n}.5,"paid":true,"customer":"someone","items":[{"sku":"a","n":2}]}`,
    ),
  ),
  'JSON of a long text beside a large integer': json(() =>
    list(2, (_, n) => (n ? '9007199254740993' : `"${'x'.repeat(MIB_16)}"`)),
  ),
  'JSON of large integers': json(() => list(990_000, () => '9007199254740993')),
  'JSON of objects that all differ': json(() => list(380_000, (id) => `{"_${id}":0.5}`)),
  'JSON of objects with a number as key': json(() => list(384_000, () => `{"34":0}`)),
  'JSON of keys that all differ': json(() => list(158_000, (id) => `{"a${id}":0,"b${id}":0,"c${id}":0}`)),
  'JSON of one wide object': json(() => list(550_000, (id) => `"_${id}":0.5`, '{}')),
  'JSON of short texts': json(() => list(1_000_000, (id) => `"${id}"`)),
  'protobuf of a long text': typed(() => field(4, Buffer.alloc(MIB_16, 'x'))),
  'protobuf of many int64': typed(() => field(2, Buffer.alloc(2_490_000))),
  'protobuf of many bytes': typed(() => empties(3, 1_240_000)),
  'a generated class, of a long text': generated(() => field(4, Buffer.alloc(MIB_16, 'x'))),
};

if (require.main === module) {
  for (const name of process.argv.slice(2)) {
    try {
      (REFUSED[name] ?? READ[name])();
      console.log(`${name}: read`);
    } catch (error) {
      console.log(`${name}: ${error.code ?? error.message}`);
    }
  }
}
