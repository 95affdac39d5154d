import { nextTick, soon } from '../../remoting/timers';

/**
 * Whether the caller is running after an `await`, and not straight from a callback such as a signal handler or a timer.
 * Node runs ticks before microtasks after a callback, but empties the microtask queue first when it is in one.
 */
export function isContinuation(): Promise<boolean> {
  return new Promise((resolve) => {
    soon(() => resolve(true));
    nextTick(() => resolve(false));
  });
}
