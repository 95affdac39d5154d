import { MessageExt } from '../../protocol/message-ext';
import { InvalidArgumentError } from '../../support/errors';
import { refuse } from '../../support/options';
import { ProcessQueue } from '../pull/process-queue';

/** Leaves the commit half a second to arrive, so that a crash repeats at most a second of work. */
const STORE_INTERVAL_MS = 500;

/** Finishes the messages that the user names, and has the offsets of their queues stored. */
export class Acknowledgements {
  readonly #store: (queue: ProcessQueue) => void;
  readonly #ours = new WeakSet<ProcessQueue>();
  /** A queue stays here until it is left or moved, so that its offset also passes what a filter drops later. */
  readonly #acknowledged = new Set<ProcessQueue>();
  #last: ProcessQueue | undefined;
  #storedAt = -Infinity;

  /** @param store commits what has finished in a queue, in the background */
  constructor(store: (queue: ProcessQueue) => void) {
    this.#store = store;
  }

  /** Notes a queue whose messages may be handed out. */
  add(queue: ProcessQueue): void {
    this.#ours.add(queue);
  }

  forget(queue: ProcessQueue): void {
    this.#acknowledged.delete(queue);
    if (this.#last === queue) this.#last = undefined;
  }

  /** The queue of a polled message. Undefined if it has been left or moved since. Throws for any other value. */
  queueOf(message: MessageExt): ProcessQueue | undefined {
    const queue = message instanceof MessageExt ? ProcessQueue.of(message) : undefined;
    if (!queue) refuse('What to acknowledge or commit', 'messages that were polled', message);
    if (queue.aborted) return undefined;
    if (queue === this.#last || this.#ours.has(queue)) return queue;
    throw new InvalidArgumentError('This message came from another consumer. Acknowledge or commit it there.');
  }

  /** Finishes a message, and gives its queue as `queueOf` does. */
  ack(message: MessageExt): ProcessQueue | undefined {
    const queue = this.queueOf(message);
    if (!queue) return undefined;
    queue.finish(message);
    if (queue !== this.#last) this.#acknowledged.add((this.#last = queue));
    return queue;
  }

  /** Call it before a queue is left or moved. */
  storeNow(queue: ProcessQueue): void {
    if (this.#acknowledged.has(queue)) this.#store(queue);
  }

  tick(at: number): void {
    const due = at - this.#storedAt >= STORE_INTERVAL_MS;
    if (due) this.#storedAt = at;
    // The drain of a stopped queue may time out at any moment.
    for (const queue of this.#acknowledged) if (due || queue.stopped) this.#store(queue);
  }
}
