import { LimitExceededError } from '../support/errors';
import { lz4 } from './lz4';
import { memoryOf } from './lz4-block';
import { xxhash32 } from './xxhash32';

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');
const hashOf = (bytes) => xxhash32(memoryOf(bytes).view, 0, bytes.length);

function word(value) {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value);
  return bytes;
}

/** A frame with this descriptor and these compressed blocks, then `tail`. */
function frame(descriptor, blocks, tail = Buffer.alloc(0)) {
  const header = hex(descriptor);
  const hasBlockSums = header[0] & 0x10;
  return Buffer.concat([
    hex('04224d18'),
    header,
    Buffer.of(hashOf(header) >>> 8),
    ...blocks.map(hex).flatMap((block) => [word(block.length), block, ...(hasBlockSums ? [word(hashOf(block))] : [])]),
    word(0),
    tail,
  ]);
}

const ABCD = '40 61626364';
const REPEAT_FOUR_THEN_E = '00 0400 10 65';
const inflate = (body) => lz4.inflate(body, 1 << 20).toString();

test.each([
  ['', 0x02cc5d05],
  ['abc', 0x32d153ff],
  ['Nobody inspects the spammish repetition', 0xe2293b2f],
])('the checksum of %j is the published one', (text, expected) => {
  expect(hashOf(Buffer.from(text))).toBe(expected);
});

test('a match may reach into the block before only when blocks are linked', () => {
  expect(inflate(frame('4040', [ABCD, REPEAT_FOUR_THEN_E]))).toBe('abcdabcde');
  expect(() => inflate(frame('6040', [ABCD, REPEAT_FOUR_THEN_E]))).toThrow(/outside the output/);
});

test('frames in a row are joined, and skippable ones passed over', () => {
  const skippable = hex('532a4d18 02000000 ffff');
  expect(inflate(Buffer.concat([frame('6070', [ABCD]), skippable, frame('6040', [ABCD])]))).toBe('abcdabcd');
});

test('with checksums and a stated size, no changed bit goes unnoticed', () => {
  const whole = frame('7c40 0400000000000000', [ABCD], word(hashOf(Buffer.from('abcd'))));
  expect(inflate(whole)).toBe('abcd');
  for (let bit = 0; bit < whole.length * 8; bit++) {
    const damaged = Buffer.from(whole);
    damaged[bit >> 3] ^= 1 << (bit & 7);
    expect(() => inflate(damaged)).toThrow(/not valid LZ4/);
  }
});

test('a stated size past the limit is refused before any block is read', () => {
  expect(() => inflate(frame('6840 0000000000010000', []))).toThrow(LimitExceededError);
});

test.each([
  ['a match at distance 0', frame('6040', ['10 61 0000 10 61']), /outside the output/],
  ["a match into an earlier body's bytes", frame('4040', ['10 61 0200 10 61']), /outside the output/],
  ['the same early in a long block', frame('4040', [`10 61 0800 f0 01 ${'61'.repeat(16)}`]), /outside the output/],
  ['literals past the end of their block', frame('6040', ['50 61626364']), /inside a sequence/],
  ['a length that never ends', frame('6040', ['f0 ffff']), /inside a sequence/],
  ['a block that ends in a match', frame('6040', ['10 61 0100']), /inside a sequence/],
  ['a block past the size its frame allows', frame('6040', [`1f 61 0100 ${'ff'.repeat(300)}00 10 61`]), /own limit/],
  ['a wrong stated size', frame('6840 0500000000000000', [ABCD]), /stated size/],
  ['a dictionary', frame('6140 01000000', [ABCD]), /dictionary/],
  ['bytes after the frame', frame('6040', [ABCD], word(7)), /LZ4 magic number/],
])('%s is refused', (_, body, reason) => {
  expect(() => inflate(body)).toThrow(reason);
});
