import type { ConsumeContext } from '../consumer/push/listener';
import type { MessageExt } from '../protocol/message-ext';
import type { Feed } from './inbox';
import type { Parcel, Settlement } from './source';

/** One listener call of the push consumer. It stays open until each of its messages is settled or given back. */
class OpenCall implements Parcel<MessageExt> {
  readonly messages: readonly MessageExt[];
  readonly context: ConsumeContext;
  readonly #onEnd: () => void;
  #open: number;
  /** An orderly call, which has one message, also waits for the listener: the queue's next must not overlap it. */
  #awaitsListener: boolean;

  constructor(messages: readonly MessageExt[], context: ConsumeContext, orderly: boolean, onEnd: () => void) {
    this.messages = messages;
    this.context = context;
    this.#onEnd = onEnd;
    this.#open = messages.length;
    this.#awaitsListener = orderly;
  }

  settle(message: MessageExt, settlement: Settlement): void {
    if (settlement === 'ack') this.context.ack(message);
    else if (settlement === 'requeue') this.context.retry(message);
    else this.context.deadLetter(message);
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

  #endIfDone(): void {
    if (this.#open <= 0 && !this.#awaitsListener) this.#onEnd();
  }
}

/** Passes the calls of one ownership of one queue to the container, and ends them when the queue is left. */
export class QueueFeed {
  readonly #feed: Feed<MessageExt>;
  readonly #orderly: boolean;
  readonly #calls = new Set<OpenCall>();

  constructor(feed: Feed<MessageExt>, stopping: AbortSignal, orderly: boolean) {
    this.#orderly = orderly;
    this.#feed = feed;
    stopping.addEventListener('abort', () => this.#leave());
  }

  /** Resolves when the call has nothing left unsettled. */
  accept(messages: readonly MessageExt[], context: ConsumeContext): Promise<void> {
    return new Promise((resolve) => {
      const call = new OpenCall(messages, context, this.#orderly, () => {
        this.#calls.delete(call);
        resolve();
      });
      this.#calls.add(call);
      this.#feed.push(call);
    });
  }

  /** Prefetched messages go back at once, so the next owner waits only for listeners that have begun. */
  #leave(): void {
    this.#feed.stop();
    // A call is only ever aborted after `stopping`, so the hot path never has to make its signal.
    for (const call of this.#calls) {
      call.context.signal.addEventListener('abort', () => {
        this.#feed.lose();
        call.release(0);
      });
    }
  }
}
