import type { ProcessQueue } from '../pull/process-queue';

/** Far more than the stages of a pipeline hold at their default of 16 each. */
export const STREAM_TRAIL = 1024;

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
