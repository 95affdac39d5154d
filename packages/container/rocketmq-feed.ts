import { setImmediate } from '../support/timers';
import type { ConsumeContext } from '../consumer/push/listener';
import { Roster } from '../support/roster';
import type { MessageExt } from '../protocol/message-ext';
import type { Feed } from './inbox';
import type { Parcel, Settlement } from './source';

/** One listener call of the push consumer. It stays open until each of its messages is settled or given back. */
class OpenCall implements Parcel<MessageExt> {
  readonly messages: readonly MessageExt[];
  readonly context: ConsumeContext;
  /** Its place among its owner's open calls, or -1 once it has ended. */
  slot = -1;
  readonly #owner: QueueFeed;
  readonly #resolve: () => void;
  #open: number;
  /** How many messages, from the first on, have been acknowledged in order, and how many the consumer knows of. */
  #acknowledged = 0;
  #reported = 0;
  /** An orderly call, which has one message, also waits for the listener: the queue's next must not overlap it. */
  #awaitsListener: boolean;

  constructor(messages: readonly MessageExt[], context: ConsumeContext, owner: QueueFeed, resolve: () => void) {
    this.messages = messages;
    this.context = context;
    this.#owner = owner;
    this.#resolve = resolve;
    this.#open = messages.length;
    this.#awaitsListener = owner.orderly;
  }

  settle(message: MessageExt, settlement: Settlement): void {
    if (settlement === 'requeue') this.context.retry(message);
    else if (settlement !== 'ack') this.context.deadLetter(message);
    else if (message !== this.messages[this.#acknowledged]) this.context.ack(message);
    // Most calls end within this turn of the event loop, and their end acknowledges the rest far more cheaply.
    else if (this.#acknowledged++ === this.#reported) this.#owner.reportSoon(this);
    this.#open--;
    this.#endIfDone();
  }

  finished(): void {
    if (!this.#awaitsListener) return;
    this.#awaitsListener = false;
    this.#endIfDone();
  }

  giveBack(from: number): void {
    this.#awaitsListener = false;
    this.release(from);
  }

  /** Gives up the messages from this index on, so that the call's end does not count as their success. */
  release(from: number): void {
    for (const message of this.messages.slice(from)) this.context.release(message);
    this.#open -= this.messages.length - from;
    this.#endIfDone();
  }

  /** Lets the offset pass what has been acknowledged, although the call goes on. */
  report(): void {
    while (this.#reported < this.#acknowledged) this.context.ack(this.messages[this.#reported++] as MessageExt);
  }

  #endIfDone(): void {
    if (this.#open > 0 || this.#awaitsListener || this.slot < 0) return;
    this.#reported = this.#acknowledged;
    this.#owner.remove(this);
    this.#resolve();
  }
}

/** Passes the calls of one ownership of one queue to the container, and ends them when the queue is left. */
export class QueueFeed {
  readonly orderly: boolean;
  readonly #calls = new Roster<OpenCall>();
  readonly #feed: Feed<MessageExt>;
  #unreported: OpenCall[] = [];

  constructor(feed: Feed<MessageExt>, stopping: AbortSignal, orderly: boolean) {
    this.#feed = feed;
    this.orderly = orderly;
    stopping.addEventListener('abort', () => this.#leave());
  }

  /** Resolves when the call has nothing left unsettled. */
  accept(messages: readonly MessageExt[], context: ConsumeContext): Promise<void> {
    return new Promise((resolve) => {
      const call = new OpenCall(messages, context, this, resolve);
      this.#calls.add(call);
      this.#feed.push(call);
    });
  }

  remove(call: OpenCall): void {
    this.#calls.delete(call);
  }

  reportSoon(call: OpenCall): void {
    if (this.#unreported.push(call) > 1) return;
    setImmediate(() => {
      for (const unreported of this.#unreported) unreported.report();
      this.#unreported = [];
    });
  }

  /** Prefetched messages go back at once, so the next owner waits only for listeners that have begun. */
  #leave(): void {
    this.#feed.stop();
    // A call is only ever aborted after `stopping`, so the hot path never has to make its signal.
    for (const call of this.#calls.list()) {
      call.context.signal.addEventListener('abort', () => {
        this.#feed.lose();
        call.release(0);
      });
    }
  }
}
