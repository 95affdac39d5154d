import { platform } from './platform';
import { random } from './random';
import { clearTimeout, setImmediate, setTimeout } from './timers';

export const { now, wallClock, fakeDateLeadMs } = platform;

/** Waits for `work`, but no longer than `ms` or until `signal` aborts. True if `work` ended first. */
export function within(ms: number, work: Promise<unknown> | undefined, signal?: AbortSignal): Promise<boolean> {
  if (signal?.aborted) return Promise.resolve(false);
  return new Promise((resolve) => {
    const end = (inTime: boolean): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', giveUp);
      resolve(inTime);
    };
    const giveUp = (): void => end(false);
    const finish = (): void => end(true);
    const timer = setTimeout(giveUp, ms);
    signal?.addEventListener('abort', giveUp);
    work?.then(finish, finish);
  });
}

/** Resolves after `ms`, or early when `signal` aborts. It never rejects. */
export async function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  await within(ms, undefined, signal);
}

/** Resolves once the event loop has read its sockets. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => setImmediate(resolve));
}

/** Settles as `work` does, or rejects with the signal's reason as soon as it aborts. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason as Error);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort);
    void work.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

/** Delays that double from `minMs` to `maxMs`, shortened at random so that a group does not retry in step. */
export class Backoff {
  readonly #minMs: number;
  readonly #maxMs: number;
  #delayMs: number;

  constructor(minMs: number, maxMs: number) {
    this.#minMs = this.#delayMs = minMs;
    this.#maxMs = maxMs;
  }

  next(): number {
    const delayMs = this.#delayMs;
    this.#delayMs = Math.min(this.#maxMs, delayMs * 2);
    return delayMs * (0.75 + random() / 4);
  }

  wait(signal?: AbortSignal): Promise<void> {
    return sleep(this.next(), signal);
  }

  reset(): void {
    this.#delayMs = this.#minMs;
  }
}
