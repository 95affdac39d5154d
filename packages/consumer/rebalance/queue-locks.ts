import type { GroupApi, LockOwner } from '../../client/group-api';
import { SerialTask } from '../../client/serial-task';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { Backoff, now } from '../../remoting/time';
import { isDenied, type Presence, type Term } from './presence';
import { RENEW_MS } from './timings';

/** A request that got no answer may still be carried out this much later, by a broker that was stalled. */
const LATE_REQUEST_MS = 2000;

/** Hears what becomes of the requests for one queue's lock. */
export interface LockHolder {
  /** `askedAt` is when the request left, from which the lock's life counts. */
  granted(askedAt: number, term: Term): void;
  refused(): void;
  failed(error: unknown): void;
}

interface WantedLock {
  readonly queue: MessageQueue;
  readonly holder: LockHolder;
  readonly backoff: Backoff;
  dueAt: number;
  /** The term of the last request. In another term it is due at once. */
  askedIn: Term | undefined;
  everGranted: boolean;
  /** Since when the broker has been refusing it. */
  refusedAt: number | undefined;
}

interface UnwantedLock {
  readonly queue: MessageQueue;
  dueAt: number;
  acknowledged: boolean;
}

export interface QueueLocksOptions {
  readonly groups: GroupApi;
  readonly brokerName: string;
  readonly presence: Presence;
  readonly renewMs: number;
  /** The names under which this member locks during a term. */
  readonly ownerIn: (term: Term) => LockOwner;
  /** By `now()`: from when this member may ask for locks that it did not hold before this term. */
  readonly newLocksFrom: (term: Term) => Promise<number> | number;
}

/**
 * Makes a broker's queue locks match those that this member wants, and keeps trying until they do. Requests are batched
 * and never overlap: a late renewal would undo an unlock.
 */
export class QueueLocks {
  readonly #options: QueueLocksOptions;
  readonly #wanted = new Map<string, WantedLock>();
  readonly #unwanted = new Map<string, UnwantedLock>();
  readonly #task = new SerialTask(() => this.#exchange());
  readonly #backoff = new Backoff(50, 500);
  #name: string | undefined;
  /** When a lock request last went unanswered, and then when the broker next answered one. */
  #unansweredAt = -Infinity;

  constructor(options: QueueLocksOptions) {
    this.#options = options;
  }

