import Long from 'long';
import { encodeRecord, RecordReader, type StoredRecord } from '../../packages/protocol/record';

const SEGMENT_BYTES = 256 * 1024;

/** A record before the store has given it a place. It must not carry the fields of an earlier one. */
export type NewRecord = Omit<StoredRecord, 'queueOffset' | 'commitLogOffset' | 'storeTimestamp'>;

/**
 * Every record of a broker, packed into segments so that a message costs no object of its own.
 * A record is known by its position: its commit log offset, less that of the first record.
 */
export class CommitLog {
  readonly #base: Long;
  /** By position / SEGMENT_BYTES. A larger record has a longer segment to itself. */
  readonly #segments = new Map<number, { reader: RecordReader; writtenAt: number }>();
  #end = 0;

  constructor(firstOffset: bigint) {
    this.#base = Long.fromString(String(firstOffset));
  }

  append(record: NewRecord, queueOffset: number, storeTimestamp: number): number {
    const encode = (): Buffer =>
      encodeRecord({ queueOffset, storeTimestamp, commitLogOffset: this.#base.add(this.#end), ...record });
    let bytes = encode();
    const used = this.#end % SEGMENT_BYTES;
    if (used > 0 && used + bytes.length > SEGMENT_BYTES) {
      this.#end += SEGMENT_BYTES - used;
      bytes = encode();
    }
    const position = this.#end;
    const index = Math.floor(position / SEGMENT_BYTES);
    const reader =
      this.#segments.get(index)?.reader ?? new RecordReader(Buffer.alloc(Math.max(SEGMENT_BYTES, bytes.length)));
    reader.bytes.set(bytes, position % SEGMENT_BYTES);
    this.#segments.set(index, { reader, writtenAt: storeTimestamp });
    this.#end += bytes.length > SEGMENT_BYTES ? Math.ceil(bytes.length / SEGMENT_BYTES) * SEGMENT_BYTES : bytes.length;
    return position;
  }

  /** Reads from the record at `position` with one of `RecordReader`'s methods. */
  read<T>(position: number, read: (reader: RecordReader, at: number) => T): T {
    const segment = this.#segments.get(Math.floor(position / SEGMENT_BYTES));
    if (!segment) throw new RangeError(`The commit log has nothing at ${position}.`);
    return read(segment.reader, position % SEGMENT_BYTES);
  }

  bytes(position: number): Buffer {
    return this.read(position, (reader, at) => reader.bytes.subarray(at, at + reader.measure(at)));
  }

  /** The position of the record that starts at this commit log offset, if one does. */
  find(offset: string): number | undefined {
    try {
      const position = Long.fromString(offset).subtract(this.#base).toNumber();
      this.bytes(position);
      return position;
    } catch {
      return undefined;
    }
  }

  /** Frees the segments that hold only records from before `time`. */
  dropBefore(time: number): void {
    for (const [index, { writtenAt }] of this.#segments) if (writtenAt < time) this.#segments.delete(index);
  }
}
