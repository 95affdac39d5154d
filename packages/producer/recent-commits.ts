import type { Half } from './half-messages';

const GENERATION_SIZE = 10_000;

type Place = Pick<Half, 'brokerName' | 'connection'>;

/** The latest 10,000 to 20,000 commits that brokers have confirmed, by msgId. */
export class RecentCommits {
  #newer = new Map<string, Place>();
  #older = new Map<string, Place>();

  add({ msgId, brokerName, connection }: Half): void {
    if (this.#newer.size === GENERATION_SIZE) [this.#older, this.#newer] = [this.#newer, new Map<string, Place>()];
    this.#newer.set(msgId, { brokerName, connection });
  }

  /**
   * Whether `half` can be discarded, since another copy of it is committed. Not if the same broker names it on a new
   * connection: that broker may have restarted and lost the commit.
   */
  covers(half: Half): boolean {
    const commit = this.#newer.get(half.msgId) ?? this.#older.get(half.msgId);
    return commit !== undefined && (commit.brokerName !== half.brokerName || commit.connection === half.connection);
  }
}
