import { LimitExceededError, ProtocolError } from '../support/errors';

/** Servers close a connection that carries a longer frame, length prefix included. */
export const MAX_FRAME_BYTES = 16 * 1024 * 1024;
/** A broker limits a pop reply per queue only, so one can hold 32 messages of the largest size. */
export const MAX_POP_REPLY_BYTES = 160 * 1024 * 1024;

export const Flag = { RESPONSE: 1, ONE_WAY: 2 } as const;

export const HeaderEncoding = { JSON: 0, ROCKETMQ: 1 } as const;
export type HeaderEncoding = (typeof HeaderEncoding)[keyof typeof HeaderEncoding];

/** Header fields to write. Undefined and empty ones are left out, since servers read both as null. */
export type ExtFields = Record<string, string | number | boolean | undefined>;

/** A request or reply without the header fields that belong to a connection. */
export interface Payload {
  code: number;
  remark?: string | undefined;
  ext?: ExtFields | undefined;
  body?: Buffer | undefined;
}

/** The part of a header that belongs to the connection. */
export interface Envelope {
  readonly encoding: HeaderEncoding;
  readonly version: number;
  readonly opaque: number;
  readonly flag: number;
}

/** A frame as it was received. */
export interface Command extends Envelope {
  readonly code: number;
  readonly remark: string | undefined;
  readonly ext: Readonly<Record<string, string | undefined>>;
  readonly body: Buffer;
}

/** NODE_JS exists only from 5.3.2, and older servers read it as null. */
const LANGUAGE = { name: 'OTHER', code: 7 } as const;
const PREFIX_BYTES = 8;

/** The fields that reach the wire, as text. */
export function presentFields(ext: ExtFields = {}): [string, string][] {
  const fields: [string, string][] = [];
  for (const key in ext) {
    const value = ext[key];
    if (value !== undefined && value !== '') fields.push([key, String(value)]);
  }
  return fields;
}

/** Writes a whole frame, length prefix included. */
export function encodeFrame(payload: Payload, envelope: Envelope, maxBytes = MAX_FRAME_BYTES): Buffer {
  // The binary header has only 16 bits for the code.
  const encoding = payload.code > 0x7fff ? HeaderEncoding.JSON : envelope.encoding;
  const header = encoding === HeaderEncoding.JSON ? jsonHeader(payload, envelope) : binaryHeader(payload, envelope);
  const size = PREFIX_BYTES + header.length + (payload.body?.length ?? 0);
  if (size > maxBytes) throw frameTooLarge(size, maxBytes);
  const frame = Buffer.allocUnsafe(size);
  frame.writeInt32BE(size - 4, 0);
  frame.writeInt32BE((encoding << 24) | header.length, 4);
  frame.set(header, PREFIX_BYTES);
  if (payload.body) frame.set(payload.body, PREFIX_BYTES + header.length);
  return frame;
}

export function frameTooLarge(size: number, maxBytes: number): LimitExceededError {
  return new LimitExceededError(`A frame of ${size} bytes is over the protocol's limit of ${maxBytes}.`);
}

function jsonHeader({ code, remark, ext }: Payload, { version, opaque, flag }: Envelope): Buffer {
  const extFields = Object.fromEntries(presentFields(ext));
  return Buffer.from(JSON.stringify({ code, language: LANGUAGE.name, version, opaque, flag, remark, extFields }));
}

let scratch = Buffer.allocUnsafeSlow(4096);

/** The result is valid only until the next call. */
function binaryHeader({ code, remark = '', ext = {} }: Payload, { version, opaque, flag }: Envelope): Buffer {
  scratch.writeInt16BE(code, 0);
  scratch[2] = LANGUAGE.code;
  scratch.writeInt16BE(version, 3);
  scratch.writeInt32BE(opaque, 5);
  scratch.writeInt32BE(flag, 9);
  const extAt = putText(13, 4, remark);
  let at = extAt + 4;
  for (const key in ext) {
    const value = ext[key];
    if (value !== undefined && value !== '') at = putText(putText(at, 2, key), 4, String(value));
  }
  scratch.writeInt32BE(at - extAt - 4, extAt);
  return scratch.subarray(0, at);
}