  /** Whether a release has yet to reach the broker. */
  get isReleasing(): boolean {
    return [...this.#unwanted.values()].some(({ acknowledged }) => !acknowledged);
  }

  term(at: number): Term | undefined {
    return this.#options.presence.term(at);
  }

  /** The queues whose locks have been refused since `time` or longer. */
  refusedSince(time: number): MessageQueue[] {
    return [...this.#wanted.values()].filter(({ refusedAt = Infinity }) => refusedAt <= time).map(({ queue }) => queue);
  }

  /** Asks for a lock until it is granted, and renews it from then on. */
  want(queue: MessageQueue, holder: LockHolder): void {
    const state = { dueAt: 0, askedIn: undefined, everGranted: false, refusedAt: undefined };
    this.#unwanted.delete(queueKey(queue));
    this.#wanted.set(queueKey(queue), { queue, holder, backoff: new Backoff(50, 300), ...state });
    void this.#task.run();
  }

  /** Stops renewing a lock, and leaves it to expire. */
  forget(queue: MessageQueue): void {
    this.#wanted.delete(queueKey(queue));
  }

  /** Releases a lock. It is sent again until the broker has acknowledged it. */
  release(queue: MessageQueue): void {
    this.forget(queue);
    this.#unwanted.set(queueKey(queue), { queue, dueAt: 0, acknowledged: false });
    void this.#task.run();
  }

  /** Sends what is due without waiting for a tick. It never rejects. */
  sync(): Promise<void> {
    return this.#task.run();
  }

  tick(at: number): void {
    const term = this.term(at);
    for (const lock of this.#wanted.values()) if (isDue(lock, at, term)) return void this.#task.run();
    for (const lock of this.#unwanted.values()) if (lock.dueAt <= at && term) return void this.#task.run();
  }

  async #exchange(): Promise<void> {
    const { presence, ownerIn, newLocksFrom } = this.#options;
    let term: Term;
    let openAt: number;
    try {
      term = await presence.requireTerm();
      openAt = await newLocksFrom(term);
    } catch (error) {
      for (const lock of this.#due(undefined)) this.#failed(lock, error);
      return;
    }
    const owner = ownerIn(term);
    // Another member has our former seat, so locks under that name are now its own.
    if (owner.clientId !== (this.#name ??= owner.clientId)) this.#unwanted.clear();
    this.#name = owner.clientId;
    for (const lock of this.#due(term)) if (!lock.everGranted && now() < openAt) postpone(lock, term, openAt);
    // They are about different queues, and a lost unlock must not hold up a renewal.
    await Promise.all([this.#unlock(owner), this.#lock(owner, term)]);
  }

  #due(term: Term | undefined): WantedLock[] {
    const at = now();
    return [...this.#wanted.values()].filter((lock) => isDue(lock, at, term));
  }

  async #unlock(owner: LockOwner): Promise<void> {
    const { groups, brokerName } = this.#options;
    const sentAt = now();
    const due = [...this.#unwanted.values()].filter(({ dueAt }) => dueAt <= sentAt);
    if (due.length === 0) return;
    try {
      await groups.unlock(brokerName, owner, due.map(queueOf));
      this.#backoff.reset();
      this.#unansweredAt = Math.min(this.#unansweredAt, now());
      for (const lock of due) Object.assign(lock, { acknowledged: true, dueAt: this.#unansweredAt + LATE_REQUEST_MS });
    } catch (error) {
      const dueAt = isDenied(error) ? -Infinity : now() + this.#backoff.next();
      for (const lock of due) lock.dueAt = dueAt;
    }
    for (const [key, lock] of this.#unwanted)
      if (lock.dueAt <= sentAt && due.includes(lock)) this.#unwanted.delete(key);
  }

  async #lock(owner: LockOwner, term: Term): Promise<void> {
    const { groups, brokerName, renewMs } = this.#options;
    const askedAt = now();
    const due = this.#due(term);
    if (due.length === 0) return;
    for (const lock of due) postpone(lock, term, Infinity);
    const stillWanted = (): WantedLock[] => due.filter((lock) => this.#wanted.get(queueKey(lock.queue)) === lock);
    let granted: Set<string>;
    try {
      granted = new Set((await groups.lock(brokerName, owner, due.map(queueOf))).map(queueKey));
    } catch (error) {
      this.#unansweredAt = Infinity;
      for (const lock of stillWanted()) this.#failed(lock, error);
      return;
    }
    this.#unansweredAt = Math.min(this.#unansweredAt, now());
    for (const lock of stillWanted()) {
      if (granted.has(queueKey(lock.queue))) {
        Object.assign(lock, { dueAt: askedAt + renewMs, everGranted: true, refusedAt: undefined });
        lock.holder.granted(askedAt, term);
      } else {
        Object.assign(lock, { dueAt: now() + lock.backoff.next(), refusedAt: lock.refusedAt ?? askedAt });
        lock.holder.refused();
      }
    }
  }

  #failed(lock: WantedLock, error: unknown): void {
    lock.dueAt = now() + (isDenied(error) ? RENEW_MS : lock.backoff.next());
    lock.refusedAt = undefined;
    lock.holder.failed(error);
  }
}

function isDue(lock: WantedLock, at: number, term: Term | undefined): boolean {
  return lock.dueAt <= at || (term !== undefined && lock.askedIn !== term);
}

function postpone(lock: WantedLock, term: Term, dueAt: number): void {
  lock.askedIn = term;
  lock.dueAt = dueAt;
}

function queueOf({ queue }: { queue: MessageQueue }): MessageQueue {
  return queue;
}
