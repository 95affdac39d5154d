import type { Clock } from '../clock';

/** A real broker writes its offsets to disk this often. */
const SAVE_INTERVAL_MS = 5000;

interface Entry {
  readonly group: string;
  readonly topic: string;
  /** Oldest first. All but the first are too recent to be sure of surviving a crash. */
  commits: { offset: number; at: number }[];
  /** A 5.x reset that no pull has picked up yet. */
  reset?: number | undefined;
}

/** The offsets that groups have committed on one broker. */
export class OffsetTable {
  readonly #clock: Clock;
  readonly #entries = new Map<string, Entry>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get(group: string, topic: string, queueId: number): number | undefined {
    const entry = this.#entries.get(keyOf(group, topic, queueId));
    return entry?.reset ?? entry?.commits.at(-1)?.offset;
  }

  commit(group: string, topic: string, queueId: number, offset: number): void {
    const { commits } = this.#entry(group, topic, queueId);
    const at = this.#clock.now();
    if (commits.at(-1)?.offset !== offset) commits.push({ offset, at });
    while ((commits[1]?.at ?? at) <= at - SAVE_INTERVAL_MS) commits.shift();
  }

  /** The topics on which the group has an offset. */
  topicsOf(group: string): string[] {
    const entries = [...this.#entries.values()].filter((entry) => entry.group === group && entry.commits.length > 0);
    return [...new Set(entries.map(({ topic }) => topic))];
  }

  /** The groups that have an offset on the topic. */
  groupsOf(topic: string): string[] {
    return [...this.#entries.values()].flatMap((entry) =>
      entry.topic === topic && entry.commits.length > 0 ? entry.group : [],
    );
  }

  deleteTopic(topic: string): void {
    for (const [key, entry] of this.#entries) if (entry.topic === topic) this.#entries.delete(key);
  }

  reset(group: string, topic: string, queueId: number, offset: number): void {
    this.commit(group, topic, queueId, offset);
    this.#entry(group, topic, queueId).reset = offset;
  }

  hasReset(group: string, topic: string, queueId: number): boolean {
    return this.#entries.get(keyOf(group, topic, queueId))?.reset !== undefined;
  }

  /** Gives a pending reset, once. */
  takeReset(group: string, topic: string, queueId: number): number | undefined {
    const entry = this.#entries.get(keyOf(group, topic, queueId));
    const offset = entry?.reset;
    if (entry) entry.reset = undefined;
    return offset;
  }

  /** Keeps what a broker would find on disk after it stopped. */
  shutDown({ loseRecent }: { loseRecent: boolean }): void {
    const savedUpTo = this.#clock.now() - (loseRecent ? SAVE_INTERVAL_MS : 0);
    for (const entry of this.#entries.values()) {
      const saved = entry.commits.findLast(({ at }) => at <= savedUpTo);
      entry.commits = saved ? [{ offset: saved.offset, at: 0 }] : [];
      entry.reset = undefined;
    }
  }

  copyFrom(master: OffsetTable): void {
    for (const [key, { group, topic, commits }] of master.#entries) {
      if (commits.length > 0) this.#entries.set(key, { group, topic, commits: commits.slice(-1) });
    }
  }

  #entry(group: string, topic: string, queueId: number): Entry {
    const key = keyOf(group, topic, queueId);
    let entry = this.#entries.get(key);
    if (!entry) this.#entries.set(key, (entry = { group, topic, commits: [] }));
    return entry;
  }
}

function keyOf(group: string, topic: string, queueId: number): string {
  return `${topic}@${group}@${queueId}`;
}
