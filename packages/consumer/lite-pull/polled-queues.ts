import type { ProcessQueue } from '../pull/process-queue';

/** The queues that have given messages since the last `finish`. */
export class PolledQueues {
  readonly #queues = new Set<ProcessQueue>();
  #last: ProcessQueue | undefined;

  add(queue: ProcessQueue): void {
    if (queue !== this.#last) this.#queues.add((this.#last = queue));
  }

  delete(queue: ProcessQueue): void {
    this.#queues.delete(queue);
  }

  /** Marks everything handed out so far as finished. */
  finish(): void {
    for (const queue of this.#queues) queue.finishTaken();
    // Usually one queue serves many polls in a row, so a single queue stays in the set.
    if (this.#queues.size > 1) this.#clear();
  }

  /** Whether anything handed out is unfinished. */
  hasUnfinished(): boolean {
    for (const queue of this.#queues) if (queue.hasUnfinished) return true;
    return false;
  }

  /** Forgets what was handed out, without finishing it. Gives the queues that this leaves with unfinished messages. */
  abandon(): ProcessQueue[] {
    const queues = [...this.#queues].filter((queue) => queue.hasUnfinished);
    this.#clear();
    return queues;
  }

  #clear(): void {
    this.#queues.clear();
    this.#last = undefined;
  }
}
