import { boolean, readOptions, withDefault } from '../support/options';
import type { Feed } from './inbox';
import type { Parcel, Settlement } from './source';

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

/** The container's side of a delivery. One is made for every message, so whatever can wait is a getter. */
export class TrackedDelivery<T, M> implements Delivery<T, M> {
  payload = undefined as T;
  readonly #message: M;
  readonly #parcel: Parcel<M>;
  readonly #feed: Feed<M>;
  #retries = 0;
  #settled = false;
  #running = true;
  #controller: AbortController | undefined;

  constructor(message: M, parcel: Parcel<M>, feed: Feed<M>) {
    this.#message = message;
    this.#parcel = parcel;
    this.#feed = feed;
  }

  get message(): M {
    return this.#message;
  }

  get body(): Buffer {
    return this.#feed.inbox.reader.body(this.#message);
  }

  get headers(): Readonly<Record<string, unknown>> {
    return this.#feed.inbox.reader.headers(this.#message);
  }

  get queue(): string {
    return this.#feed.inbox.reader.queue(this.#message);
  }

  get messageId(): string | undefined {
    return this.#feed.inbox.reader.messageId(this.#message);
  }

  get attempt(): number {
    return 1 + this.#feed.inbox.reader.earlierDeliveries(this.#message) + this.#retries;
  }

  /** Each delivery has its own, so that abort listeners which a user never removes go away with it. */
  get signal(): AbortSignal {
    if (this.#controller === undefined) {
      this.#controller = new AbortController();
      if (this.#running || !this.#settled) {
        this.#feed.inbox.watched.add(this);
        this.abortIfLost();
      }
    }
    return this.#controller.signal;
  }

  // Getters, so that `({ payload, ack }) => …` works without binding two functions for every message.
  get ack(): () => void {
    return () => this.settle('ack');
  }

  get nack(): Delivery['nack'] {
    return (options = {}) => this.settle(readOptions('nack', options, nackRules).requeue ? 'requeue' : 'reject');
  }

  get settled(): boolean {
    return this.#settled;
  }

  /** Whether its queue is being left, so that nothing new should be started for it. */
  get leaving(): boolean {
    return this.#feed.stopped || this.#feed.inbox.closed;
  }

  /** Whether the broker has taken it back, or `stop()` has given up on it. */
  get lost(): boolean {
    return this.#feed.lost;
  }

  countRetry(): void {
    this.#retries++;
  }

  settle(settlement: Settlement): void {
    if (this.#settled) return;
    this.#settled = true;
    if (!this.#running) this.#unwatch();
    // The broker has taken a lost feed's messages back. What the listener says now is about a copy it no longer holds.
    if (this.#feed.lost) return;
    this.#parcel.settle(this.#message, settlement);
    this.#feed.countSettled();
  }

  /** The container is done with it, though a MANUAL listener may settle it later. */
  finish(): void {
    this.#running = false;
    if (this.#settled) this.#unwatch();
    this.#parcel.finished?.();
  }

  /** Work on a message that is already settled still counts when its feed is lost, so only `stop()` aborts that. */
  abortIfLost(): void {
    if (!this.#feed.inbox.abandoned && (this.#settled || !this.#feed.lost)) return;
    this.#unwatch();
    this.#controller?.abort();
  }

  #unwatch(): void {
    if (this.#controller !== undefined) this.#feed.inbox.watched.delete(this);
  }
}
