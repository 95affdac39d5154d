import fc from 'fast-check';
import { decodeFrame, encodeFrame, HeaderEncoding, MAX_FRAME_BYTES } from './command';
import { ProtocolError } from '../support/errors';
import { FrameReader } from './frame-reader';

const SEEDED = { seed: 7, numRuns: 300 };
const text = fc.oneof(
  fc.string(),
  fc.string({ unit: 'binary' }),
  fc.string({ unit: 'grapheme', maxLength: 3000, size: 'max' }),
);
const value = fc.oneof(text, fc.maxSafeInteger(), fc.boolean(), fc.constant(undefined));
const anyFrame = fc.record({
  code: fc.oneof(fc.nat(0x7fff), fc.constant(200_050)),
  remark: fc.option(text, { nil: undefined }),
  ext: fc
    .dictionary(fc.string({ unit: 'binary' }), value, { maxKeys: 4 })
    .filter((ext) => !Object.hasOwn(ext, '__proto__')),
  body: fc.uint8Array().map((bytes) => Buffer.from(bytes)),
  encoding: fc.constantFrom(HeaderEncoding.JSON, HeaderEncoding.ROCKETMQ),
  version: fc.nat(0x7fff),
  opaque: fc.integer(),
  flag: fc.nat(3),
});
const write = (frame) => encodeFrame(frame, frame);

function asRead(frame) {
  const fields = Object.entries(frame.ext).filter(([, field]) => field !== undefined && field !== '');
  const ext = Object.fromEntries(fields.map(([name, field]) => [name, String(field)]));
  return { ...frame, ext, remark: frame.remark || undefined, encoding: frame.code > 0x7fff ? 0 : frame.encoding };
}

function readChunks(chunks) {
  const commands = [];
  const reader = new FrameReader((command) => commands.push(command));
  for (const chunk of chunks) {
    // As a socket does: part of a buffer, which is overwritten afterwards.
    const reused = Buffer.concat([chunk, Buffer.from('stale')]);
    reader.push(reused, chunk.length);
    reused.fill(0xff);
  }
  return commands;
}

const envelope = { encoding: HeaderEncoding.ROCKETMQ, version: 413, opaque: 5, flag: 1 };
const withJsonHeader = (json) => Buffer.concat([Buffer.from([0, 0, 0, json.length]), Buffer.from(json)]);

test('frames come back as written, in either encoding, however the stream is split', () => {
  const property = fc.property(fc.array(anyFrame, { maxLength: 3 }), fc.array(fc.nat()), (frames, points) => {
    const stream = Buffer.concat(frames.map(write));
    const cuts = [0, ...points.map((point) => point % (stream.length + 1)).sort((a, b) => a - b)];
    expect(readChunks(cuts.map((cut, index) => stream.subarray(cut, cuts[index + 1])))).toEqual(frames.map(asRead));
  });
  fc.assert(property, { ...SEEDED, numRuns: 150 });
});

test('the binary header has the layout that brokers read, and can arrive byte by byte', () => {
  const frame = { ...envelope, code: 11, remark: 'é', ext: { k: 'v' }, body: Buffer.from('!') };
  const hex = '00000024 0100001f 000b 07 019d 00000005 00000001 00000002c3a9 00000008 00016b 0000000176 21';
  expect(write(frame).toString('hex')).toBe(hex.replaceAll(' ', ''));
  expect(readChunks([...write(frame)].map((byte) => Buffer.of(byte)))).toEqual([frame]);
});

test('a stream that ends early gives nothing, and a frame that ends within its header is refused', () => {
  const property = fc.property(anyFrame, fc.nat(), (frame, point) => {
    const bytes = write(frame);
    expect(readChunks([bytes.subarray(0, point % bytes.length)])).toEqual([]);
    const headerEnd = bytes.length - frame.body.length;
    expect(() => decodeFrame(bytes.subarray(4, point % headerEnd))).toThrow(ProtocolError);
  });
  fc.assert(property, { ...SEEDED, numRuns: 100 });
});

test('a damaged header is read or refused as a ProtocolError, and nothing else', () => {
  let refused = 0;
  const property = fc.property(anyFrame, fc.nat(40), fc.nat(255), (frame, at, byte) => {
    const bytes = write(frame).subarray(4);
    bytes[at % bytes.length] = byte;
    try {
      decodeFrame(bytes);
    } catch (error) {
      expect(error).toBeInstanceOf(ProtocolError);
      refused++;
    }
  });
  fc.assert(property, SEEDED);
  expect(refused).toBeGreaterThan(50);
});

test.each(['null', '[]', '{"code":"0"}', '{"code":0,"extFields":{"a":1}}', '{"Signature":"s3cret'])(
  'the JSON header %s is refused without being quoted',
  (json) => {
    expect(() => decodeFrame(withJsonHeader(json))).toThrow(/^A frame header (is not JSON|lacks|has a field)[^"]*$/);
  },
);

test('a frame at the limit passes, and a longer one is refused from its length alone', () => {
  const room = MAX_FRAME_BYTES - encodeFrame({ code: 0 }, envelope).length;
  const [largest] = readChunks([encodeFrame({ code: 0, body: Buffer.alloc(room) }, envelope)]);
  expect(largest.body.length).toBe(room);
  expect(() => encodeFrame({ code: 0, body: Buffer.alloc(room + 1) }, envelope)).toThrow(/over the protocol's limit/);

  const allocate = jest.spyOn(Buffer, 'allocUnsafeSlow');
  for (const length of ['00fffffd', '7fffffff', 'ffffffff']) {
    expect(() => readChunks([Buffer.from(length, 'hex')])).toThrow(/over the protocol's limit/);
  }
  expect(allocate).not.toHaveBeenCalled();
  allocate.mockRestore();
});
