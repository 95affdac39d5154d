/** What may stop a queue's messages being handed out, and the work still running on them. It outlives seeks and resets. */
export class Gate {
  paused = false;
  /** By `now()`: until when an orderly consumer may trust its lock. */
  leaseUntil = Infinity;
  readonly #onOpen: () => void;
  #holds = 0;
  #busy = 0;
  readonly #onIdle: (() => void)[] = [];

  constructor(onOpen: () => void) {
    this.#onOpen = onOpen;
  }

  /** Stays shut during `work`, such as the pause before an orderly retry. */
  async hold(work: () => Promise<void> | undefined): Promise<void> {
    this.#holds++;
    try {
      await work();
    } finally {
      if (--this.#holds === 0) this.#onOpen();
    }
  }

  isOpen(at: number): boolean {
    return !this.paused && this.#holds === 0 && at < this.leaseUntil;
  }

  /** Counts a listener call or send-back that leaving the queue has to wait for. */
  enter(): void {
    this.#busy++;
  }

  leave(): void {
    if (--this.#busy === 0 && this.#onIdle.length > 0) for (const resolve of this.#onIdle.splice(0)) resolve();
  }

  idle(): Promise<void> {
    return this.#busy === 0 ? Promise.resolve() : new Promise((resolve) => this.#onIdle.push(resolve));
  }
}
