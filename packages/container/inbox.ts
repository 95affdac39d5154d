import { setMaxListeners } from 'node:events';
import { TrackedDelivery } from './delivery';
import type { MessageReader, Parcel } from './source';

interface Link<M> {
  readonly parcel: Parcel<M>;
  next: Link<M> | undefined;
}

/**
 * The prefetched messages of one channel, or one ownership of a queue.
 * They leave strictly in order, so those never started are always the newest: giving them back repeats nothing.
 */
export class Feed<M> {
  readonly inbox: Inbox<M>;
  #first: Link<M> | undefined;
  #last: Link<M> | undefined;
  /** The next message of the first parcel. */
  #index = 0;
  #unsettled = 0;
  #stopped = false;
  #lost = false;

  constructor(inbox: Inbox<M>) {
    this.inbox = inbox;
  }

  get empty(): boolean {
    return this.#first === undefined;
  }

  get stopped(): boolean {
    return this.#stopped;
  }

  get lost(): boolean {
    return this.#lost || this.inbox.abandoned;
  }

  /** Adds a parcel of one message or more. */
  push(parcel: Parcel<M>): void {
    if (this.#stopped) return parcel.giveBack?.(0);
    const link = { parcel, next: undefined };
    if (this.#last === undefined) {
      this.#first = link;
      this.inbox.turns.push(this);
    } else this.#last.next = link;
    this.#last = link;
    this.inbox.waiting += parcel.messages.length;
    this.inbox.changed();
  }

  /** The oldest message. The feed must not be empty. */
  take<T>(): TrackedDelivery<T, M> {
    const link = this.#first as Link<M>;
    const { parcel, next } = link;
    const message = parcel.messages[this.#index++] as M;
    if (this.#index === parcel.messages.length) {
      this.#index = 0;
      this.#first = next;
      // A spent link in the old generation would keep every later message alive until a full collection.
      link.next = undefined;
      if (next === undefined) this.#last = undefined;
    }
    this.#unsettled++;
    return new TrackedDelivery(message, parcel, this);
  }

  countSettled(): void {
    this.#unsettled--;
    this.inbox.unsettled--;
    this.inbox.changed();
  }

  /** Gives back what no listener has seen. Deliveries already made can still be settled. */
  stop(): void {
    if (this.#stopped) return;
    this.#stopped = true;
    if (!this.empty) this.inbox.turns.splice(this.inbox.turns.indexOf(this), 1);
    for (let link = this.#first; link !== undefined; link = link.next) {
      this.inbox.waiting -= link.parcel.messages.length - this.#index;
      link.parcel.giveBack?.(this.#index);
      this.#index = 0;
    }
    this.#first = this.#last = undefined;
    this.inbox.announceLeaving();
  }

  /** The broker will deliver everything unsettled again, so nothing more is settled here. */
  lose(): void {
    if (this.#lost) return;
    this.stop();
    this.#lost = true;
    this.inbox.unsettled -= this.#unsettled;
    this.#unsettled = 0;
    this.inbox.abortLost();
    this.inbox.changed();
  }
}

/** Everything prefetched in one run. All workers draw from it, so a slow message holds up no other. */
export class Inbox<M> {
  readonly reader: MessageReader<M>;
  /** Called when a message has come or been settled. */
  readonly changed: () => void;
  /** The feeds that are not empty. They take turns, so that a backlog on one starves no other. */
  readonly turns: Feed<M>[] = [];
  /** Deliveries whose signal someone has asked for. */
  readonly watched = new Set<{ abortIfLost(): void }>();
  /** Messages that no worker has taken. */
  waiting = 0;
  /** Messages taken and not settled. */
  unsettled = 0;
  /** No more messages are taken. */
  closed = false;
  /** No more messages are settled. */
  abandoned = false;
  #turn = 0;
  #leaving: AbortController | undefined;

  constructor(reader: MessageReader<M>, changed: () => void) {
    this.reader = reader;
    this.changed = changed;
  }

  /** Aborts the next time that any delivery's `leaving` may have become true. */
  get nextLeaving(): AbortSignal {
    if (this.#leaving === undefined) {
      this.#leaving = new AbortController();
      setMaxListeners(0, this.#leaving.signal);
    }
    return this.#leaving.signal;
  }

  /** The next message. One must be waiting. */
  take<T>(): TrackedDelivery<T, M> {
    if (this.#turn >= this.turns.length) this.#turn = 0;
    const feed = this.turns[this.#turn] as Feed<M>;
    const delivery = feed.take<T>();
    if (feed.empty) this.turns.splice(this.#turn, 1);
    else this.#turn++;
    this.waiting--;
    this.unsettled++;
    return delivery;
  }

  close(): void {
    this.closed = true;
    this.announceLeaving();
  }

  abandon(): void {
    this.abandoned = true;
    this.abortLost();
  }

  announceLeaving(): void {
    this.#leaving?.abort();
    this.#leaving = undefined;
  }

  abortLost(): void {
    for (const delivery of this.watched) delivery.abortIfLost();
  }
}
