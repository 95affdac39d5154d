import { createClock } from '@sinonjs/fake-timers';

/** The wall clock's reading when a run begins. */
export const EPOCH = Date.UTC(2030, 0, 15);
/** More tasks than this in one millisecond are a loop that never waits. */
const MAX_TASKS_AT_ONCE = 200_000;
/** Node runs promise callbacks between two immediates, so one real turn of the event loop can take many steps. */
const STEPS_PER_TURN = 256;

/** Virtual time. It runs one task at a time, and lets every promise callback run before the next. */
export class Scheduler {
  readonly #clock = createClock(0);
  readonly #ready: (() => void)[] = [];
  #tasksAtOnce = 0;

  /** Milliseconds since the run began. */
  get now(): number {
    return this.#clock.now;
  }

  /** Gives a function that cancels the task. */
  after(ms: number, task: () => void): () => void {
    const id = this.#clock.setTimeout(task, Math.ceil(ms));
    return () => this.#clock.clearTimeout(id);
  }

  /** Runs `task` before time moves on. */
  soon(task: () => void): void {
    this.#ready.push(task);
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  /** Moves time on until `story` ends. Rejects at the first error that nothing has handled. */
  async play(story: () => Promise<void>): Promise<void> {
    let over = false;
    let fail: (error: unknown) => void = () => undefined;
    const failure = new Promise<never>((_, reject) => (fail = reject));
    const step = (): void => {
      if (over) return;
      setImmediate(step);
      this.#step();
    };
    process.on('uncaughtException', fail).on('unhandledRejection', fail);
    for (let count = 0; count < STEPS_PER_TURN; count++) setImmediate(step);
    try {
      await Promise.race([story(), failure]);
    } finally {
      over = true;
      await new Promise(setImmediate);
      process.off('uncaughtException', fail).off('unhandledRejection', fail);
    }
  }

  #step(): void {
    const { now } = this;
    const task = this.#ready.shift();
    if (task) task();
    else this.#clock.next();
    this.#tasksAtOnce = this.now === now ? this.#tasksAtOnce + 1 : 0;
    if (this.#tasksAtOnce > MAX_TASKS_AT_ONCE) throw new Error('Time stands still: something loops without waiting.');
  }
}
