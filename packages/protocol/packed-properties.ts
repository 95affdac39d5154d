/**
 * A record holds 32,767 bytes of properties, and each copy of a message needs a few hundred more than the original.
 * When they do not fit, the largest are stored after the body, and put back when the record is read.
 */
import { MessageFlag } from './codes';
import { decodeProperties, encodeProperties, MAX_PROPERTIES_BYTES, Property, propertyReader } from './properties';
import type { StoredRecord } from './record';

/** Leaves room for what brokers add when they store, delay and copy a message. */
const MAX_SENT_BYTES = MAX_PROPERTIES_BYTES - 700;
const COMPRESSION = MessageFlag.COMPRESSED | MessageFlag.CODEC;
const readMarker = propertyReader(Property.PROPERTIES_IN_BODY);

type Content = Pick<StoredRecord, 'body' | 'properties' | 'sysFlag'>;

export const isPacked = (properties: string): boolean => readMarker(properties) !== undefined;

/** Gives `content` itself if its properties fit. */
export function packProperties<T extends Content>(content: T): T {
  let bytes = Buffer.byteLength(content.properties);
  if (bytes <= MAX_SENT_BYTES) return content;
  const sizeOf = (entry: [string, string]): number => Buffer.byteLength(entry.join('')) + 2;
  // RocketMQ's own names are in capitals. They move last, since brokers and tools read them.
  const rank = (entry: [string, string]): number => sizeOf(entry) + (/[a-z]/.test(entry[0]) ? MAX_PROPERTIES_BYTES : 0);
  const kept = Object.entries(decodeProperties(content.properties)).sort((a, b) => rank(a) - rank(b));
  const moved: [string, string][] = [];
  for (let entry; bytes > MAX_SENT_BYTES && (entry = kept.pop()); bytes -= sizeOf(entry)) moved.push(entry);
  const tail = Buffer.from(encodeProperties(Object.fromEntries(moved)));
  // The compression bits move too, or another client would try to inflate the longer body, and drop the message.
  const marker = { [Property.PROPERTIES_IN_BODY]: `${tail.length},${content.sysFlag & COMPRESSION}` };
  const properties = encodeProperties({ ...Object.fromEntries(kept), ...marker });
  return { ...content, body: Buffer.concat([content.body, tail]), properties, sysFlag: content.sysFlag & ~COMPRESSION };
}

/** Undoes `packProperties`. A record whose marker makes no sense is left as it is. */
export function unpackProperties<T extends Content>(content: T): T {
  const [, size, compression] = /^(\d{1,5}),(\d{1,4})$/.exec(readMarker(content.properties) ?? '') ?? [];
  const end = content.body.length - Number(size);
  if (!(end >= 0)) return content;
  const moved = decodeProperties(content.body.toString('utf8', end));
  const properties = encodeProperties({
    ...moved,
    ...decodeProperties(content.properties),
    [Property.PROPERTIES_IN_BODY]: undefined,
  });
  if (Buffer.byteLength(properties) > 2 * MAX_PROPERTIES_BYTES) return content;
  const sysFlag = content.sysFlag | (Number(compression) & COMPRESSION);
  return { ...content, body: content.body.subarray(0, end), properties, sysFlag };
}
