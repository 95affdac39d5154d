import { now } from '../support/time';

const SLOT_MS = 10_000;
/** Rates cover about the last minute, as a Java consumer's do. */
const RATE_WINDOW_MS = 60_000;
const FAILURE_WINDOW_MS = 3_600_000;

/** What has happened on one queue. The hot path only adds to it, and `TopicStats` empties it. */
export class Tally {
  /** Pulls that brought messages. */
  pulls = 0;
  pullMs = 0;
  pulled = 0;
  calls = 0;
  callMs = 0;
  consumed = 0;
  failed = 0;

  addPull(elapsedMs: number): void {
    this.pulls++;
    this.pullMs += elapsedMs;
  }

  addCall(elapsedMs: number): void {
    this.calls++;
    this.callMs += elapsedMs;
  }
}

const FIELDS = Object.keys(new Tally()) as Exclude<keyof Tally, 'addPull' | 'addCall'>[];

function add(sum: Tally, more: Tally): Tally {
  for (const field of FIELDS) sum[field] += more[field];
  return sum;
}

interface Slot {
  readonly from: number;
  readonly byTopic: Map<string, Tally>;
}

/** Each topic's recent rates, for the operator's tools. */
export class TopicStats {
  /** Oldest first. */
  #slots: Slot[] = [];
  #collectedAt = now();

  /** Takes over what the queues have counted since the last call. */
  collect(tallies: Iterable<readonly [topic: string, tally: Tally]>, at: number): void {
    this.#slots = this.#slots.filter(({ from }) => at - from <= FAILURE_WINDOW_MS);
    let slot = this.#slots.at(-1);
    if (!slot || at - slot.from > SLOT_MS) this.#slots.push((slot = { from: this.#collectedAt, byTopic: new Map() }));
    for (const [topic, tally] of tallies) {
      slot.byTopic.set(topic, add(slot.byTopic.get(topic) ?? new Tally(), tally));
      for (const field of FIELDS) tally[field] = 0;
    }
    this.#collectedAt = at;
  }

  /** Whether `collect` has not been called for a second. */
  isDue(at: number): boolean {
    return at - this.#collectedAt >= 1000;
  }

  /** Java's `ConsumeStatus`: milliseconds per pull and per listener call, messages a second, failures in an hour. */
  statusOf(topic: string): Record<string, number> {
    const total = (slots: Slot[]): Tally =>
      slots.flatMap(({ byTopic }) => byTopic.get(topic) ?? []).reduce(add, new Tally());
    const recent = this.#slots.filter(({ from }) => this.#collectedAt - from <= RATE_WINDOW_MS);
    const sum = total(recent);
    const seconds = (this.#collectedAt - (recent[0]?.from ?? this.#collectedAt)) / 1000;
    const ratio = (amount: number, count: number): number => (count > 0 ? Math.round((100 * amount) / count) / 100 : 0);
    return {
      pullRT: ratio(sum.pullMs, sum.pulls),
      pullTPS: ratio(sum.pulled, seconds),
      consumeRT: ratio(sum.callMs, sum.calls),
      consumeOKTPS: ratio(sum.consumed, seconds),
      consumeFailedTPS: ratio(sum.failed, seconds),
      consumeFailedMsgs: total(this.#slots).failed,
    };
  }
}
