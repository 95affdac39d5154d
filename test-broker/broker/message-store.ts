import { decodeBatch } from '../../packages/protocol/batch';
import { MessageFlag } from '../../packages/protocol/codes';
import { Property, propertyReader } from '../../packages/protocol/properties';
import type { StoredRecord } from '../../packages/protocol/record';
import { javaHash } from '../../packages/protocol/selector';
import type { Clock } from '../clock';
import { CommitLog, type NewRecord } from './commit-log';

const readTag = propertyReader(Property.TAGS);

/** One, or for an inner batch one for each message in it. Throws if that batch is malformed. */
export function offsetsTakenBy({ sysFlag, body }: Pick<NewRecord, 'sysFlag' | 'body'>): number {
  const isBatch = (sysFlag & (MessageFlag.INNER_BATCH | MessageFlag.COMPRESSED)) === MessageFlag.INNER_BATCH;
  return isBatch ? decodeBatch(body).length : 1;
}

/** One queue's index into the commit log. An inner batch has one entry for each message in it. */
export class ConsumeQueue {
  minOffset = 0;
  /** Called after the next append, and then forgotten. */
  readonly waiters = new Set<() => void>();
  readonly #log: CommitLog;
  readonly #positions: number[] = [];
  readonly #tagCodes: number[] = [];

  constructor(log: CommitLog) {
    this.#log = log;
  }

  /** The offset of the next message to be written. */
  get maxOffset(): number {
    return this.minOffset + this.#positions.length;
  }

  /** The commit log position of a message; -1 outside the queue. */
  positionAt(offset: number): number {
    return this.#positions[offset - this.minOffset] ?? -1;
  }

  tagCodeAt(offset: number): number {
    return this.#tagCodes[offset - this.minOffset] ?? 0;
  }

  storeTimeAt(offset: number): number {
    return this.#log.read(this.positionAt(offset), (reader, at) => reader.storeTimestamp(at));
  }

  /** The offset of the first message stored at or after `time`, or else `maxOffset`. */
  firstAtOrAfter(time: number): number {
    let [low, high] = [this.minOffset, this.maxOffset];
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      if (this.storeTimeAt(middle) < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  add(position: number, tagCode: number, count: number): void {
    for (let i = 0; i < count; i++) {
      this.#positions.push(position);
      this.#tagCodes.push(tagCode);
    }
    if (this.waiters.size === 0) return;
    // Later, so that a woken pull finds all the messages of one batch or one `publish`.
    for (const waiter of this.waiters) void Promise.resolve().then(waiter);
    this.waiters.clear();
  }

  dropBefore(offset: number): void {
    const count = Math.max(0, Math.min(offset, this.maxOffset) - this.minOffset);
    this.#positions.splice(0, count);
    this.#tagCodes.splice(0, count);
    this.minOffset += count;
  }

  /** The next message gets `offset` again, or the oldest stored offset if that is higher. */
  dropFrom(offset: number): void {
    this.#positions.splice(Math.max(0, offset - this.minOffset));
    this.#tagCodes.length = this.#positions.length;
  }
}

/** A delayed message that is not yet due. */
export interface DelayedRecord {
  readonly topic: string;
  readonly dueAt: number;
  readonly record: NewRecord;
  readonly cancel: () => void;
}

/** The messages of a master, which its slave shares. They survive a restart. */
export class MessageStore {
  readonly log: CommitLog;
  /** Delayed messages that are not yet due. */
  readonly delayed = new Set<DelayedRecord>();
  /** The offsets of the half messages that have no outcome, in their queue. */
  readonly openHalves = new Set<number>();
  readonly #clock: Clock;
  readonly #queues = new Map<string, ConsumeQueue>();

  constructor(clock: Clock, firstCommitLogOffset: bigint) {
    this.#clock = clock;
    this.log = new CommitLog(firstCommitLogOffset);
  }

  queue(topic: string, queueId: number): ConsumeQueue {
    const key = `${queueId}@${topic}`;
    let queue = this.#queues.get(key);
    if (!queue) this.#queues.set(key, (queue = new ConsumeQueue(this.log)));
    return queue;
  }

  /** Gives the record's commit log position. */
  append(record: NewRecord): number {
    const queue = this.queue(record.topic, record.queueId);
    const position = this.log.append(record, queue.maxOffset, this.#clock.now());
    queue.add(position, javaHash(readTag(record.properties) ?? ''), offsetsTakenBy(record));
    return position;
  }

  appendAt(dueAt: number, record: NewRecord): void {
    const entry = { topic: record.topic, dueAt, record, cancel: () => void this.delayed.delete(entry) };
    this.delayed.add(entry);
    this.#clock.schedule(dueAt, () => {
      if (this.delayed.delete(entry)) this.append(record);
    });
  }

  /** The record at a commit log offset, unless it has expired. */
  find(commitLogOffset: string): (StoredRecord & { offsetMsgId: string }) | undefined {
    const position = this.log.find(commitLogOffset);
    if (position === undefined) return undefined;
    const record = this.log.read(position, (reader, at) => ({
      ...reader.record(at),
      offsetMsgId: reader.offsetMsgId(at),
    }));
    return record.queueOffset < this.queue(record.topic, record.queueId).minOffset ? undefined : record;
  }

  /** The commit log position of every record of a topic, in order. */
  positionsOf(topic: string): number[] {
    const positions = new Set<number>();
    for (const [key, queue] of this.#queues) {
      if (!key.endsWith(`@${topic}`)) continue;
      for (let offset = queue.minOffset; offset < queue.maxOffset; offset++) positions.add(queue.positionAt(offset));
    }
    return [...positions].sort((a, b) => a - b);
  }

  /** A copy of every record in a queue. */
  recordsOf(topic: string, queueId: number): Buffer {
    const queue = this.queue(topic, queueId);
    const positions = new Set<number>();
    for (let offset = queue.minOffset; offset < queue.maxOffset; offset++) positions.add(queue.positionAt(offset));
    return Buffer.concat([...positions].map((position) => this.log.bytes(position)));
  }

  /** Empties a topic's queues, whose offsets start at 0 again. Held pulls go on waiting, as on a real broker. */
  deleteTopic(topic: string): void {
    for (const [key, queue] of this.#queues) {
      if (!key.endsWith(`@${topic}`)) continue;
      queue.dropFrom(0);
      queue.minOffset = 0;
    }
  }

  /** Deletes the messages stored before `time`. */
  expire(time: number): void {
    for (const queue of this.#queues.values()) queue.dropBefore(queue.firstAtOrAfter(time));
    this.log.dropBefore(time);
  }
}
