import { BrokerError } from '../../client/errors';
import type { GroupApi, LockOwner } from '../../client/group-api';
import { SerialTask } from '../../client/serial-task';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { Backoff, now } from '../../remoting/time';

/** A broker keeps a lock for 60 s. */
const RENEW_MS = 20_000;
/** A restarted broker has forgotten its locks. Their holders get this long to take them again and store their offsets. */
const HOLDERS_FIRST_MS = 1000;

/** Hears what becomes of the requests for one queue's lock. */
export interface LockHolder {
  /** `askedAt` is when the request left, from which the lock's life counts. */
  granted(askedAt: number): void;
  refused(): void;
  failed(error: unknown): void;
}

interface Wish {
  readonly queue: MessageQueue;
  readonly holder: LockHolder;
  readonly backoff: Backoff;
  dueAt: number;
  held: boolean;
}

/** The locks that a consumer wants on one broker. Requests are batched and never overlap: a late renewal would undo an unlock. */
export class QueueLocks {
  readonly #groups: GroupApi;
  readonly #brokerName: string;
  readonly #owner: LockOwner;
  readonly #wishes = new Map<string, Wish>();
  /** By the id in whose name they are to be released. */
  readonly #releases = new Map<string, MessageQueue[]>();
  readonly #task = new SerialTask(() => this.#exchange());
  /** Until this is over, only locks that were held before are asked for. */
  #outage: { readonly error: unknown; until: number } | undefined;

  constructor(groups: GroupApi, brokerName: string, owner: LockOwner) {
    this.#groups = groups;
    this.#brokerName = brokerName;
    this.#owner = owner;
  }

  /** Asks for a lock until it is granted, and renews it from then on. */
  want(queue: MessageQueue, holder: LockHolder): void {
    this.#wishes.set(queueKey(queue), { queue, holder, backoff: new Backoff(50, 300), dueAt: 0, held: false });
    void this.#task.run();
  }

  /** Stops renewing a lock, and leaves it to expire. */
  forget(queue: MessageQueue): void {
    this.#wishes.delete(queueKey(queue));
  }

  /** Releases a lock. If the broker cannot be told, the lock expires. */
  release(queue: MessageQueue): Promise<void> {
    this.forget(queue);
    return this.releaseFor(this.#owner.clientId, [queue]);
  }

  /** Releases whichever of these locks the member `clientId` holds. */
  releaseFor(clientId: string, queues: readonly MessageQueue[]): Promise<void> {
    const pending = this.#releases.get(clientId) ?? [];
    for (const queue of queues) pending.push(queue);
    this.#releases.set(clientId, pending);
    if (clientId !== this.#owner.clientId) return this.#renewAll();
    return this.#task.run();
  }

  brokerLost(error: unknown): void {
    this.#outage = { error, until: Infinity };
  }

  brokerJoined(): void {
    if (this.#outage) this.#outage.until = Math.min(this.#outage.until, now() + HOLDERS_FIRST_MS);
    void this.#renewAll();
  }

  tick(at: number): void {
    for (const wish of this.#wishes.values()) if (wish.dueAt <= at) return void this.#task.run();
  }

  #renewAll(): Promise<void> {
    for (const wish of this.#wishes.values()) wish.dueAt = 0;
    return this.#task.run();
  }

  async #exchange(): Promise<void> {
    const releases = [...this.#releases];
    this.#releases.clear();
    await Promise.allSettled(
      releases.map(([clientId, queues]) => this.#groups.unlock(this.#brokerName, { ...this.#owner, clientId }, queues)),
    );

    const askedAt = now();
    if (this.#outage && askedAt < this.#outage.until) {
      for (const wish of this.#wishes.values()) {
        if (wish.held || wish.dueAt > askedAt) continue;
        wish.dueAt = askedAt + 1;
        wish.holder.failed(this.#outage.error);
      }
    }
    const due = [...this.#wishes].filter(([, wish]) => wish.dueAt <= askedAt);
    if (due.length === 0) return;
    for (const [, wish] of due) wish.dueAt = Infinity;
    const queues = due.map(([, wish]) => wish.queue);
    const outcome = await this.#groups.lock(this.#brokerName, this.#owner, queues).then(
      (granted) => ({ granted: new Set(granted.map(queueKey)), error: undefined }),
      (error: unknown) => ({ granted: undefined, error }),
    );
    const pauseMs = outcome.error instanceof BrokerError && !outcome.error.retriable ? RENEW_MS : 0;
    for (const [key, wish] of due) {
      if (this.#wishes.get(key) !== wish) continue;
      const granted = outcome.granted?.has(key);
      wish.dueAt = Math.min(wish.dueAt, granted ? askedAt + RENEW_MS : now() + pauseMs + wish.backoff.next());
      wish.held ||= granted === true;
      if (granted) wish.holder.granted(askedAt);
      else if (outcome.granted) wish.holder.refused();
      else wish.holder.failed(outcome.error);
    }
  }
}
