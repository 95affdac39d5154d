/** The window until a broker is busy, and the most that it grows to again. */
const MAX_REQUESTS = 1024;
/** How much the window grows for each full window of requests that succeed. */
const GROWTH = 2;

/**
 * Limits the send requests in flight to one broker, over all topics. A broker refuses a send that has waited 200 ms in
 * its queue, so the window halves when the broker is busy, and then grows slowly.
 */
export class BrokerWindow {
  #limit = MAX_REQUESTS;
  #inFlight = 0;
  /** Counts the times that the window shrank. Requests from before the last time do not shrink it again. */
  #generation = 0;
  readonly #waiting: (() => void)[] = [];

  /** Pass it to `leave`, as it was when the request was sent. */
  get generation(): number {
    return this.#generation;
  }

  /** Whether requests are in flight or waiting. */
  get inUse(): boolean {
    return this.#inFlight > 0;
  }

  /** Takes a place. Gives a promise if it has to wait for one. Every call needs one `leave`. */
  enter(): Promise<void> | undefined {
    if (this.#inFlight >= this.#limit) return new Promise((resolve) => this.#waiting.push(resolve));
    this.#inFlight++;
    return undefined;
  }

  leave(generation: number, outcome: 'answered' | 'busy' | 'unreachable'): void {
    if (outcome === 'answered') {
      this.#limit = Math.min(MAX_REQUESTS, this.#limit + GROWTH / this.#limit);
    } else if (outcome === 'unreachable') {
      // Otherwise the waiting requests would each wait for the same timeout in turn.
      this.#limit = MAX_REQUESTS;
    } else if (generation === this.#generation) {
      this.#generation++;
      this.#limit = Math.max(1, Math.floor(Math.min(this.#limit, this.#inFlight) / 2));
    }
    this.#inFlight--;
    while (this.#inFlight < this.#limit && this.#waiting.length > 0) {
      this.#inFlight++;
      this.#waiting.shift()?.();
    }
  }
}
