import { now } from '../remoting/time';

const SLOT_MS = 10_000;
/** Rates cover about the last minute, as a Java consumer's do. */
const WINDOW_MS = 60_000;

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

/** Each topic's recent rates, for the operator's tools. */
export class TopicStats {
  /** Oldest first. */
  #slots: { readonly from: number; readonly byTopic: Map<string, Tally> }[] = [];
  #collectedAt = now();
  readonly #failed = new Map<string, number>();

  /** Takes over what the queues have counted since the last call. */
  collect(tallies: Iterable<readonly [topic: string, tally: Tally]>, at: number): void {
    this.#slots = this.#slots.filter(({ from }) => at - from <= WINDOW_MS);
    let slot = this.#slots.at(-1);
    if (!slot || at - slot.from > SLOT_MS) this.#slots.push((slot = { from: this.#collectedAt, byTopic: new Map() }));
    for (const [topic, tally] of tallies) {
      slot.byTopic.set(topic, add(slot.byTopic.get(topic) ?? new Tally(), tally));
      this.#failed.set(topic, (this.#failed.get(topic) ?? 0) + tally.failed);
      for (const field of FIELDS) tally[field] = 0;
    }
    this.#collectedAt = at;
  }

  /** Whether `collect` has not been called for a second. */
  isDue(at: number): boolean {
    return at - this.#collectedAt >= 1000;
  }

  /** Java's `ConsumeStatus`: milliseconds per pull and per listener call, messages a second, and failures in all. */
  statusOf(topic: string): Record<string, number> {
    const sum = this.#slots.flatMap(({ byTopic }) => byTopic.get(topic) ?? []).reduce(add, new Tally());
    const seconds = (this.#collectedAt - (this.#slots[0]?.from ?? this.#collectedAt)) / 1000;
    const ratio = (total: number, count: number): number => (count > 0 ? Math.round((100 * total) / count) / 100 : 0);
    return {
      pullRT: ratio(sum.pullMs, sum.pulls),
      pullTPS: ratio(sum.pulled, seconds),
      consumeRT: ratio(sum.callMs, sum.calls),
      consumeOKTPS: ratio(sum.consumed, seconds),
      consumeFailedTPS: ratio(sum.failed, seconds),
      consumeFailedMsgs: this.#failed.get(topic) ?? 0,
    };
  }
}