/** Writes a length and then the text, leaving room for one more length, and gives the position after the text. */
function putText(at: number, lengthBytes: 2 | 4, text: string): number {
  const start = at + lengthBytes;
  const needed = start + text.length * 3 + 4;
  if (needed > scratch.length) scratch = Buffer.concat([scratch], needed * 2);
  const out = scratch;
  // Nearly all header text is a few ASCII characters, which a loop writes faster than a call into C++.
  let length = 0;
  for (let char; length < text.length && (char = text.charCodeAt(length)) < 0x80; length++) out[start + length] = char;
  if (length < text.length) length = out.write(text, start);
  if (lengthBytes === 4) {
    out[at] = length >>> 24;
    out[at + 1] = length >>> 16;
  }
  out[start - 2] = length >>> 8;
  out[start - 1] = length;
  return start + length;
}

/** A real header holds at most 32 KiB of properties. Parsing one that fills a frame could take hundreds of megabytes. */
const MAX_HEADER_BYTES = 1024 * 1024;

/** Reads a frame without its length prefix. The body is a view of `frame`. */
export function decodeFrame(frame: Buffer): Command {
  const bodyAt = frame.length < 4 ? Infinity : 4 + (frame.readInt32BE(0) & 0xffffff);
  if (bodyAt > frame.length) throw new ProtocolError('A frame is shorter than its header.');
  if (bodyAt - 4 > MAX_HEADER_BYTES) throw new LimitExceededError(`A frame header is over ${MAX_HEADER_BYTES} bytes.`);
  const body = frame.subarray(bodyAt);
  if (frame[0] === HeaderEncoding.JSON) return readJsonHeader(frame.toString('utf8', 4, bodyAt), body);
  if (frame[0] === HeaderEncoding.ROCKETMQ) return readBinaryHeader(frame.subarray(4, bodyAt), body);
  throw new ProtocolError(`A frame has the unknown header encoding ${String(frame[0])}.`);
}

const isNumber = (value: unknown): value is number => typeof value === 'number';

function readJsonHeader(json: string, body: Buffer): Command {
  let header: Record<string, unknown> | null;
  try {
    header = JSON.parse(json) as typeof header;
  } catch {
    // No cause: it quotes the header, which may hold a signature or token.
    throw new ProtocolError('A frame header is not JSON.');
  }
  const { code, version = 0, opaque = 0, flag = 0, remark, extFields } = header ?? {};
  if (!isNumber(code) || !isNumber(version) || !isNumber(opaque) || !isNumber(flag)) {
    throw new ProtocolError('A frame header lacks a numeric code, version, opaque or flag.');
  }
  const ext = (typeof extFields === 'object' && extFields !== null ? extFields : {}) as Record<string, string>;
  for (const key in ext) {
    if (typeof ext[key] !== 'string') throw new ProtocolError('A frame header has a field that is not text.');
  }
  const text = typeof remark === 'string' && remark !== '' ? remark : undefined;
  return { encoding: HeaderEncoding.JSON, code, version, opaque, flag, remark: text, ext, body };
}

function readBinaryHeader(header: Buffer, body: Buffer): Command {
  let at = 13;
  const takeLength = (lengthBytes: number): number => {
    const length = at + lengthBytes <= header.length ? header.readUIntBE(at, lengthBytes) : Infinity;
    at += lengthBytes;
    if (at + length > header.length) throw new ProtocolError('A binary frame header is cut short.');
    return length;
  };
  const takeText = (lengthBytes: number): string => {
    const length = takeLength(lengthBytes);
    at += length;
    return header.toString('utf8', at - length, at);
  };
  const remark = takeText(4) || undefined;
  const ext: Record<string, string> = {};
  for (const end = takeLength(4) + at; at < end;) ext[takeText(2)] = takeText(4);
  return {
    encoding: HeaderEncoding.ROCKETMQ,
    code: header.readInt16BE(0),
    version: header.readInt16BE(3),
    opaque: header.readInt32BE(5),
    flag: header.readInt32BE(9),
    remark,
    ext,
    body,
  };
}
