import { platform } from './platform';

/** These stay real under a user's fake timers. */
export const { setTimeout, clearTimeout, setInterval, clearInterval, setImmediate } = platform;

/** Runs `task` as a microtask. Jest fakes `queueMicrotask`, but not promises. */
export function soon(task: () => void): void {
  void Promise.resolve().then(task);
}

/** `process.nextTick`, unless Jest had faked it before this was loaded. */
export const nextTick: (task: () => void) => void = platform.nextTick ?? soon;
