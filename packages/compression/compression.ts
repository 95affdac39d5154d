import pLimit from 'p-limit';
import { ProtocolError } from '../support/errors';
import { now } from '../support/time';
import { TimeSlice } from '../support/time-slice';
import { type Codec, CompressionFlag } from './codec';
import { lz4 } from './lz4';
import { zlib } from './zlib';
import { zstd } from './zstd';

/** The codecs of RocketMQ's clients. Java clients before 4.9.4 read only ZLIB. */
export type CompressionType = 'ZLIB' | 'LZ4' | 'ZSTD';

const CODEC_IDS = { LZ4: 1, ZSTD: 2, ZLIB: 3 } as const satisfies Record<CompressionType, number>;
/** By id. Producers that know only zlib leave the id at 0. */
const CODECS = [zlib, lz4, zstd, zlib] as const;

function codecId(sysFlag: number): number {
  return (sysFlag & CompressionFlag.CODEC) >>> 8;
}

/**
 * Loads what `inflateBody` needs for a message with this `sysFlag`. Gives undefined when nothing is left to load, so it
 * is cheap to call for every message.
 */
export function loadCodec(sysFlag: number): Promise<void> | undefined {
  return sysFlag & CompressionFlag.COMPRESSED ? CODECS[codecId(sysFlag)]?.load?.() : undefined;
}

/**
 * Inflates the body of a message whose `sysFlag` marks it compressed, into memory of its own. Await `loadCodec` first.
 * @throws LimitExceededError as soon as the output would pass `maxBytes`
 * @throws ProtocolError if the body is corrupt or cut short, or its codec is unknown
 */
export function inflateBody(body: Buffer, sysFlag: number, maxBytes: number): Buffer {
  const codec: Codec | undefined = CODECS[codecId(sysFlag)];
  if (!codec) throw new ProtocolError(`A message body is compressed with the unknown codec ${codecId(sysFlag)}.`);
  return codec.inflate(body, maxBytes);
}

/** As many as Node's thread pool has threads, on which zlib compresses large bodies. */
const compressing = pLimit(4);
const slice = new TimeSlice();

/** Compresses a body, and gives the `sysFlag` bits that tell consumers how. The event loop runs between bodies. */
export async function compressBody(body: Buffer, type: CompressionType): Promise<{ body: Buffer; sysFlag: number }> {
  const id = CODEC_IDS[type];
  const codec: Codec = CODECS[id];
  await codec.loadCompressor?.();
  const compressed = await compressing(async () => {
    while (slice.isOver(now())) await slice.next();
    return codec.compress(body);
  });
  return { body: compressed, sysFlag: CompressionFlag.COMPRESSED | (id << 8) };
}
