import { within } from './time';

/** Something to wait for, that can happen again and again. */
export class Notifier {
  readonly #waiters = new Set<() => void>();

  /** Resolves at the next `fire`, after `ms`, or when `signal` aborts. */
  async wait(ms: number, signal?: AbortSignal): Promise<void> {
    let waiter = (): void => undefined;
    await within(ms, new Promise<void>((resolve) => this.#waiters.add((waiter = resolve))), signal);
    this.#waiters.delete(waiter);
  }

  fire(): void {
    if (this.#waiters.size > 0) for (const resolve of this.#waiters) resolve();
  }
}
