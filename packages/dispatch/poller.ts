import { Notifier } from '../support/notifier';
import { nextTurn, now, sleep } from '../support/time';
import { TimeSlice } from '../support/time-slice';
import { availableIn, type Dispatcher, type Feed } from './feed';
import { Gate } from './gate';

/** How many messages one feed gives before the next has its turn, when they are asked for a few at a time. */
const RUN_LENGTH = 32;
/** Keeps a loop that polls on after a shutdown from spinning. */
const CLOSED_POLL_MS = 10;
/** Inflating several bodies of this size for one poll would hold up the event loop. */
const LARGE_BODY_BYTES = 256 * 1024;

export interface PollRequest {
  readonly timeoutMs: number;
  /** Until the timeout, a poll waits for this many. */
  readonly minMessages: number;
  readonly maxMessages: number;
  readonly signal?: AbortSignal | undefined;
}

/** Hands messages to whoever asks for them, feed by feed in turn. */
export class Poller<M extends { readonly body: Buffer }> implements Dispatcher<M> {
  closed = false;
  /** The poll that is waiting for messages. */
  waiting: PollRequest | undefined;
  /** Polls get nothing while it is shut. */
  readonly gate = new Gate(() => this.#arrival.fire());
  readonly #onHandOut: (message: M) => void;
  readonly #slice = new TimeSlice();
  readonly #arrival = new Notifier();
  /** Feeds that may have messages, the one whose turn it is first. */
  readonly #ready = new Set<Feed<M>>();
  #current: Feed<M> | undefined;
  #runLeft = 0;

  /** @param onHandOut is called for each message, once all those of its poll have been taken */
  constructor(onHandOut: (message: M) => void) {
    this.#onHandOut = onHandOut;
  }

  wake(feed: Feed<M>): void {
    this.#ready.add(feed);
    this.#arrival.fire();
  }

  abort(feed: Feed<M>): void {
    this.#ready.delete(feed);
  }

  /** Ends pending polls. Later ones are empty. */
  close(): void {
    this.closed = true;
    this.#arrival.fire();
  }

  async poll(request: PollRequest): Promise<M[]> {
    const { timeoutMs, minMessages, maxMessages, signal } = request;
    signal?.throwIfAborted();
    let at = now();
    const deadline = at + timeoutMs;
    let messages = this.#slice.isOver(at) ? [] : this.#collect(at, minMessages, maxMessages);
    if (messages.length > 0) return messages;
    this.waiting = request;
    try {
      // Even a poll that does not wait lets the event loop run, or a loop of them would stop it for good.
      await (this.closed ? sleep(CLOSED_POLL_MS) : nextTurn());
      for (;;) {
        this.#slice.begin();
        at = now();
        signal?.throwIfAborted();
        messages = this.#collect(at, at < deadline ? minMessages : 1, maxMessages);
        if (messages.length > 0 || at >= deadline || this.closed) return messages;
        await this.#arrival.wait(deadline - at, signal);
      }
    } finally {
      if (this.waiting === request) this.waiting = undefined;
    }
  }

  /** The next message, if one can be had at once. */
  takeNow(): M | undefined {
    const at = now();
    const message = this.#slice.isOver(at) || this.closed || !this.gate.isOpen(at) ? undefined : this.#take(at);
    if (message) this.#onHandOut(message);
    return message;
  }

  #collect(at: number, min: number, max: number): M[] {
    const messages: M[] = [];
    if (this.closed || !this.gate.isOpen(at) || (min > 1 && availableIn(this.#ready, at) < min)) return messages;
    for (let message; messages.length < max && (message = this.#take(at));) {
      messages.push(message);
      if (message.body.length > LARGE_BODY_BYTES && messages.length >= min && this.#slice.isOver(now())) break;
    }
    for (const message of messages) this.#onHandOut(message);
    return messages;
  }

  #take(at: number): M | undefined {
    for (let feed; (feed = this.#runLeft > 0 ? this.#current : this.#nextTurn());) {
      const message = feed.take(at);
      this.#runLeft = message ? this.#runLeft - 1 : 0;
      if (message) return message;
      this.#ready.delete(feed);
    }
    return undefined;
  }

  #nextTurn(): Feed<M> | undefined {
    const [feed] = this.#ready;
    if (!feed) return undefined;
    this.#ready.delete(feed);
    this.#ready.add(feed);
    this.#runLeft = RUN_LENGTH;
    return (this.#current = feed);
  }
}
