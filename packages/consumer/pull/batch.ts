import { RecordSet, type RecordSource } from '../../protocol/record-set';
import { ProtocolError } from '../../support/errors';

/** One pull reply in a `ProcessQueue`. Its messages together stand for the offsets from `from` up to `to`. */
export class Batch extends RecordSet {
  /** Its `ProcessQueue`. */
  readonly owner: object;
  to: number;
  from = 0;
  /** The index of the next record to hand out. */
  next = 0;
  /** Records that still need the reply's bytes. */
  unreleased: number;
  /** What each inflated body is charged, by index. */
  inflatedBytes: number[] | undefined;

  /** Keeps the records from `cursor` on. Throws if the reply is broken. */
  constructor(owner: object, bytes: Buffer, source: RecordSource, cursor: number, to: number) {
    super(bytes, source);
    this.dropBefore(cursor);
    this.owner = owner;
    this.to = to;
    this.unreleased = this.positions.length;
    for (let index = 0; index < this.unreleased; index++) {
      if (this.offsetAt(index) >= this.endOf(index)) throw new ProtocolError('A pull reply has records out of order.');
    }
  }

  get bytes(): number {
    return this.reader.bytes.length;
  }

  /** Gives up the records that have not been handed out, and says how many they were. */
  cutUntaken(): number {
    this.to = this.offsetAt(this.next);
    const { length } = this.positions.splice(this.next);
    this.unreleased -= length;
    return length;
  }

  /** The start of the range that the record at `index` stands for. */
  startOf(index: number): number {
    return index === 0 ? this.from : this.offsetAt(index);
  }

  endOf(index: number): number {
    return index + 1 === this.positions.length ? this.to : this.offsetAt(index + 1);
  }
}
