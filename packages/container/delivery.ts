import { ACK, type Feed, type Outcome, REJECT, RELEASE, RETRY } from '../dispatch/feed';
import { boolean, readOptions, withDefault } from '../support/options';
import { now } from '../support/time';
import type { MessageReader } from './source';

/** A message as a converter sees it. `M` is the broker's own message type. */
export interface ReceivedMessage<M = unknown> {
  /** The bytes as they were sent. */
  readonly body: Buffer;
  /** RocketMQ's properties, or AMQP's headers. */
  readonly headers: Readonly<Record<string, unknown>>;
  /** The RocketMQ topic or RabbitMQ queue it came from. */
  readonly queue: string;
  /** RocketMQ's `msgId`, or the AMQP `messageId` if the publisher set one. */
  readonly messageId: string | undefined;
  /** The broker's own message: a `MessageExt`, or an `AmqpMessage`. */
  readonly message: M;
}

/** A message on its way through a listener. The first settlement counts, and later ones do nothing. */
export interface Delivery<T = Buffer, M = unknown> extends ReceivedMessage<M> {
  /** What the converter made of the body. */
  readonly payload: T;
  /** 1 at first, plus the earlier deliveries that the broker counted, plus this delivery's tries in place. */
  readonly attempt: number;
  /** Aborts when the work can no longer count: its channel or queue was lost, or `stop()` gave up waiting. */
  readonly signal: AbortSignal;
  /** Marks the message as done. */
  readonly ack: () => void;
  /** Has the message delivered again or, with `requeue: false`, makes it a dead letter. */
  readonly nack: (options?: { readonly requeue?: boolean }) => void;
}

const nackRules = { requeue: withDefault(boolean, true) };

/** What the deliveries of one run share. */
export interface DeliveryOwner<M> {
  readonly reader: MessageReader<M>;
  settled(delivery: TrackedDelivery<unknown, M>, wasLeftOpen: boolean): void;
}

/** The container's side of a delivery. One is made for every message, so whatever can wait is a getter. */
export class TrackedDelivery<T, M> implements Delivery<T, M> {
  payload = undefined as T;
  readonly #message: M;
  readonly #feed: Feed<M>;
  readonly #owner: DeliveryOwner<M>;
  #retries = 0;
  #state: 'in call' | 'left open' | 'settled' = 'in call';
  #controller: AbortController | undefined;
  #unblockFeed: (() => void) | undefined;

  constructor(message: M, feed: Feed<M>, owner: DeliveryOwner<M>) {
    this.#message = message;
    this.#feed = feed;
    this.#owner = owner;
    feed.gate.enter();
  }

  get feed(): Feed<M> {
    return this.#feed;
  }

  get message(): M {
    return this.#message;
  }

  get body(): Buffer {
    return this.#owner.reader.body(this.#message);
  }

  get headers(): Readonly<Record<string, unknown>> {
    return this.#owner.reader.headers(this.#message);
  }

  get queue(): string {
    return this.#owner.reader.queue(this.#message);
  }

  get messageId(): string | undefined {
    return this.#owner.reader.messageId(this.#message);
  }

  get attempt(): number {
    return 1 + this.#owner.reader.earlierDeliveries(this.#message) + this.#retries;
  }

  /** Each delivery has its own, so that abort listeners which a user never removes go away with it. */
  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  // Getters, so that `({ payload, ack }) => …` works without binding two functions for every message.
  get ack(): () => void {
    return () => this.settle(ACK);
  }

  get nack(): Delivery['nack'] {
    return (options = {}) => this.settle(readOptions('nack', options, nackRules).requeue ? RETRY : REJECT);
  }

  get settled(): boolean {
    return this.#state === 'settled';
  }

  get aborted(): boolean {
    return this.#controller?.signal.aborted === true;
  }

  /** Whether a call may begin on it now: it has not been taken back, and its queue's lock holds. */
  get isTrusted(): boolean {
    return !this.aborted && now() < this.#feed.gate.leaseUntil;
  }

  countRetry(): void {
    this.#retries++;
  }

  settle(outcome: Outcome): void {
    const state = this.#state;
    if (state === 'settled') return;
    this.#state = 'settled';
    this.#feed.settle(this.#message, outcome);
    this.#feed.gate.leave();
    this.#unblockFeed?.();
    this.#owner.settled(this, state === 'left open');
  }

  /** Call it when its call has ended. True if it is still unsettled, and an orderly feed then waits for it. */
  leaveOpen(): boolean {
    if (this.settled) return false;
    this.#state = 'left open';
    const { orderly, byKey, gate } = this.#feed;
    if (orderly && !byKey) void gate.hold(() => new Promise((resolve) => (this.#unblockFeed = resolve)));
    return true;
  }

  /** Gives it back unless it is settled, so that what the listener says later does not count. */
  abort(): void {
    this.settle(RELEASE);
    (this.#controller ??= new AbortController()).abort();
  }
}
