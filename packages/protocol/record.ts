import { crc32 } from 'node:zlib';
import Long from 'long';
import { LimitExceededError, ProtocolError } from '../support/errors';
import { MessageFlag } from './codes';
import { decodeHost, encodeHost } from './host';

const MAGIC_V1 = 0xdaa320a7 | 0;
/** Has a 16-bit topic length. */
const MAGIC_V2 = 0xdaa320ab | 0;

/** Where a record's fixed fields are. Those after the born host move with the hosts' sizes. */
const At = { MAGIC: 4, QUEUE_ID: 12, FLAG: 16, QUEUE_OFFSET: 20, LOG_OFFSET: 28, SYS_FLAG: 36, BORN: 40 };
const BORN_HOST_AT = 48;
/** A record with IPv4 hosts and no body, topic or properties. */
const MIN_RECORD_BYTES = 91;

/** A stored message, field by field. The body is as stored, so perhaps compressed. */
export interface StoredRecord {
  readonly topic: string;
  readonly queueId: number;
  readonly flag: number;
  readonly queueOffset: number;
  readonly commitLogOffset: Long;
  readonly sysFlag: number;
  readonly bornTimestamp: number;
  /** `host:port`, with an IPv6 host in brackets. */
  readonly bornHost: string;
  readonly storeTimestamp: number;
  readonly storeHost: string;
  readonly reconsumeTimes: number;
  readonly body: Buffer;
  /** As `encodeProperties` joins them. */
  readonly properties: string;
}

type ViewConstructor = new (memory: ArrayBufferLike, at: number, length: number) => Buffer;

/** The constructor behind `Buffer.from(arrayBuffer, ...)`, without the checks that cost more than the view. */
const BufferView = Reflect.get(Buffer, Symbol.species) as ViewConstructor;

/**
 * Reads the fields of records in place. Every method takes the position at which a record starts, and all but
 * `measure` trust that `measure` has accepted it.
 */
