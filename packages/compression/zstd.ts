/**
 * Zstandard, loaded on first use. The library reads its WASM from a file, which a bundle lacks. A consumer cannot choose
 * its codec, so in a bundle it inflates with `zstddec`, whose WASM is inside its script (0.2.0 is the last that `require`
 * can load). That one is not used elsewhere: it loads through the global `fetch`, which users' tests often replace.
 */
import type * as Library from '@bokuweb/zstd-wasm';
import type * as ForBundles from 'zstddec' with { 'resolution-mode': 'import' };
import { IllegalStateError, messageOf, RocketMQError } from '../support/errors';
import { bodyCorrupt, bodyTooLarge, type Codec } from './codec';

/* eslint-disable @typescript-eslint/no-require-imports -- import() fails under a default Jest */

/** The Java producer's default. */
const LEVEL = 5;
const MAGIC = 0xfd2fb528;
/** The magic of frames that hold no content, without its lowest four bits. */
const SKIPPABLE_MAGIC = 0x184d2a5;
const MAX_BLOCK_BYTES = 128 * 1024;
const BlockType = { RAW: 0, REPEATED_BYTE: 1, COMPRESSED: 2 } as const;
/** An empty frame that states no size. Put first, it keeps the library from trusting the size that a body states. */
const EMPTY_FRAME = Buffer.from('28b52ffd0000010000', 'hex');

/** Gives nothing on any failure, without saying which. */
let decode: ((body: Buffer, room: number) => Uint8Array) | undefined;
let decodeLoading: Promise<void> | undefined;
let library: typeof Library | undefined;
let libraryLoading: Promise<void> | undefined;

/** Zstandard frames, with or without a stated size. */
export const zstd: Codec = {
  load: () => (decode ? undefined : (decodeLoading ??= loadLibrary().then(useLibrary, loadForBundle))),

  inflate(body, maxBytes) {
    if (!decode) throw new IllegalStateError('The zstd codec is not loaded yet. Await loadCodec first.');
    const bound = sizeBound(body);
    if (bound === 0) return Buffer.alloc(0);
    // One spare block lets a body near the limit inflate fully, so that a failure there means corruption.
    const room = Math.min(bound, maxBytes + MAX_BLOCK_BYTES);
    const { buffer, byteOffset, length } = decode(body, room);
    if (length > maxBytes || (length === 0 && room < bound)) throw bodyTooLarge(maxBytes);
    if (length === 0) throw bodyCorrupt('zstd', 'it cannot be decoded');
    return Buffer.from(buffer, byteOffset, length);
  },

  loadCompressor: loadLibrary,

  compress(body) {
    if (!library) throw new IllegalStateError('The zstd compressor is not loaded yet.');
    const { buffer, byteOffset, length } = library.compress(body, LEVEL);
    return Buffer.from(buffer, byteOffset, length);
  },
};

function loadLibrary(): Promise<void> {
  return (libraryLoading ??= (async () => {
    const loaded = require('@bokuweb/zstd-wasm') as typeof Library;
    await loaded.init();
    library = loaded;
  })().catch((cause: unknown) => {
    throw unavailable('In a bundle, mark @bokuweb/zstd-wasm as external, or compress with ZLIB or LZ4.', cause);
  }));
}

function useLibrary(): void {
  decode = (body, defaultHeapSize) => {
    try {
      return (library as typeof Library).decompress(Buffer.concat([EMPTY_FRAME, body]), { defaultHeapSize });
    } catch {
      return new Uint8Array();
    }
  };
}

async function loadForBundle(): Promise<void> {
  try {
    const decoder = new (require('zstddec') as typeof ForBundles).ZSTDDecoder();
    await decoder.init();
    decode = (body, room) => decoder.decode(body, room);
  } catch (cause) {
    throw unavailable('It needs WebAssembly.', cause);
  }
}

function unavailable(advice: string, cause: unknown): RocketMQError {
  return new RocketMQError('CODEC_UNAVAILABLE', `zstd could not be loaded: ${messageOf(cause)}. ${advice}`, { cause });
}

/** The most that `body` can inflate to, from its block headers: Java's frames do not state their size. */
function sizeBound(body: Buffer): number {
  let at = 0;
  let bound = 0;
  const skip = (length: number): number => {
    if (length > body.length - at) throw bodyCorrupt('zstd', 'it is cut short');
    at += length;
    return at - length;
  };
  do {
    const magic = body.readUInt32LE(skip(4));
    if (magic >>> 4 === SKIPPABLE_MAGIC) {
      skip(body.readUInt32LE(skip(4)));
      continue;
    }
    if (magic !== MAGIC) throw bodyCorrupt('zstd', 'a frame does not start with the zstd magic number');
    const flags = body.readUInt8(skip(1));
    skip(headerBytes(flags));
    for (let last = false; !last;) {
      const header = body.readUIntLE(skip(3), 3);
      const type = (header >>> 1) & 3;
      const size = header >>> 3;
      last = (header & 1) === 1;
      if (type > BlockType.COMPRESSED || size > MAX_BLOCK_BYTES) throw bodyCorrupt('zstd', 'a block header is wrong');
      skip(type === BlockType.REPEATED_BYTE ? 1 : size);
      bound += type === BlockType.COMPRESSED ? MAX_BLOCK_BYTES : size;
    }
    const hasChecksum = flags & 0x04;
    if (hasChecksum) skip(4);
  } while (at < body.length);
  return bound;
}

/** The length of the window size, dictionary id and content size that follow a frame's flags (RFC 8878, 3.1.1.1). */
function headerBytes(flags: number): number {
  const singleSegment = (flags >>> 5) & 1;
  const sizeCode = flags >>> 6;
  return 1 - singleSegment + ((1 << (flags & 3)) >>> 1) + (sizeCode === 0 ? singleSegment : 1 << sizeCode);
}
