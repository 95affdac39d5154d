import type { EventEmitter } from 'node:events';

/** Calls each listener of an event. One that throws or rejects disturbs neither the others nor the caller. */
export function emitSafely(
  emitter: EventEmitter,
  event: string,
  args: unknown[],
  onError: (error: unknown) => void,
): void {
  for (const listener of emitter.rawListeners(event))
    new Promise((resolve) => resolve(listener.apply(emitter, args))).catch(onError);
}