export class RecordReader {
  readonly bytes: Buffer;
  readonly #view: DataView;
  readonly #memory: ArrayBufferLike;
  readonly #base: number;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
    this.#memory = bytes.buffer;
    this.#base = bytes.byteOffset;
    this.#view = new DataView(this.#memory, this.#base, bytes.length);
  }

  /** The record's size, once its lengths are known to agree with each other and to lie within the bytes. */
  measure(at: number): number {
    const view = this.#view;
    const room = this.bytes.length - at;
    const size = room < MIN_RECORD_BYTES ? 0 : view.getInt32(at);
    if (size < MIN_RECORD_BYTES || size > room) throw broken('is cut short');
    const magic = view.getInt32(at + At.MAGIC);
    if (magic !== MAGIC_V1 && magic !== MAGIC_V2) throw broken('has an unknown magic number');
    const end = at + size;
    const bodyAt = this.#bodyAt(at);
    if (bodyAt > end || bodyAt + view.getUint32(bodyAt - 4) + 3 > end) throw broken('has a body that overruns it');
    const propertiesAt = this.#topicEnd(at) + 2;
    if (propertiesAt > end || propertiesAt + view.getUint16(propertiesAt - 2) > end) {
      throw broken('has a topic or properties that overrun it');
    }
    return size;
  }

  queueOffset(at: number): number {
    const high = this.#view.getUint32(at + At.QUEUE_OFFSET);
    if (high >= 2 ** 21) throw new LimitExceededError('A queue offset is past 2^53.');
    const low = this.#view.getUint32(at + At.QUEUE_OFFSET + 4);
    return high === 0 ? low : high * 2 ** 32 + low;
  }

  queueId(at: number): number {
    return this.#view.getInt32(at + At.QUEUE_ID);
  }

  flag(at: number): number {
    return this.#view.getInt32(at + At.FLAG);
  }

  sysFlag(at: number): number {
    return this.#view.getInt32(at + At.SYS_FLAG);
  }

  commitLogOffset(at: number): Long {
    return Long.fromBits(this.#view.getInt32(at + At.LOG_OFFSET + 4), this.#view.getInt32(at + At.LOG_OFFSET));
  }

  bornTimestamp(at: number): number {
    return Number(this.#view.getBigInt64(at + At.BORN));
  }

  bornHost(at: number): string {
    return decodeHost(this.bytes.subarray(at + BORN_HOST_AT, this.#storeTimeAt(at)));
  }

  storeTimestamp(at: number): number {
    return Number(this.#view.getBigInt64(this.#storeTimeAt(at)));
  }

  storeHost(at: number): string {
    return decodeHost(this.#storeHostBytes(at));
  }

  offsetMsgId(at: number): string {
    const offset = this.bytes.toString('hex', at + At.LOG_OFFSET, at + At.LOG_OFFSET + 8);
    return (this.#storeHostBytes(at).toString('hex') + offset).toUpperCase();
  }

  reconsumeTimes(at: number): number {
    return this.#view.getInt32(this.#bodyAt(at) - 16);
  }

  /** A view of the stored body. */
  body(at: number): Buffer {
    const bodyAt = this.#bodyAt(at);
    return new BufferView(this.#memory, this.#base + bodyAt, this.#view.getInt32(bodyAt - 4));
  }

  topic(at: number): string {
    return this.bytes.toString('utf8', this.#bodyEnd(at) + (this.#isV2(at) ? 2 : 1), this.#topicEnd(at));
  }

  properties(at: number): string {
    const lengthAt = this.#topicEnd(at);
    return this.bytes.toString(undefined, lengthAt + 2, lengthAt + 2 + this.#view.getUint16(lengthAt));
  }

  /** Every field at once. */
  record(at: number): StoredRecord {
    return {
      topic: this.topic(at),
      queueId: this.queueId(at),
      flag: this.flag(at),
      queueOffset: this.queueOffset(at),
      commitLogOffset: this.commitLogOffset(at),
      sysFlag: this.sysFlag(at),
      bornTimestamp: this.bornTimestamp(at),
      bornHost: this.bornHost(at),
      storeTimestamp: this.storeTimestamp(at),
      storeHost: this.storeHost(at),
      reconsumeTimes: this.reconsumeTimes(at),
      body: this.body(at),
      properties: this.properties(at),
    };
  }

  #isV2(at: number): boolean {
    return this.#view.getInt32(at + At.MAGIC) === MAGIC_V2;
  }

  #storeTimeAt(at: number): number {
    return at + BORN_HOST_AT + (this.sysFlag(at) & MessageFlag.BORN_HOST_V6 ? 20 : 8);
  }

  #storeHostBytes(at: number): Buffer {
    return this.bytes.subarray(this.#storeTimeAt(at) + 8, this.#bodyAt(at) - 16);
  }

  #bodyAt(at: number): number {
    const sysFlag = this.sysFlag(at);
    return at + 88 + (sysFlag & MessageFlag.BORN_HOST_V6 ? 12 : 0) + (sysFlag & MessageFlag.STORE_HOST_V6 ? 12 : 0);
  }

  #bodyEnd(at: number): number {
    const bodyAt = this.#bodyAt(at);
    return bodyAt + this.#view.getInt32(bodyAt - 4);
  }

  #topicEnd(at: number): number {
    const lengthAt = this.#bodyEnd(at);
    return lengthAt + (this.#isV2(at) ? 2 + this.#view.getUint16(lengthAt) : 1 + this.#view.getUint8(lengthAt));
  }
}

function broken(what: string): ProtocolError {
  return new ProtocolError(`A message record ${what}.`);
}

/** Reads every record of a pull reply. */
export function decodeRecords(bytes: Buffer): StoredRecord[] {
  const reader = new RecordReader(bytes);
  const records: StoredRecord[] = [];
  for (let at = 0, size; at < bytes.length; at += size) {
    size = reader.measure(at);
    records.push(reader.record(at));
  }
  return records;
}

/** Writes a record as a broker stores it. The IPv6 bits of `sysFlag` are set from the hosts. */
export function encodeRecord(record: StoredRecord): Buffer {
  const [bornHost, storeHost] = [encodeHost(record.bornHost), encodeHost(record.storeHost)];
  const [topicBytes, propertiesBytes] = [Buffer.byteLength(record.topic), Buffer.byteLength(record.properties)];
  const v2 = topicBytes > 127;
  const hostFlags =
    (bornHost.length > 8 ? MessageFlag.BORN_HOST_V6 : 0) | (storeHost.length > 8 ? MessageFlag.STORE_HOST_V6 : 0);
  const variableBytes = bornHost.length + storeHost.length + record.body.length + topicBytes + propertiesBytes;
  const out = Buffer.allocUnsafe(MIN_RECORD_BYTES - 16 + Number(v2) + variableBytes);
  let at = 0;
  const int = (value: number): void => void (at = out.writeInt32BE(value | 0, at));
  const long = (value: number): void => {
    int(Math.floor(value / 2 ** 32));
    int(value);
  };
  int(out.length);
  int(v2 ? MAGIC_V2 : MAGIC_V1);
  int(crc32(record.body) & 0x7fffffff);
  int(record.queueId);
  int(record.flag);
  long(record.queueOffset);
  int(record.commitLogOffset.high);
  int(record.commitLogOffset.low);
  int((record.sysFlag & ~(MessageFlag.BORN_HOST_V6 | MessageFlag.STORE_HOST_V6)) | hostFlags);
  long(record.bornTimestamp);
  at += bornHost.copy(out, at);
  long(record.storeTimestamp);
  at += storeHost.copy(out, at);
  int(record.reconsumeTimes);
  long(0);
  int(record.body.length);
  at += record.body.copy(out, at);
  at = out.writeUIntBE(topicBytes, at, v2 ? 2 : 1);
  at += out.write(record.topic, at);
  out.write(record.properties, out.writeUInt16BE(propertiesBytes, at));
  return out;
}
