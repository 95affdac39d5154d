import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { ConnectionError, isOutage, messageOf, RocketMQError } from '../../support/errors';
import { Backoff, now } from '../../support/time';
import type { Member } from '../group/member';
import type { ConsumerStore } from '../offsets/offset-store';
import { QueueCommitter } from '../offsets/queue-committer';
import { commitOnSlaves } from '../offsets/slave-commit';
import type { QueueFaults } from './queue-faults';
import type { QueueLock } from './queue-lock';

export interface QueueProgressOptions {
  readonly queue: MessageQueue;
  readonly store: ConsumerStore;
  readonly lock: QueueLock;
  readonly faults: QueueFaults;
  /** The offset below which every message is finished. Undefined before the queue is read. */
  readonly finished: () => number | undefined;
  /** An operator or another member has moved the stored offset. */
  readonly onMoved: (offset: number, byPeer: boolean) => void;
}

/** Decides when an owned queue's offset is committed: in the background, when the user asks, and as the queue is left. */
export class QueueProgress {
  readonly committer: QueueCommitter;
  /** Without `autoCommit`: the offset that the user has asked to commit. */
  approved: number | undefined;
  readonly #member: Member;
  readonly #options: QueueProgressOptions;

  constructor(member: Member, options: QueueProgressOptions) {
    const { queue, store, finished, onMoved } = options;
    const { routes } = member.instance;
    this.#member = member;
    this.#options = options;
    this.committer = new QueueCommitter({
      queue,
      store,
      onMoved,
      target: () => this.#trustedTarget(),
      position: () => finished() ?? 0,
      master: () => {
        const master = routes.knownMaster(queue.brokerName);
        return master !== undefined && routes.reader(queue.brokerName) === master ? master : undefined;
      },
      refreshRoute: () =>
        routes.refresh(queue.topic).then(
          () => true,
          () => routes.addressesOf(queue.brokerName).length < 2,
        ),
      readsAlongside: member.subscriptions.assigned !== undefined,
    });
  }

  /** The offset to store. */
  get target(): number | undefined {
    return this.#member.traits.autoCommit ? this.#options.finished() : this.approved;
  }

  tick(at: number, intervalMs: number): void {
    if (this.#options.lock.isTrusted(at) && this.committer.isDue(this.target, at, intervalMs)) void this.tryCommit();
  }

  /** Reports a failure, and resolves to whether it worked. */
  async tryCommit(): Promise<boolean> {
    try {
      await this.committer.commit();
      this.#options.faults.clear('offset');
      return true;
    } catch (error) {
      this.#options.faults.failed('offset', error);
      return false;
    }
  }

  /**
   * Stores the offset of a queue that is being left, trying again while that can help.
   * @param refresh brings the lock's state up to date
   */
  async commitLast(refresh: () => void): Promise<void> {
    const { config, health } = this.#member;
    const { queue, faults } = this.#options;
    const backoff = new Backoff(50, 500);
    const deadline = now() + config.requestTimeoutMs;
    for (;;) {
      refresh();
      if (!this.#isLastCommitDue()) return;
      try {
        await this.committer.commit();
        return;
      } catch (cause) {
        if (isOutage(cause)) faults.failed('offset', cause);
        if (isOutage(cause)) await this.#commitOnSlaves();
        const hasTime = now() < deadline || (isOutage(cause) && this.#mayWaitForBroker());
        if (faults.brokerIsGone || !hasTime) {
          const message = `The last offset of ${queueKey(queue)} could not be stored, so recent messages will repeat. ${messageOf(cause)}`;
          health.fault(queue.brokerName, new RocketMQError('COMMIT_FAILED', message, { cause, retriable: true }));
          return;
        }
        await backoff.wait();
      }
    }
  }

  #isLastCommitDue(): boolean {
    const { lock } = this.#options;
    const { busy, stored, isUnconfirmed } = this.committer;
    if (lock.ended) return false;
    if (busy || ![undefined, stored].includes(this.target)) return true;
    // A lock that is not trusted is soon confirmed or refused, unless the master is down.
    return isUnconfirmed && (lock.isTrusted(now()) || lock.servers !== 'none' || this.#mayWaitForBroker());
  }

  /** While its broker is down nobody can consume the queue, and only we can restore an offset that a crash has set back. */
  #mayWaitForBroker(): boolean {
    const { lock } = this.#options;
    return lock.isShared && !this.#member.closing.aborted && lock.servers !== 'slave only';
  }

  /** Gives the slaves an offset that the master cannot take. The next owner reads from one of them, or one is promoted. */
  async #commitOnSlaves(): Promise<void> {
    const { queue, store, lock } = this.#options;
    if (!store.onBroker || this.target === undefined || lock.servers !== 'slave only') return;
    await commitOnSlaves(this.#member, [{ queue, offset: this.target }]);
  }

  #trustedTarget(): number | undefined {
    const { lock, queue } = this.#options;
    if (lock.isTrusted(now())) return this.target;
    if (lock.ended && this.target === this.committer.stored) return undefined;
    throw new ConnectionError(
      `Cannot commit ${queueKey(queue)} until its broker confirms that the queue is still ours.`,
    );
  }
}
