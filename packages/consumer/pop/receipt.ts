import { AccessDeniedError } from '../../client/errors';
import type { InvisibleChange, PopHandle } from '../../client/pop-api';
import type { Checkpoint } from '../../protocol/checkpoint';
import { MessageExt } from '../../protocol/message-ext';
import type { PoppedRecords } from '../../protocol/pop-reply';
import { Property, propertyReader } from '../../protocol/properties';
import { RecordSet, type RecordSource } from '../../protocol/record-set';
import { quote, RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import type { PopQueue } from './pop-queue';

const readOriginGroup = propertyReader(Property.ORIGIN_GROUP);

/** When a pop was sent, and for how long it asked to hide its messages. */
export interface PopTiming {
  readonly sentAt: number;
  readonly invisibleMs: number;
}

/** What one pop took from one queue. */
export class PopBatch extends RecordSet {
  readonly owner: PopQueue;
  /** One for each record that is for this group and has a subscribed tag. */
  readonly receipts: Receipt[];
  readonly arrivedAt = now();
  /** How many receipts are not closed. */
  open: number;
  /** For `Roster`. */
  slot = -1;

  constructor(owner: PopQueue, part: PoppedRecords, source: RecordSource, timing: PopTiming, wireGroup: string) {
    super(part.records, source);
    if (part.checkpoint.retryKind !== 0) {
      // The group `a` on the topic `b_c` has the same retry topic as the group `a_b` on the topic `c`.
      const isOwn = (at: number): boolean => (readOriginGroup(this.reader.properties(at)) ?? wireGroup) === wireGroup;
      this.positions.splice(0, Infinity, ...this.positions.filter(isOwn));
    }
    this.owner = owner;
    this.receipts = this.positions.map((_, index) => new Receipt(this, index, part.checkpoint, timing));
    this.open = this.receipts.length;
  }

  override topicAt(): string {
    return this.owner.topic;
  }
}

/**
 * The right to settle one popped message.
 *
 * Each change of the invisible time replaces the checkpoint, and a broker delivers the message once more if it is sent
 * an old one. So a receipt makes one request at a time, and no change once it has expired or been acknowledged.
 */
export class Receipt implements PopHandle {
  readonly batch: PopBatch;
  readonly index: number;
  readonly offset: number;
  checkpoint: Checkpoint;
  /** By `now()`, counted from when the request was sent. The broker's own time ends no sooner. */
  expiresAt: number;
  renewAt: number;
  /** `suspect`: it waits to run alone. `closed`: this member no longer holds it. */
  state: 'waiting' | 'suspect' | 'taken' | 'closed' = 'waiting';
  /** Set once it has been decoded. */
  message: MessageExt | undefined;
  inflatedBytes = 0;
  /** When it was first handed out. */
  takenAt = Infinity;
  /** Why the last renewal failed. */
  renewalError: unknown;
  /** How often an orderly pop has taken it before. */
  earlierPops = 0;
  #acked: Promise<RocketMQError | undefined> | undefined;
  /** The last change that was asked for, while it has not ended. It never rejects. */
  #changing: Promise<void> | undefined;

  constructor(batch: PopBatch, index: number, checkpoint: Checkpoint, { sentAt, invisibleMs }: PopTiming) {
    this.batch = batch;
    this.index = index;
    this.offset = batch.offsetAt(index);
    this.checkpoint = checkpoint;
    this.expiresAt = sentAt + invisibleMs;
    this.renewAt = sentAt + invisibleMs / 2;
  }

  /** Undefined for a message that was pulled. */
  static of(message: MessageExt): Receipt | undefined {
    const records = MessageExt.recordsOf(message);
    return records instanceof PopBatch ? records.receipts[MessageExt.indexOf(message)] : undefined;
  }

  get topic(): string {
    return this.batch.owner.topic;
  }

  get brokerName(): string {
    return this.batch.owner.brokerName;
  }

  get reconsumeTimes(): number {
    return this.batch.reader.reconsumeTimes(this.batch.positions[this.index] ?? 0) + this.earlierPops;
  }

  get isChanging(): boolean {
    return this.#changing !== undefined;
  }

  /** Resolves once the broker has the ack, or with the error that has been reported. Only the first call sends one. */
  ack(): Promise<RocketMQError | undefined> {
    const { acks } = this.batch.owner;
    return (this.#acked ??= this.#changing
      ? this.#changing.then(() => acks.add(this, this.expiresAt))
      : acks.add(this, this.expiresAt));
  }

  /** Changes the invisible time, from now on. Call it only before `ack`. */
  change(change: InvisibleChange): Promise<void> {
    const result = this.#changing ? this.#changing.then(() => this.#change(change)) : this.#change(change);
    const forget = (): void => {
      if (this.#changing === changing) this.#changing = undefined;
    };
    const changing = (this.#changing = result.then(forget, forget));
    return result;
  }

  async #change(change: InvisibleChange): Promise<void> {
    const sentAt = now();
    if (sentAt >= this.expiresAt) throw expired(this.message ?? new MessageExt(this.batch, this.index));
    try {
      this.checkpoint = await this.batch.owner.api.changeInvisibleTime(this, change);
    } catch (error) {
      // The broker may have made the change all the same, so either time may hold.
      if (!(error instanceof AccessDeniedError)) this.expiresAt = Math.min(this.expiresAt, sentAt + change.invisibleMs);
      throw error;
    }
    this.expiresAt = sentAt + change.invisibleMs;
    this.renewAt = change.autoRenew ? sentAt + change.invisibleMs / 2 : Infinity;
  }
}

export function expired({ msgId, topic }: MessageExt, advice = ''): RocketMQError {
  const message = `The invisible time of message ${quote(msgId)} of ${quote(topic)} is over, so it may be delivered again.`;
  return new RocketMQError('INVISIBLE_TIME_OVER', `${message} ${advice}`.trim());
}
