import { keepsPresenceLock } from '../../client/client-id';
import { ALL_SEATS, nameOfSeat, seatsOf } from '../../protocol/member-lock-ids';
import type { MessageQueue } from '../../protocol/message-queue';
import { now } from '../../support/time';
import type { MemberLocks } from './member-locks';
import type { Term } from './presence';
import { LOCK_LIFE_MS } from './timings';

/** How often to check: sooner while a member that is gone still has time to come back. */
const SOON_MS = 200;
const LATER_MS = 2000;

export interface AbandonedLocksOptions {
  readonly clientId: string;
  readonly locks: MemberLocks;
  readonly releaseAfterMs: number;
  /** Asks the broker for the members that it lists, and leaves out those that are known to be dead. */
  readonly liveMembers: (term: Term) => Promise<string[]>;
  /** Every queue of the group on this broker. */
  readonly allQueues: () => readonly MessageQueue[];
  /** Releases whichever of these queues' locks are held under a seat's or a member's name. */
  readonly release: (name: string, queues: readonly MessageQueue[]) => Promise<void>;
}

/** Releases the locks of dead members on one broker, so that the next owners need not wait a minute for them to expire. */
export class AbandonedLocks {
  /** When the last check began that left no dead member's lock to release. */
  clearedAt = -Infinity;
  readonly #options: AbandonedLocksOptions;
  /** When each peer was last listed. One that has no seat locks under its id. */
  readonly #listedAt = new Map<string, number>();
  /** Since when each name has belonged to no live member, in every check of this term. */
  #goneSince = new Map<string, number>();
  #last: { readonly term: Term; readonly at: number } | undefined;
  #dueAt = 0;
  #running = false;
  /** Counts the dead peers found here. Their locks are released on every queue, since others may be waiting. */
  readonly #deadPeers = { found: 0, released: 0 };

  constructor(options: AbandonedLocksOptions) {
    this.#options = options;
  }

  noteMembers(clientIds: readonly string[]): void {
    for (const id of clientIds) this.#listedAt.set(id, now());
    for (const [id, at] of this.#listedAt) if (now() - at > LOCK_LIFE_MS) this.#listedAt.delete(id);
  }

  checkSoon(): void {
    this.#dueAt = 0;
  }

  peerDied(): void {
    this.#deadPeers.found++;
    this.checkSoon();
  }

  /** @param refused gives the queues whose locks this member is waiting for */
  tick(at: number, term: Term, refused: () => MessageQueue[]): void {
    if (this.#running || at < this.#dueAt) return;
    if (this.#deadPeers.found === this.#deadPeers.released && refused().length === 0) return;
    this.#running = true;
    this.#dueAt = at + LATER_MS;
    void this.#check(term, refused)
      // The lock requests report what is wrong with the broker.
      .catch(() => (this.#last = undefined))
      .finally(() => (this.#running = false));
  }

  async #check(term: Term, refused: () => MessageQueue[]): Promise<void> {
    const { releaseAfterMs, release, allQueues } = this.#options;
    const [startedAt, deadPeers] = [now(), this.#deadPeers.found];
    const names = await this.#abandonedNames(term);
    const at = now();
    // After a longer gap, a member may have come back and left again unseen.
    const isContinuous = this.#last?.term === term && startedAt - this.#last.at < 2 * LATER_MS;
    this.#goneSince = new Map(
      names.map((name) => [name, (isContinuous ? this.#goneSince.get(name) : undefined) ?? at]),
    );
    this.#last = { term, at };
    const overdue = names.filter((name) => startedAt - (this.#goneSince.get(name) ?? at) >= releaseAfterMs);
    if (overdue.length < names.length) this.#dueAt = Math.min(this.#dueAt, at + SOON_MS);
    const queues = deadPeers > this.#deadPeers.released ? allQueues() : refused();
    if (queues.length > 0) await Promise.all(overdue.map((name) => release(name, queues)));
    if (overdue.length < names.length) return;
    this.#deadPeers.released = deadPeers;
    this.clearedAt = startedAt;
  }

  async #abandonedNames(term: Term): Promise<string[]> {
    const { clientId, locks, liveMembers } = this.#options;
    // Seats first and members second, so that a member which joins in between is not taken for dead.
    const seats = new Set((await locks.held(ALL_SEATS)).filter((seat) => seat !== term.seat));
    const live = new Set(await liveMembers(term));
    const peers = [...live].filter((id) => id !== clientId && keepsPresenceLock(id));
    await Promise.all(
      peers.map(async (id) => {
        // A seat that is held is granted again only in its holder's name.
        const candidates = seatsOf(id).filter((seat) => seats.has(seat));
        const others = candidates.length > 0 ? await locks.lock(id, candidates) : [];
        for (const seat of candidates) if (!others.includes(seat)) seats.delete(seat);
      }),
    );
    return [
      ...[...seats].map(nameOfSeat),
      ...[...this.#listedAt.keys()].filter((id) => id !== clientId && !live.has(id)),
    ];
  }
}
