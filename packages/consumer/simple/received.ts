import { ACK, type Outcome, RELEASE } from '../../dispatch/feed';
import type { MessageExt } from '../../protocol/message-ext';
import { IllegalStateError, quote } from '../../support/errors';
import { now } from '../../support/time';
import type { HeldQueue } from '../held-queue';
import { expired, type Receipt } from '../pop/receipt';
import { ProcessQueue } from '../pull/process-queue';
import type { SendBack } from '../send-back';

const RETRY_NOW: Outcome = { kind: 'retry', delayMs: 0 };

/**
 * A message that `receive` has returned. The first settlement wins.
 *
 * Most were popped. Those of the group's ordinary retry topic, such as redriven dead letters, were pulled: no broker
 * hides them, so their invisible time is kept here.
 */
export abstract class Received {
  readonly message: MessageExt;
  protected readonly queue: HeldQueue;
  #settled: Promise<void> | undefined;

  constructor(message: MessageExt, queue: HeldQueue) {
    this.message = message;
    this.queue = queue;
  }

  /** By `now()`. */
  abstract get expiresAt(): number;
  /** Its time is over, whatever the clock here says. */
  abstract expire(): void;
  protected abstract hide(invisibleMs: number): Promise<void>;
  /** Resolves when the broker no longer holds it for the group. */
  protected abstract finish(): Promise<void>;

  /** A late ack is still sent, as the broker may not have acted yet, and then rejects. */
  ack(): Promise<void> {
    return (this.#settled ??= this.#ack());
  }

  /** After a failure, the message can be settled again. */
  deadLetter(sendBack: SendBack): Promise<void> {
    if (!this.#settled && now() >= this.expiresAt) return Promise.reject(expired(this.message));
    return (this.#settled ??= this.#track(this.#deadLetter(sendBack)));
  }

  async changeInvisibleTime(invisibleMs: number): Promise<void> {
    if (this.#settled) throw new IllegalStateError(`Message ${quote(this.message.msgId)} has been settled already.`);
    if (now() >= this.expiresAt) throw expired(this.message);
    await this.#track(this.hide(invisibleMs));
  }

  async #ack(): Promise<void> {
    const isLate = now() >= this.expiresAt;
    if (!isLate) this.queue.settle(this.message, ACK);
    await this.finish();
    if (isLate)
      throw expired(this.message, 'Ask for a longer invisibleTimeMs, or call changeInvisibleDuration sooner.');
  }

  async #deadLetter(sendBack: SendBack): Promise<void> {
    try {
      await sendBack.sendDeadLetter(this.message, 'rejected');
    } catch (error) {
      this.#settled = undefined;
      throw error;
    }
    if (now() < this.expiresAt) this.queue.complete(this.message);
    await this.finish();
  }

  /** Has a shutdown wait for a request. */
  async #track(request: Promise<void>): Promise<void> {
    this.queue.gate.enter();
    await request.finally(() => this.queue.gate.leave());
  }
}

/** The consumer keeps nothing of it, so a message that the user drops or hides for hours costs no memory. */
export class PoppedMessage extends Received {
  readonly #receipt: Receipt;

  constructor(message: MessageExt, receipt: Receipt) {
    super(message, receipt.batch.owner);
    this.#receipt = receipt;
    receipt.batch.owner.close(receipt);
  }

  get expiresAt(): number {
    return this.#receipt.expiresAt;
  }

  expire(): void {
    this.#receipt.expiresAt = 0;
  }

  protected hide(invisibleMs: number): Promise<void> {
    return this.#receipt.change({ invisibleMs, countsAsAttempt: true, autoRenew: false });
  }

  protected async finish(): Promise<void> {
    const error = await this.#receipt.ack();
    if (error) throw error;
  }
}

/** It is in `open`, and leaving its queue waits for it, until it is settled or its time is over. */
export class PulledMessage extends Received {
  readonly #open: Set<PulledMessage>;
  #expiresAt: number;

  constructor(message: MessageExt, at: number, invisibleMs: number, open: Set<PulledMessage>) {
    super(message, ProcessQueue.of(message) as ProcessQueue);
    this.#expiresAt = at + invisibleMs;
    this.#open = open.add(this);
    this.queue.gate.enter();
  }

  get expiresAt(): number {
    return this.queue.aborted ? 0 : this.#expiresAt;
  }

  expire(): void {
    this.#end(RETRY_NOW);
  }

  /** Gives it to the queue's next owner. */
  release(): void {
    this.#end(RELEASE);
  }

  protected hide(invisibleMs: number): Promise<void> {
    this.#expiresAt = now() + invisibleMs;
    return Promise.resolve();
  }

  protected finish(): Promise<void> {
    if (now() >= this.expiresAt) this.expire();
    else if (this.#open.delete(this)) this.queue.gate.leave();
    return Promise.resolve();
  }

  #end(outcome: Outcome): void {
    if (!this.#open.delete(this)) return;
    this.#expiresAt = 0;
    this.queue.settle(this.message, outcome);
    this.queue.gate.leave();
  }
}
