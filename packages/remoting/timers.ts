/** Taken at load: a user's fake timers replace the globals, and those of `node:test` the exports of `node:timers` too. */
import * as timers from 'node:timers';

export const { setTimeout, clearTimeout, setInterval, clearInterval, setImmediate } = timers;

/** Runs `task` as a microtask. Jest fakes `queueMicrotask`, but not promises. */
export function soon(task: () => void): void {
  void Promise.resolve().then(task);
}

/** `process.nextTick`, unless Jest had faked it before this was loaded. */
// eslint-disable-next-line @typescript-eslint/unbound-method -- it does not use `this`
export const nextTick: (task: () => void) => void = 'clock' in process.nextTick ? soon : process.nextTick;
