import { constants as bufferConstants } from 'node:buffer';
import { promisify } from 'node:util';
import { deflate, deflateSync, inflateSync } from 'node:zlib';
import { messageOf } from '../support/errors';
import { bodyCorrupt, bodyTooLarge, type Codec } from './codec';

/** The Java producer's default. */
const LEVEL = 5;
/** Larger bodies would hold up the event loop; smaller ones are not worth a trip to the thread pool. */
const MAX_INLINE_BYTES = 64 * 1024;

/** Bodies in a row tend to be alike, and inflating into one chunk of the right size saves joining several. */
let lastRatio = 4;

/** Deflate with a zlib header, the Java producer's default. */
export const zlib: Codec = {
  inflate(body, maxBytes) {
    const chunkSize = Math.ceil(Math.min(body.length * lastRatio * 1.1, maxBytes)) + 64;
    let inflated: Buffer;
    try {
      inflated = inflateSync(body, { chunkSize, maxOutputLength: Math.min(maxBytes, bufferConstants.MAX_LENGTH) });
    } catch (cause) {
      // Node holds a failed call's last chunk until the next tick, so a run of corrupt bodies must get small ones.
      lastRatio = 1;
      if ((cause as NodeJS.ErrnoException).code === 'ERR_BUFFER_TOO_LARGE') throw bodyTooLarge(maxBytes);
      throw bodyCorrupt('zlib', messageOf(cause), { cause });
    }
    lastRatio = Math.max(1, inflated.length / body.length);
    // A view would keep the whole of an oversized chunk alive.
    return chunkSize > inflated.length * 1.25 + 64 ? Buffer.from(inflated) : inflated;
  },

  compress: (body) =>
    body.length > MAX_INLINE_BYTES ? promisify(deflate)(body, { level: LEVEL }) : deflateSync(body, { level: LEVEL }),
};
