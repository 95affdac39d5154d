import type { GroupApi } from '../../client/group-api';
import type { MessageQueue } from '../../protocol/message-queue';
import { retryTopicOf } from '../../protocol/names';

/** The name under which a lock is taken only to see whether it is free. Any member may release such a lock. */
export const PROBE = 'probe';
/** A broker may handle an unlock and the lock behind it in either order. */
const TAKE_ATTEMPTS = 3;

/**
 * Locks that stand for members, not for queues. A broker locks any queue id for any name, creates nothing for it, and
 * asks only for a subscriber's rights, so these are ids that the group's retry topic does not have.
 *
 * - A **presence lock** is held by each running member. A broker may list a member that has left or is frozen for two
 *   minutes, and this lock is how its peers find out sooner.
 * - A **seat** gives a member the name for its queue locks. A lock can only be released by name, and a broker never
 *   tells the name. There are few seats, so a successor can find those of members that it has never seen.
 */
export class MemberLocks {
  readonly #groups: GroupApi;
  readonly #brokerName: string;
  /** Both the group name and the topic of these locks. */
  readonly #retryTopic: string;

  constructor(groups: GroupApi, brokerName: string, consumerGroup: string) {
    this.#groups = groups;
    this.#brokerName = brokerName;
    this.#retryTopic = retryTopicOf(consumerGroup);
  }

  /** Takes or renews locks under `name`, and gives those that were refused. `address` is the master's by default. */
  async lock(name: string, ids: readonly number[], address?: string): Promise<number[]> {
    const owner = { consumerGroup: this.#retryTopic, clientId: name };
    const granted = await this.#groups.lock(this.#brokerName, owner, this.#toQueues(ids), address);
    const grantedIds = new Set(granted.map(({ queueId }) => queueId));
    return ids.filter((id) => !grantedIds.has(id));
  }

  unlock(name: string, ids: readonly number[], address?: string): Promise<void> {
    const owner = { consumerGroup: this.#retryTopic, clientId: name };
    return this.#groups.unlock(this.#brokerName, owner, this.#toQueues(ids), address);
  }

  /** As `lock`, but it also takes those that a probe holds. */
  async take(name: string, ids: readonly number[]): Promise<number[]> {
    let refused = await this.lock(name, ids);
    for (let attempt = 0; attempt < TAKE_ATTEMPTS && refused.length > 0; attempt++) {
      // They leave together: with a round trip between them, a peer that is nearer to the broker would always probe first.
      [, refused] = await Promise.all([this.unlock(PROBE, refused), this.lock(name, refused)]);
    }
    return refused;
  }

  /** Those of the locks that some member holds. */
  held(ids: readonly number[], address?: string): Promise<number[]> {
    return this.lock(PROBE, ids, address);
  }

  #toQueues(ids: readonly number[]): MessageQueue[] {
    return ids.map((queueId) => ({ topic: this.#retryTopic, brokerName: this.#brokerName, queueId }));
  }
}
