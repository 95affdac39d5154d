import { nextTick, soon } from '../../remoting/timers';

/** Enough to see past a long chain of generators, whatever the program has set. */
const STACK_DEPTH = 64;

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

/**
 * Whether a handler of `process` is the caller. It can pass for a continuation: Node reports an error at the top level
 * of an ES module from inside a microtask. A false match costs repeats, never a loss.
 */
export function calledByProcessEvent(): boolean {
  return /at process\.\S*emit/i.test(callStack());
}

/**
 * Whether one of Node's streams is the caller. It asks for the next message while earlier ones wait in its buffers, and
 * `pipeline` does so with a plain `for await`, so only the stack shows it. A false match costs repeats, never a loss.
 */
export function calledByStream(): boolean {
  return /node:internal\/(web)?streams\//.test(callStack());
}

function callStack(): string {
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', STACK_DEPTH);
  const { stack } = new Error();
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  return stack ?? '';
}
