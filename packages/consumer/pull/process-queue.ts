import { setMaxListeners } from 'node:events';
import type { KeyedCalls, Outcome } from '../../dispatch/feed';
import { MessageFlag } from '../../protocol/codes';
import { loadCodec } from '../../compression/compression';
import { MessageExt } from '../../protocol/message-ext';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { isRetryTopic } from '../../protocol/names';
import type { RecordReader } from '../../protocol/record';
import type { RecordSource } from '../../protocol/record-set';
import { now } from '../../support/time';
import type { HeldQueue } from '../held-queue';
import { type FinishedList, isListed, joinRanges } from '../offsets/finished-list';
import { type Landmark, landmarkOf } from '../offsets/landmark';
import { OffsetTracker } from '../offsets/offset-tracker';
import { Tally } from '../topic-stats';
import type { Account } from './allowance';
import { Batch } from './batch';
import type { Budget } from './budget';
import type { Gate } from '../../dispatch/gate';

/** What the queues of one consumer share. */
export interface ProcessQueueHost {
  readonly budget: Budget;
  readonly maxMessageBytes: number;
  /** How many messages may have finished behind an unfinished one, or wait after failing, before the queue waits. */
  readonly maxSpan: number;
  readonly orderly?: boolean;
  /** Whether a message gets past the filter hooks. It must not throw. */
  readonly wants: (message: MessageExt) => boolean;
  /** `take` may give something again. */
  readonly onReady: (queue: ProcessQueue) => void;
  /** Carries out `settle`. */
  readonly onSettled?: (queue: ProcessQueue, message: MessageExt, outcome: Outcome) => void;
  /** A codec cannot be loaded. That is no fault of the message, so its queue waits there. */
  readonly onCodecFailure: (error: unknown) => void;
  /** Puts a message whose body cannot be inflated somewhere safe, and then calls `onSafe`. */
  readonly onUndecodable: (queue: ProcessQueue, message: MessageExt, error: unknown, onSafe: () => void) => void;
}

/**
 * The buffered and unfinished messages of one queue, from one starting offset on. A seek or reset makes a new one, so
 * a late reply or result can move nothing.
 *
 * Replies stay as bytes until `take`, so that waiting messages cost the garbage collector nothing.
 */
export class ProcessQueue implements HeldQueue {
  readonly queue: MessageQueue;
  readonly key: string;
  readonly orderly: boolean;
  readonly byKey?: KeyedCalls<MessageExt>;
  readonly isRetry: boolean;
  readonly gate: Gate;
  /** Shared with the pull loop, which sets `onTurn`. It is also called when this queue frees bytes or runs empty. */
  readonly account: Account = { bytes: 0, onTurn: () => undefined };
  readonly tally = new Tally();
  /** Messages buffered and not yet taken. */
  waiting = 0;
  /** True from `stop` on. */
  stopped = false;
  /** True from `abort` on. */
  aborted = false;
  /** What the queue's last owner has finished. `take` passes over these messages. */
  inherited: FinishedList | undefined;
  readonly #host: ProcessQueueHost;
  readonly #source: RecordSource;
  readonly #tracker: OffsetTracker;
  readonly #stopping = new AbortController();
  readonly #batches: Batch[] = [];
  /** Taken before, to be taken again first. */
  readonly #returned: MessageExt[] = [];
  /** Offsets of undecodable messages that are not yet safe. No commit passes one. */
  readonly #unsafeOffsets: number[] = [];
  /** Where the messages taken so far end. */
  #takenEnd: number;
  #lastPulled: Landmark | undefined;
  /** Where the last record is, until `lastPulled` has read it. */
  #lastReader: RecordReader | undefined;
  #lastAt = 0;
  #spanFull = false;
  #failedWaiting = 0;
  #heldBytes = 0;
  #inflatedBytes = 0;

