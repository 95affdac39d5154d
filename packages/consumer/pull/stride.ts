/** A filtered range is this many replies long, since the last reply of each overlaps the next range and is partly wasted. */
const REPLIES_PER_FILTERED_RANGE = 8;
/** A broker scans this many entries for matches if asked for as many, and otherwise 800. */
const FILTERED_MAX_MESSAGES = 3200;
const USUAL_REPLY_MESSAGES = 32;
const FULL_REPLIES_BEFORE_GROWTH = 32;

/** Learns how far one pull gets, so that the next ones can be aimed before it is answered. */
export class Stride {
  readonly #batchSize: number;
  readonly #filtered: boolean;
  #span: number;
  #fullReplies = 0;

  constructor(batchSize: number, filtered: boolean) {
    this.#span = this.#batchSize = batchSize;
    this.#filtered = filtered;
  }

  /** How many offsets apart to aim pulls. */
  get length(): number {
    return this.#filtered ? this.#span * REPLIES_PER_FILTERED_RANGE : this.#span;
  }

  /** About how many messages one reply brings. */
  get replyMessages(): number {
    return Math.min(this.#span, USUAL_REPLY_MESSAGES);
  }

  /** How many messages to ask for, to cover `offsets`. With a filter the broker counts matches, not offsets. */
  ask(offsets: number): number {
    return this.#filtered ? Math.max(this.#batchSize, FILTERED_MAX_MESSAGES) : Math.min(offsets, this.#batchSize);
  }

  /** Notes that a pull aimed at `aimed` offsets covered `covered`, and did not stop at the end of the queue. */
  learn(aimed: number, covered: number): void {
    if (this.#filtered) this.#span = Math.ceil((this.#span + covered) / 2);
    else if (covered < aimed) [this.#span, this.#fullReplies] = [covered, 0];
    else if (++this.#fullReplies >= FULL_REPLIES_BEFORE_GROWTH) {
      // If twice as much is too much, the gap is one full pull, so the attempt wastes nothing.
      [this.#span, this.#fullReplies] = [Math.min(this.#batchSize, this.#span * 2), 0];
    }
  }
}
