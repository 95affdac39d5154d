import { decodeBatch } from './batch';
import { MessageFlag } from './codes';
import type { MessageQueue } from './message-queue';
import { isDeadLetterTopic, isRetryTopic, type Namespace } from './names';
import { isPacked, unpackProperties } from './packed-properties';
import { Property, propertyReader } from './properties';
import { decodeRecords, encodeRecord, RecordReader } from './record';

const WRAPPED_BATCH = MessageFlag.NEED_UNWRAP | MessageFlag.INNER_BATCH;
const readTag = propertyReader(Property.TAGS);
const readRetryTopic = propertyReader(Property.RETRY_TOPIC);

/** What all the records of one queue have in common. */
export interface RecordSource {
  /** The queue, named without its namespace. */
  readonly queue: MessageQueue;
  readonly namespace: Namespace;
  /** When not empty, records with any other tag are left out: brokers compare only hashes of tags. */
  readonly tags: readonly string[];
}

/** The records of one pull reply, checked and indexed but not decoded. Throws if their framing is broken. */
export class RecordSet {
  readonly source: RecordSource;
  readonly reader: RecordReader;
  /** Where each record starts, in offset order. */
  readonly positions: number[] = [];
  readonly #retried: boolean;

  constructor(bytes: Buffer, source: RecordSource) {
    this.source = source;
    this.#retried = isRetryTopic(source.queue.topic);
    this.reader = new RecordReader(bytes);
    const holdsCopies = this.#retried || isDeadLetterTopic(source.queue.topic);
    if (this.#index(holdsCopies)) return;
    this.reader = new RecordReader(unwrap(bytes, holdsCopies));
    this.positions = [];
    this.#index(false);
  }

  /** The queue offset of the record at `index`. */
  offsetAt(index: number): number {
    return this.reader.queueOffset(this.positions[index] ?? 0);
  }

  /** The topic that the record at `position` was first sent to. */
  topicAt(position: number): string {
    const original = this.#retried ? readRetryTopic(this.reader.properties(position)) : undefined;
    return original === undefined ? this.source.queue.topic : this.source.namespace.unwrap(original);
  }

  /** Leaves out the records before `offset`. */
  dropBefore(offset: number): void {
    let count = 0;
    while (count < this.positions.length && this.offsetAt(count) < offset) count++;
    if (count > 0) this.positions.splice(0, count);
  }

  /** False if it met an inner batch or packed properties, which have to be unwrapped first. */
  #index(mayBePacked: boolean): boolean {
    const { reader, positions } = this;
    const { tags } = this.source;
    for (let at = 0, size; at < reader.bytes.length; at += size) {
      size = reader.measure(at);
      reader.queueOffset(at);
      if (isWrappedBatch(reader.sysFlag(at)) || (mayBePacked && isPacked(reader.properties(at)))) return false;
      if (tags.length === 0 || tags.includes(readTag(reader.properties(at)) ?? '')) positions.push(at);
    }
    return true;
  }
}

function isWrappedBatch(sysFlag: number): boolean {
  return (sysFlag & (WRAPPED_BATCH | MessageFlag.COMPRESSED)) === WRAPPED_BATCH;
}

/** Rewrites each entry of an inner batch as a record of its own. It keeps the INNER_BATCH bit as a mark. */
function unwrap(bytes: Buffer, mayBePacked: boolean): Buffer {
  const records = decodeRecords(bytes).flatMap((record) => {
    if (!isWrappedBatch(record.sysFlag)) return mayBePacked ? unpackProperties(record) : record;
    const sysFlag = record.sysFlag & ~MessageFlag.NEED_UNWRAP;
    return decodeBatch(record.body).map((entry, i) => ({
      ...record,
      ...entry,
      sysFlag,
      queueOffset: record.queueOffset + i,
    }));
  });
  return Buffer.concat(records.map(encodeRecord));
}
