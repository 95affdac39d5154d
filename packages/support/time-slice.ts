import { nextTurn, now } from './time';

/** Long enough that yielding costs nothing, and short enough that replies are read and the host's requests served. */
const SLICE_MS = 2;

/** Tells a loop that never really waits when to let the event loop run. */
export class TimeSlice {
  #endsAt = 0;
  #turn: Promise<void> | undefined;

  /** Call it when the event loop has just had its turn. */
  begin(): void {
    this.#endsAt = now() + SLICE_MS;
  }

  isOver(at: number): boolean {
    return at >= this.#endsAt;
  }

  /** Lets the event loop run, and begins a new slice. Callers that wait together share it. */
  next(): Promise<void> {
    return (this.#turn ??= nextTurn().then(() => {
      this.#turn = undefined;
      this.begin();
    }));
  }
}
