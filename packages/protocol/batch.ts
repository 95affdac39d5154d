import { ProtocolError } from '../support/errors';

/** One message of a batch. All of a batch share its topic and queue. */
export interface BatchEntry {
  readonly flag: number;
  readonly body: Buffer;
  /** As `encodeProperties` joins them. */
  readonly properties: string;
}

/** Size, magic, checksum, flag, and the lengths of body and properties. */
export const BATCH_ENTRY_OVERHEAD = 22;

/** Writes the body of a batch send. */
export function encodeBatch(entries: readonly BatchEntry[]): Buffer {
  let size = 0;
  for (const { body, properties } of entries)
    size += BATCH_ENTRY_OVERHEAD + body.length + Buffer.byteLength(properties);
  const out = Buffer.allocUnsafe(size);
  let at = 0;
  for (const { flag, body, properties } of entries) {
    const propertiesBytes = out.write(properties, at + BATCH_ENTRY_OVERHEAD + body.length);
    out.writeInt32BE(BATCH_ENTRY_OVERHEAD + body.length + propertiesBytes, at);
    out.writeInt32BE(0, at + 4);
    out.writeInt32BE(0, at + 8);
    out.writeInt32BE(flag, at + 12);
    out.writeInt32BE(body.length, at + 16);
    out.set(body, at + 20);
    at = out.writeUInt16BE(propertiesBytes, at + 20 + body.length) + propertiesBytes;
  }
  return out;
}

/** Reads the body of a batch send, or of a record that holds an inner batch. */
export function decodeBatch(bytes: Buffer): BatchEntry[] {
  const entries: BatchEntry[] = [];
  for (let at = 0; at < bytes.length;) {
    const bodyEnd = at + BATCH_ENTRY_OVERHEAD <= bytes.length ? at + 20 + bytes.readUInt32BE(at + 16) : Infinity;
    const end = bodyEnd + 2 <= bytes.length ? bodyEnd + 2 + bytes.readUInt16BE(bodyEnd) : Infinity;
    if (end > bytes.length) throw new ProtocolError('A batch of messages is cut short.');
    const properties = bytes.toString('utf8', bodyEnd + 2, end);
    entries.push({ flag: bytes.readInt32BE(at + 12), body: bytes.subarray(at + 20, bodyEnd), properties });
    at = end;
  }
  return entries;
}
