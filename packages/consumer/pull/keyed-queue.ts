import { type KeyedCalls, RETRY } from '../../dispatch/feed';
import type { Gate } from '../../dispatch/gate';
import { KeyLanes } from '../../dispatch/key-lanes';
import type { MessageExt } from '../../protocol/message-ext';
import type { RecordSource } from '../../protocol/record-set';
import { InvalidArgumentError, RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import { setImmediate } from '../../support/timers';
import type { Health } from '../health';
import type { Budget } from './budget';
import { ProcessQueue, type ProcessQueueHost } from './process-queue';

/** How much one search for a message may read and inflate, before it lets the event loop run. */
const SEARCH_BYTES = 1024 * 1024;
/** What reading a message counts for, besides its body. */
const MESSAGE_BYTES = 512;

/** Gives a message's key. Messages with no key (`undefined`, `null` or `''`) keep their order among themselves. */
export type OrderingKey = (message: MessageExt) => string | number | bigint | null | undefined;

export interface KeyOrder {
  readonly keyOf: OrderingKey;
  readonly health: Health;
  /** The run that this one replaces. Its calls may still be running. */
  readonly previous: ProcessQueue | undefined;
}

/**
 * A queue that is ordered by key. It reads on past messages whose key is busy, and holds those back. They count
 * towards the span, and stay charged to the budget.
 */
export class KeyedQueue extends ProcessQueue implements KeyedCalls<MessageExt> {
  override readonly byKey: KeyedCalls<MessageExt> = this;
  readonly #lanes: KeyLanes<MessageExt>;
  readonly #keyOf: OrderingKey;
  readonly #health: Health;
  readonly #budget: Budget;
  /** A message whose key function has failed. It may belong to any key, so no later message is read before it. */
  #withoutKey: MessageExt | undefined;
  #reportedOffset = -1;

  constructor(host: ProcessQueueHost, source: RecordSource, gate: Gate, offset: number, order: KeyOrder) {
    super(host, source, gate, offset);
    this.#keyOf = order.keyOf;
    this.#health = order.health;
    this.#budget = host.budget;
    this.#lanes = order.previous instanceof KeyedQueue ? order.previous.#lanes : new KeyLanes();
    this.#lanes.onFree = this.wake;
  }

  protected override get heldBack(): number {
    return this.#lanes.waiting;
  }

  get #heldBackSize(): number {
    return this.#lanes.waitingBytes + this.#lanes.waiting * MESSAGE_BYTES;
  }

  override available(at: number): number {
    return this.stopped || !this.gate.isOpen(at) ? 0 : this.#lanes.ready + super.available(at);
  }

  /** The first message of a call. Its key is busy until `endCall`. */
  override take(at = now()): MessageExt | undefined {
    for (const limit = this.#heldBackSize + SEARCH_BYTES; !this.stopped && this.gate.isOpen(at);) {
      const message = this.#lanes.beginCall();
      if (message) return message;
      if (this.#heldBackSize > limit) {
        setImmediate(this.wake);
        break;
      }
      if (!this.#readOne(at)) break;
    }
    return undefined;
  }

  takeMore(first: MessageExt, at: number): MessageExt | undefined {
    let message = this.#lanes.extendCall(first);
    const limit = this.#heldBackSize + SEARCH_BYTES;
    while (!message && this.#heldBackSize <= limit && this.#readOne(at)) message = this.#lanes.extendCall(first);
    if (this.#lanes.ready > 0) this.wake();
    return message;
  }

  endCall(first: MessageExt): void {
    this.#lanes.endCall(first);
  }

  override putBack(message: MessageExt): void {
    this.#lanes.putBack(message);
    if (message !== this.#withoutKey) return;
    this.#withoutKey = undefined;
    super.putBack(message);
  }

  override complete(message: MessageExt): void {
    super.complete(message);
    this.#lanes.finish(message);
    if (message !== this.#withoutKey) return;
    this.#withoutKey = undefined;
    this.wake();
  }

  override abort(): void {
    if (!this.aborted) this.#lanes.clear();
    super.abort();
  }

  /** Moves the next message into its key's lane. False if there is none, or no room for it. */
  #readOne(at: number): boolean {
    // Inflated bodies behind one slow key could otherwise take the room of every other queue.
    if (this.#withoutKey || this.#lanes.waitingBytes > this.#budget.share) return false;
    const message = super.take(at);
    if (!message) return false;
    try {
      this.#lanes.add(toKey(this.#keyOf(message)), message);
      return true;
    } catch (cause) {
      this.#keyFailed(message, cause);
      return false;
    }
  }

  /** It counts as a failed attempt, so the message is retried or dead-lettered like any other. */
  #keyFailed(message: MessageExt, cause: unknown): void {
    // The text of the user's own error may quote the body, so it stays out of the log.
    const reason = cause instanceof WrongKeyError ? cause.message : 'It threw the error in "cause".';
    const text = `orderingKey failed for offset ${message.queueOffset} of ${this.key}, so later messages wait. ${reason}`;
    const error = new RocketMQError('ORDERING_KEY_FAILED', text, { cause, retriable: true });
    this.#withoutKey = message;
    this.settle(message, RETRY);
    if (message.queueOffset !== this.#reportedOffset) this.#health.fault(message.topic, error);
    this.#reportedOffset = message.queueOffset;
    this.#health.emit('consumeFailed', { messages: [message], error });
  }
}

class WrongKeyError extends InvalidArgumentError {}

function toKey(value: unknown): string {
  if (typeof value === 'string') return value;
  if (value === undefined || value === null) return '';
  if (typeof value === 'number' || typeof value === 'bigint') return String(value);
  const rule = 'It must return a string, a number or undefined';
  if (Array.isArray(value)) throw new WrongKeyError(`${rule}, not an array. Choose one item, as in message.keys[0].`);
  if (typeof (value as Partial<PromiseLike<unknown>>).then !== 'function')
    throw new WrongKeyError(`${rule}, not a value of type ${typeof value}.`);
  // Its rejection would otherwise end the process.
  Promise.resolve(value).catch(() => undefined);
  throw new WrongKeyError(`${rule}, not a promise. Remove "async" from it.`);
}
