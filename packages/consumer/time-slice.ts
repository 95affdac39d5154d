import { now } from '../remoting/time';

/** Long enough that yielding costs nothing, and short enough that replies are read and the host's requests served. */
const SLICE_MS = 2;

/** Tells a loop that never really waits when to let the event loop run. */
export class TimeSlice {
  #endsAt = 0;

  /** Call it when the event loop has just had its turn. */
  begin(): void {
    this.#endsAt = now() + SLICE_MS;
  }

  isOver(at: number): boolean {
    return at >= this.#endsAt;
  }
}
