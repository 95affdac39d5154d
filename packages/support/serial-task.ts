/** Runs a job one at a time. Calls made while it runs share one further run, which therefore sees their changes. */
export class SerialTask {
  readonly #job: () => Promise<void>;
  #tail: Promise<void> = Promise.resolve();
  #next: Promise<void> | undefined;

  constructor(job: () => Promise<void>) {
    this.#job = job;
  }

  /** Settles as a run that starts after this call does. */
  run(): Promise<void> {
    if (this.#next) return this.#next;
    this.#next = this.#tail.then(() => {
      this.#next = undefined;
      return this.#job();
    });
    this.#tail = this.#next.catch(() => undefined);
    return this.#next;
  }

  /** Resolves when the runs asked for so far have ended. */
  idle(): Promise<void> {
    return this.#tail;
  }
}
