import { clearTimeout, setTimeout } from '../support/timers';
import type { SendOptions } from './queue-choice';

/** One listener for each signal: many sends often share one, and Node warns of more than ten listeners. */
const watchers = new WeakMap<AbortSignal, Set<() => void>>();

function watchersOf(signal: AbortSignal): Set<() => void> {
  const known = watchers.get(signal);
  if (known) return known;
  const created = new Set<() => void>();
  watchers.set(signal, created);
  signal.addEventListener('abort', () => created.forEach((watcher) => watcher()), { once: true });
  return created;
}

/** Calls `onTimeout` or `onAbort` when the options say so. Gives a function that ends the watch. */
export function watchDeadline(
  { timeoutMs, signal }: SendOptions,
  onTimeout: (timeoutMs: number) => void,
  onAbort: (reason: unknown) => void,
): () => void {
  const timer = timeoutMs === undefined ? undefined : setTimeout(onTimeout, timeoutMs, timeoutMs);
  const abort = (): void => onAbort(signal?.reason);
  if (signal) watchersOf(signal).add(abort);
  return () => {
    clearTimeout(timer);
    if (signal) watchersOf(signal).delete(abort);
  };
}
