import type { GroupApi, LockOwner } from '../../client/group-api';
import type { Session } from '../../client/heartbeats';
import { SerialTask } from '../../support/serial-task';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { Backoff, now } from '../../support/time';
import { isDenied, type Presence, type Term } from './presence';
import { LOCK_LIFE_MS, RENEW_MS } from './timings';

/** A request that got no answer may still be carried out this much later, by a broker that was stalled. */
const LATE_REQUEST_MS = 2000;

/** Is told the result of each request for one queue's lock. */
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
  /** The masters that have been asked for it. One that is demoted keeps its locks, and may be promoted again. */
  readonly masters: Set<string>;
  /** Since when the broker has been refusing it. */
  refusedAt: number | undefined;
}

interface UnwantedLock {
  readonly queue: MessageQueue;
  readonly address: string;
  readonly expiresAt: number;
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
  readonly sessions: () => readonly Session[];
  /** Whether this member may ask for locks that it did not hold before this term. */
  readonly mayTakeNewLocks: (term: Term) => boolean;
}

/**
 * Makes a broker's queue locks match those that this member wants, and keeps trying until they do. Requests are batched
 * and never overlap: a late renewal would undo an unlock.
 */
export class QueueLocks {
  readonly #options: QueueLocksOptions;
  readonly #wanted = new Map<string, WantedLock>();
  /** By address and queue key. */
  readonly #unwanted = new Map<string, UnwantedLock>();
  readonly #knownMasters = new Set<string>();
  readonly #task = new SerialTask(() => this.#sendDue());
  readonly #backoff = new Backoff(50, 500);
  #owner: LockOwner | undefined;
  #lastMaster: string | undefined;
  /** When a lock request last went unanswered, and then when the broker next answered one. */
  #unansweredAt = -Infinity;

  constructor(options: QueueLocksOptions) {
    this.#options = options;
  }

  /** Whether a release has yet to reach the master, or a former master that is connected. */
  get isReleasing(): boolean {
    const isLast = (lock: UnwantedLock): boolean => lock.address === this.#lastMaster || this.#canReach(lock);
    return [...this.#unwanted.values()].some((lock) => !lock.acknowledged && isLast(lock));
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
    const key = queueKey(queue);
    const state = { dueAt: 0, askedIn: undefined, everGranted: false, refusedAt: undefined };
    const masters = new Set([...this.#knownMasters].filter((address) => this.#unwanted.delete(`${address} ${key}`)));
    this.#wanted.set(key, { queue, holder, backoff: new Backoff(50, 300), masters, ...state });
    void this.#task.run();
  }

  /** Asks again at once for the locks that are being refused, since they may just have been released. */
  retryRefused(): void {
    for (const lock of this.#wanted.values()) if (lock.refusedAt !== undefined) lock.dueAt = 0;
    void this.#task.run();
  }

  /** Stops renewing a lock, and leaves it to expire. */
  forget(queue: MessageQueue): void {
    this.#wanted.delete(queueKey(queue));
  }

  /** Releases a lock. It is sent again until the broker has acknowledged it. */
  release(queue: MessageQueue): void {
    const expiresAt = now() + LOCK_LIFE_MS;
    for (const address of this.#wanted.get(queueKey(queue))?.masters ?? []) {
      this.#unwanted.set(`${address} ${queueKey(queue)}`, { queue, address, expiresAt, dueAt: 0, acknowledged: false });
    }
    this.forget(queue);
    void this.#task.run();
  }

  /** Sends what is due without waiting for a tick. It never rejects. */
  sync(): Promise<void> {
    return this.#task.run();
  }

  tick(at: number): void {
    const term = this.term(at);
    for (const lock of this.#wanted.values()) if (isDue(lock, at, term)) return void this.#task.run();
    for (const [key, lock] of this.#unwanted) {
      if (lock.expiresAt <= at) this.#unwanted.delete(key);
      else if (lock.dueAt <= at && term && this.#canReach(lock)) return void this.#task.run();
    }
  }

  async #sendDue(): Promise<void> {
    const { presence, ownerIn, mayTakeNewLocks, sessions } = this.#options;
    let term: Term;
    try {
      term = await presence.requireTerm();
    } catch (error) {
      for (const lock of this.#due(undefined)) this.#failed(lock, error);
      return;
    }
    const owner = ownerIn(term);
    // Another member has our former seat, so locks under that name are now its own.
    if (owner.clientId !== this.#owner?.clientId) this.#unwanted.clear();
    this.#owner = owner;
    this.#knownMasters.add((this.#lastMaster = term.session.address));
    const due = this.#due(term).filter((lock) => lock.everGranted || mayTakeNewLocks(term));
    // They are about different queues, and a lost unlock must not hold up a renewal.
    await Promise.all([this.#lock(owner, term, due), ...sessions().map(({ address }) => this.#unlock(owner, address))]);
  }

  #due(term: Term | undefined): WantedLock[] {
    const at = now();
    return [...this.#wanted.values()].filter((lock) => isDue(lock, at, term));
  }

  #canReach(lock: UnwantedLock): boolean {
    return this.#options.sessions().some(({ address }) => address === lock.address);
  }

  async #unlock(owner: LockOwner, address: string): Promise<void> {
    const { groups, brokerName } = this.#options;
    const sentAt = now();
    const due = [...this.#unwanted.values()].filter((lock) => lock.address === address && lock.dueAt <= sentAt);
    if (due.length === 0) return;
    try {
      await groups.unlock(brokerName, owner, due.map(queueOf), address);
      this.#backoff.reset();
      this.#unansweredAt = Math.min(this.#unansweredAt, now());
      for (const lock of due) Object.assign(lock, { acknowledged: true, dueAt: this.#unansweredAt + LATE_REQUEST_MS });
    } catch (error) {
      const dueAt = isDenied(error) ? -Infinity : now() + this.#backoff.next();
      for (const lock of due) lock.dueAt = dueAt;
    }
    const done = new Set(due.filter(({ dueAt }) => dueAt <= sentAt));
    for (const [key, lock] of this.#unwanted) if (done.has(lock)) this.#unwanted.delete(key);
  }

  async #lock(owner: LockOwner, term: Term, due: readonly WantedLock[]): Promise<void> {
    const { groups, brokerName, renewMs } = this.#options;
    const askedAt = now();
    const { address } = term.session;
    if (due.length === 0) return;
    for (const lock of due) Object.assign(lock, { askedIn: term, dueAt: Infinity }).masters.add(address);
    const stillWanted = (): WantedLock[] => due.filter((lock) => this.#wanted.get(queueKey(lock.queue)) === lock);
    let granted: Set<string>;
    try {
      granted = new Set((await groups.lock(brokerName, owner, due.map(queueOf), address)).map(queueKey));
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

function queueOf({ queue }: { queue: MessageQueue }): MessageQueue {
  return queue;
}
