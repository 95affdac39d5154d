import type { MessageExt } from '../../protocol/message-ext';
import type { ProcessQueue } from '../pull/process-queue';

/** How many messages one queue gives before the next has its turn, when they are asked for a few at a time. */
const RUN_LENGTH = 32;

/** Hands out buffered messages, queue by queue in turn, and remembers which queues have some out. */
export class PollBuffer {
  /** Queues that may have messages, the one whose turn it is first. */
  readonly #ready = new Set<ProcessQueue>();
  #current: ProcessQueue | undefined;
  #runLeft = 0;
  /** Queues that have given messages since `finishPolled`. */
  readonly #polled = new Set<ProcessQueue>();
  #lastPolled: ProcessQueue | undefined;

  offer(queue: ProcessQueue): void {
    this.#ready.add(queue);
  }

  forget(queue: ProcessQueue): void {
    this.#ready.delete(queue);
    this.#polled.delete(queue);
  }

  /** How many messages could be taken now, at most. */
  available(at: number): number {
    let count = 0;
    for (const queue of this.#ready) if (queue.gate.isOpen(at)) count += queue.waiting;
    return count;
  }

  /** The next message. It is charged to the budget until its queue's `release`. */
  take(at: number): MessageExt | undefined {
    for (let queue; (queue = this.#runLeft > 0 ? this.#current : this.#nextTurn());) {
      const message = queue.gate.isOpen(at) ? queue.take() : undefined;
      if (message) {
        this.#runLeft--;
        if (queue !== this.#lastPolled) this.#polled.add((this.#lastPolled = queue));
        return message;
      }
      this.#ready.delete(queue);
      this.#runLeft = 0;
    }
    return undefined;
  }

  /** Marks everything handed out so far as finished. */
  finishPolled(): void {
    const last = this.#lastPolled;
    // Mostly one queue gives poll after poll, and stays noted.
    if (last && this.#polled.size === 1 && this.#polled.has(last)) last.finishTaken();
    else {
      for (const queue of this.#polled) queue.finishTaken();
      this.#clearPolled();
    }
  }

  /** Whether anything handed out is unfinished. */
  hasUnfinished(): boolean {
    for (const queue of this.#polled) if (queue.hasUnfinished) return true;
    return false;
  }

  /** Forgets what was handed out, without finishing it. Gives the queues that this leaves with unfinished messages. */
  abandonPolled(): ProcessQueue[] {
    const queues = [...this.#polled].filter((queue) => queue.hasUnfinished);
    this.#clearPolled();
    return queues;
  }

  #clearPolled(): void {
    this.#polled.clear();
    this.#lastPolled = undefined;
  }

  #nextTurn(): ProcessQueue | undefined {
    const [queue] = this.#ready;
    if (!queue) return undefined;
    this.#ready.delete(queue);
    this.#ready.add(queue);
    this.#runLeft = RUN_LENGTH;
    return (this.#current = queue);
  }
}