  constructor(host: ProcessQueueHost, source: RecordSource, gate: Gate, offset: number) {
    this.queue = source.queue;
    this.key = queueKey(source.queue);
    this.orderly = host.orderly === true;
    this.isRetry = isRetryTopic(source.queue.topic);
    this.gate = gate;
    this.#host = host;
    this.#source = source;
    this.#tracker = new OffsetTracker(offset);
    this.#takenEnd = offset;
    setMaxListeners(0, this.#stopping.signal);
  }

  /** The queue that a message was taken from. */
  static of(message: MessageExt): ProcessQueue | undefined {
    const records = MessageExt.recordsOf(message);
    return records instanceof Batch ? (records.owner as ProcessQueue) : undefined;
  }

  /** Fires at `stop`. */
  get stopping(): AbortSignal {
    return this.#stopping.signal;
  }

  /** The next offset to pull. */
  get cursor(): number {
    return this.#tracker.cursor;
  }

  /** No unfinished message is below this offset. */
  get committable(): number {
    return Math.min(this.#tracker.committable, this.#unsafeOffsets[0] ?? Infinity);
  }

  /** The last message that was pulled. It is read on a timer, which also frees its reply. */
  get lastPulled(): Landmark | undefined {
    if (this.#lastReader) this.#lastPulled = landmarkOf(this.#lastReader, this.#lastAt);
    this.#lastReader = undefined;
    return this.#lastPulled;
  }

  /** Whether a message that was taken is still unfinished. */
  get hasUnfinished(): boolean {
    return this.committable < this.#takenEnd;
  }

  /** Whether nothing more is handed out until the oldest unfinished message finishes. */
  get blockedByUnfinished(): boolean {
    return this.#spanFull;
  }

  /** How many taken messages wait for their key. They count towards the span. */
  protected get heldBack(): number {
    return 0;
  }

  readonly wake = (): void => {
    if (!this.stopped) this.#host.onReady(this);
  };

  /** Adds a reply that covers the cursor up to `nextOffset`. If it is broken, this throws and nothing changes. */
  accept(records: Buffer, nextOffset: number): void {
    const batch = records.length > 0 && new Batch(this, records, this.#source, this.cursor, nextOffset);
    if (!batch || batch.unreleased === 0) {
      this.#tracker.skip(nextOffset);
      return;
    }
    batch.from = this.#tracker.open(nextOffset);
    this.#batches.push(batch);
    this.#lastReader = batch.reader;
    this.#lastAt = batch.positions[batch.unreleased - 1] ?? 0;
    this.waiting += batch.unreleased;
    this.tally.pulled += batch.unreleased;
    this.#charge(batch.bytes);
    this.wake();
  }

  available(at: number): number {
    return this.stopped || !this.gate.isOpen(at) ? 0 : this.#returned.length + (this.#spanFull ? 0 : this.waiting);
  }

  /** The next message in offset order. After undefined, `onReady` says when to ask again. */
  take(at = now()): MessageExt | undefined {
    if (!this.gate.isOpen(at)) return undefined;
    if (this.#returned.length > 0) return this.stopped ? undefined : this.#returned.shift();
    for (let batch; (batch = this.#batches[0]) && !this.#isSpanFull();) {
      const index = batch.next;
      const sysFlag = batch.reader.sysFlag(batch.positions[index] ?? 0);
      const compressed = (sysFlag & MessageFlag.COMPRESSED) !== 0;
      if (compressed && !this.#canInflate(sysFlag)) break;
      if (++batch.next === batch.positions.length) this.#batches.shift();
      if (--this.waiting === 0) this.account.onTurn();
      this.#takenEnd = batch.endOf(index);
      if (this.inherited && this.#passOver(this.inherited, new MessageExt(batch, index))) continue;
      const message = compressed ? this.#inflate(batch, index) : new MessageExt(batch, index);
      if (!message) continue;
      if (this.#host.wants(message)) return message;
      this.complete(message);
    }
    return undefined;
  }

  settle(message: MessageExt, outcome: Outcome): void {
    this.#host.onSettled?.(this, message, outcome);
  }

  noteCall(ms: number): void {
    this.tally.addCall(ms);
  }

  /** Has a taken message taken again, in offset order among others that were put back. */
  putBack(message: MessageExt): void {
    if (this.aborted) return;
    const after = this.#returned.findLastIndex((other) => other.queueOffset < message.queueOffset);
    this.#returned.splice(after + 1, 0, message);
  }

  /** Once the queue has stopped: takes out the messages that were put back and have a finished one behind them. */
  takeBlockers(): MessageExt[] {
    const blockers = this.#returned.splice(0);
    let end = this.#takenEnd;
    for (let last; (last = blockers.at(-1)); blockers.pop()) {
      const [batch, index] = [MessageExt.recordsOf(last), MessageExt.indexOf(last)];
      if (!(batch instanceof Batch) || batch.endOf(index) < end) break;
      end = batch.startOf(index);
    }
    return blockers;
  }

  /** What has finished beyond `committable`, here or under an earlier owner. Undefined if nothing has. */
  finishedList(): FinishedList | undefined {
    const { committable: offset, inherited, lastPulled } = this;
    const notReached = joinRanges(inherited?.ranges ?? [], this.#takenEnd);
    let ranges = [...this.#tracker.finished, ...notReached];
    for (const unsafe of this.#unsafeOffsets) {
      ranges = joinRanges(ranges, offset).flatMap(({ from, to }) => [
        { from, to: Math.min(to, unsafe) },
        { from: Math.max(from, unsafe + 1), to },
      ]);
    }
    ranges = joinRanges(ranges, offset);
    const newest = notReached.length > 0 ? inherited?.newest : lastPulled;
    return newest && ranges.length > 0 ? { offset, newest, ranges } : undefined;
  }

  /** Counts a failed message towards the span until `work` has dealt with it, so that failures cannot pile up. */
  async countInSpan(work: Promise<void>): Promise<void> {
    this.#failedWaiting++;
    await work;
    this.#failedWaiting--;
    if (this.#spanFull && !this.#isSpanFull()) this.wake();
  }

  /** `finish` and `release` together. */
  complete(message: MessageExt): void {
    this.finish(message);
    this.release(message);
  }

  /** Lets the committed offset pass a message. */
  finish(message: MessageExt): void {
    const batch = MessageExt.recordsOf(message);
    if (this.aborted || !(batch instanceof Batch)) return;
    const index = MessageExt.indexOf(message);
    this.#tracker.finish(batch.startOf(index), batch.endOf(index));
    if (this.#spanFull && !this.#isSpanFull()) this.wake();
  }

  /** Lets the committed offset pass everything taken so far. */
  finishTaken(): void {
    if (this.aborted) return;
    this.#tracker.finishThrough(this.#takenEnd);
    if (this.#spanFull && !this.#isSpanFull()) this.wake();
  }

  /** Stops charging for a message. Call it once per message. */
  release(message: MessageExt): void {
    const batch = MessageExt.recordsOf(message);
    if (this.aborted || !(batch instanceof Batch)) return;
    const inflated = batch.inflatedBytes?.[MessageExt.indexOf(message)] ?? 0;
    if (inflated > 0) this.#chargeInflated(-inflated);
    if (--batch.unreleased > 0) return;
    this.#charge(-batch.bytes);
    this.account.onTurn();
  }

  /**
   * Drops untouched replies, newest first, until at most `keepBytes` are held. To keep nothing, it also drops the rest
   * of a reply that was begun. True if the cursor moved back.
   */
  shed(keepBytes: number): boolean {
    const cursor = this.cursor;
    for (let batch; this.#heldBytes > keepBytes && (batch = this.#batches.at(-1)) && batch.next === 0;) {
      // Its only reply stays, or a queue whose replies are larger than its share would never get anywhere.
      if (keepBytes > 0 && this.#batches.length === 1) break;
      this.#batches.pop();
      this.waiting -= batch.unreleased;
      this.#tracker.rewind(batch.from);
      this.#charge(-batch.bytes);
    }
    const begun = keepBytes === 0 && this.#batches.pop();
    if (begun) {
      this.waiting -= begun.cutUntaken();
      this.#tracker.rewind(begun.to);
      if (begun.unreleased === 0) this.#charge(-begun.bytes);
    }
    return this.cursor !== cursor;
  }

  /** Ends pulls and dispatch. Messages already taken may still finish. */
  stop(): void {
    if (this.stopped) return;
    this.stopped = true;
    this.shed(0);
    this.#stopping.abort();
  }

  /** As `stop`, and nothing finishes any more. */
  abort(): void {
    this.stop();
    this.aborted = true;
    this.#returned.length = 0;
    this.#chargeInflated(-this.#inflatedBytes);
    this.#charge(-this.#heldBytes);
  }

  #isSpanFull(): boolean {
    const behindUnsafe = this.#unsafeOffsets.length > 0 ? this.#takenEnd - (this.#unsafeOffsets[0] ?? 0) : 0;
    return (this.#spanFull =
      Math.max(this.#tracker.finishedAhead + this.#failedWaiting + this.heldBack, behindUnsafe) >= this.#host.maxSpan);
  }

  #passOver(inherited: FinishedList, message: MessageExt): boolean {
    const isFinished = isListed(inherited, message.queueOffset, message.storeTimestamp);
    if (isFinished) this.complete(message);
    return isFinished;
  }

  #canInflate(sysFlag: number): boolean {
    const loading = loadCodec(sysFlag);
    loading?.then(this.wake, this.#host.onCodecFailure);
    return !loading && this.#host.budget.mayInflate(this.wake);
  }

  #inflate(batch: Batch, index: number): MessageExt | undefined {
    try {
      const message = MessageExt.decode(batch, index, this.#host.maxMessageBytes);
      (batch.inflatedBytes ??= [])[index] = message.body.length;
      this.#chargeInflated(message.body.length);
      return message;
    } catch (error) {
      this.#setAside(new MessageExt(batch, index), error);
      return undefined;
    }
  }

  #setAside(message: MessageExt, error: unknown): void {
    this.#unsafeOffsets.push(message.queueOffset);
    this.finish(message);
    this.#host.onUndecodable(this, message, error, () => {
      if (this.aborted) return;
      this.#unsafeOffsets.splice(this.#unsafeOffsets.indexOf(message.queueOffset), 1);
      this.release(message);
      this.wake();
    });
  }

  #charge(bytes: number): void {
    this.#heldBytes += bytes;
    this.#host.budget.charge(this.account, bytes);
    if (bytes < 0) this.#host.budget.serveLine();
  }

  #chargeInflated(bytes: number): void {
    this.#inflatedBytes += bytes;
    this.#host.budget.chargeInflated(this.account, bytes);
    if (bytes < 0) this.#host.budget.serveLine();
  }
}
