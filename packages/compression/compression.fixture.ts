import { createHash } from 'node:crypto';
import fc from 'fast-check';

/** Bodies with short and long repeats, near and far, and stretches that do not compress. */
export const bodies = fc
  .array(
    fc.tuple(fc.uint8Array({ minLength: 1, maxLength: 300, size: 'max' }), fc.constantFrom(1, 2, 3, 7, 300), fc.nat(4)),
    { maxLength: 10 },
  )
  .map((runs) =>
    Buffer.concat(
      runs.map(([bytes, period, scale]) => Buffer.alloc(bytes.length * 4 ** scale, bytes.subarray(0, period))),
    ),
  );

/** `size` bytes of JSON lines, the same each time. */
export function jsonLines(size) {
  const lines = [];
  for (let id = 1, length = 0; length < size; id++) {
    const line = `{"id":${id},"user":"u${(id * 7919) % 1009}","amount":${(id * 104729) % 99991},"paid":${id % 3 > 0}}\n`;
    length += line.length;
    lines.push(line);
  }
  return Buffer.from(lines.join('')).subarray(0, size);
}

/** `size` bytes that do not compress, the same each time. */
export function noise(size) {
  return createHash('shake128', { outputLength: size }).digest();
}
