import { setMaxListeners } from 'node:events';
import type { Dispatcher, Feed, Outcome } from './feed';
import { Gate } from './gate';

/** A feed of messages that a broker has pushed. They leave in order, so those never started are always the newest. */
export class ListFeed<M> implements Feed<M> {
  readonly key: string;
  readonly orderly = false;
  readonly isRetry = false;
  readonly gate = new Gate(() => this.#dispatcher.wake(this));
  readonly settle: (message: M, outcome: Outcome) => void;
  stopped = false;
  readonly #dispatcher: Dispatcher<M>;
  readonly #stopping = new AbortController();
  #arrived: M[] = [];
  /** Older than `#arrived`, and in reverse order: `shift` is slow on a long array. */
  #next: M[] = [];

  constructor(key: string, dispatcher: Dispatcher<M>, settle: ListFeed<M>['settle']) {
    this.key = key;
    this.settle = settle;
    this.#dispatcher = dispatcher;
    setMaxListeners(0, this.stopping);
  }

  get stopping(): AbortSignal {
    return this.#stopping.signal;
  }

  push(message: M): void {
    if (this.stopped) return;
    this.#arrived.push(message);
    this.#dispatcher.wake(this);
  }

  available(): number {
    return this.#next.length + this.#arrived.length;
  }

  take(): M | undefined {
    if (this.#next.length === 0) [this.#next, this.#arrived] = [this.#arrived.reverse(), this.#next];
    return this.#next.pop();
  }

  putBack(message: M): void {
    this.#next.push(message);
  }

  /** Call it when the broker has taken back everything that is unsettled. */
  abort(): void {
    this.stopped = true;
    this.#next.length = this.#arrived.length = 0;
    this.#stopping.abort();
    this.#dispatcher.abort(this);
  }
}
