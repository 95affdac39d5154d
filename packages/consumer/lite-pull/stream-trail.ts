import type { ProcessQueue } from '../pull/process-queue';

/** Far more than the stages of a pipeline hold at their default of 16 each. */
export const STREAM_TRAIL = 1024;

/** Enough to see past a long chain of generators, whatever the program has set. */
const STACK_DEPTH = 64;

/**
 * Whether one of Node's streams is the caller. It asks for the next message while earlier ones wait in its buffers, and
 * `pipeline` does so with a plain `for await`, so only the stack shows it. A false match costs repeats, never a loss.
 */
export function calledByStream(): boolean {
  const { stackTraceLimit } = Error;
  Reflect.set(Error, 'stackTraceLimit', STACK_DEPTH);
  const { stack } = new Error();
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  return /node:internal\/(web)?streams\//.test(stack ?? '');
}

/** Finishes a message that was given to a stream once so many more have followed that it must have left the buffers. */
export class StreamTrail {
  readonly #ring: { queue: ProcessQueue; end: number }[] = [];
  #next = 0;

  /** Notes the message that has just been taken from `queue`. */
  add(queue: ProcessQueue): void {
    const oldest = this.#ring[this.#next];
    oldest?.queue.finishTaken(oldest.end);
    this.#ring[this.#next] = { queue, end: queue.takenEnd };
    this.#next = (this.#next + 1) % STREAM_TRAIL;
  }
}
