/**
 * Two kinds of caller make the usual signs that messages are done untrue, and only the call stack tells them apart.
 * Both are looked for once, not per message, and a false match costs repeats, never a loss.
 */

/** A stream asks for the next message while earlier ones still wait in its buffers. */
export function calledByStream(): boolean {
  return /node:internal\/(web)?streams\//.test(new Error().stack ?? '');
}

/** A handler of a signal or an uncaught error interrupts the work on a poll, where other code follows it. */
export function calledByProcessEvent(): boolean {
  return /at process\.\S*emit/i.test(new Error().stack ?? '');
}
