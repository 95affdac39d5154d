import { fakeDateLeadMs, wallClock } from '../packages/support/time';
import { clearTimeout, setTimeout } from '../packages/support/timers';

const MAX_TIMER_MS = 2 ** 31 - 1;

interface Task {
  readonly at: number;
  /** Keeps tasks of the same millisecond in the order they were added. */
  readonly sequence: number;
  run: (() => void) | undefined;
}

const isBefore = (a: Task, b: Task): boolean => (a.at - b.at || a.sequence - b.sequence) < 0;

/** The brokers' clock: real time plus whatever a test has skipped. */
export class Clock {
  /** A binary heap, earliest first. */
  readonly #tasks: Task[] = [];
  #sequence = 0;
  #skippedMs = 0;
  #latest = 0;
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;

  /** Epoch milliseconds. They never go back, so a queue stays sorted by store time. */
  now(): number {
    return (this.#latest = Math.max(this.#latest, wallClock() + this.#skippedMs));
  }

  /** How far it is ahead of the `Date.now()` that the code under test sees, faked or not. */
  get leadMs(): number {
    return this.#skippedMs - fakeDateLeadMs();
  }

  /** Runs `run` at the time `at`. Gives a function that cancels it. */
  schedule(at: number, run: () => void): () => void {
    const task: Task = { at, sequence: this.#sequence++, run };
    const tasks = this.#tasks;
    let index = tasks.length;
    for (let parent; index > 0 && (parent = tasks[(index - 1) >> 1]) && isBefore(task, parent);) {
      tasks[index] = parent;
      index = (index - 1) >> 1;
    }
    tasks[index] = task;
    if (index === 0) this.#arm();
    return () => (task.run = undefined);
  }

  /** Jumps ahead, and runs what has come due. */
  skip(ms: number): void {
    this.#skippedMs += ms;
    this.#runDue();
  }

  stop(): void {
    this.#stopped = true;
    this.#tasks.length = 0;
    this.#arm();
  }

  #runDue(): void {
    for (let task; (task = this.#tasks[0]) && task.at <= this.now();) {
      this.#removeFirst();
      task.run?.();
    }
    this.#arm();
  }

  #removeFirst(): void {
    const tasks = this.#tasks;
    const last = tasks.pop();
    if (!last || tasks.length === 0) return;
    let index = 0;
    for (let left; (left = tasks[index * 2 + 1]);) {
      const right = tasks[index * 2 + 2];
      const child = right && isBefore(right, left) ? right : left;
      if (isBefore(last, child)) break;
      tasks[index] = child;
      index = index * 2 + (child === left ? 1 : 2);
    }
    tasks[index] = last;
  }

  #arm(): void {
    clearTimeout(this.#timer);
    const [first] = this.#tasks;
    if (!first || this.#stopped) return;
    this.#timer = setTimeout(() => this.#runDue(), Math.min(MAX_TIMER_MS, Math.max(0, first.at - this.now())));
  }
}
