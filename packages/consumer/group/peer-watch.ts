import { presenceOf } from '../../protocol/member-lock-ids';
import { now } from '../../support/time';
import { type MemberLocks, PROBE } from './member-locks';
import type { Term } from './presence';
import { ANSWER_MS, DEAD_AFTER_MS } from './timings';

/** How often to check whether an absent peer is back. */
const CHECK_INTERVAL_MS = 250;
/** A member takes its presence lock just after the heartbeat that gets it listed. */
const JOINING_MS = 1000;
/** A peer that has answered a challenge is left alone for this long. */
const CHALLENGE_GAP_MS = 3000;

export interface PeerWatchOptions {
  readonly locks: MemberLocks;
  /** Whether there is a sign that this peer, or one after it, may not be running. */
  readonly isSuspect: (clientId: string) => boolean;
  /** `absent` has changed. */
  readonly onChange: () => void;
  readonly onDead: (clientId: string) => void;
}

/**
 * Finds the peers that a broker lists although they have left, are frozen or cannot reach it.
 *
 * The members form a ring in the order of their ids. Each checks the next one, and also the one after if that is
 * absent, and so on. So every absent member has exactly one member that takes over its queues, and no other queue moves.
 *
 * A member that has left has released its presence lock. A frozen one still holds it, so when queues are stuck the lock
 * is released in its name, as a challenge: a member that runs takes it again with its next renewal.
 */
export class PeerWatch {
  readonly #options: PeerWatchOptions;
  /** In ring order, each with the time from which it must have its presence lock. Undefined before the first list. */
  #ring: ReadonlyMap<string, number> | undefined;
  /** Since when each has been absent without a break in this term. */
  #absent = new Map<string, number>();
  readonly #dead = new Set<string>();
  /** The first peer that is not absent, and when to check it again. */
  #next: { readonly id: string; dueAt: number } | undefined;
  #term: Term | undefined;
  #dueAt = 0;
  #challengeAt = 0;
  #running = false;

  constructor(options: PeerWatchOptions) {
    this.#options = options;
  }

  /** The peers whose queues on this broker are ours for now. */
  get absent(): string[] {
    return [...this.#absent.keys()];
  }

  /** Whether a peer has been absent for so long that its locks may be released. */
  isDead(clientId: string): boolean {
    return this.#dead.has(clientId);
  }

  /** @param ring the listed peers that keep a presence lock, beginning with the one after this member */
  setRing(ring: readonly string[]): void {
    const before = this.#ring;
    if (ring.join() !== [...(before?.keys() ?? [])].join()) this.checkSoon();
    this.#ring = new Map(ring.map((id) => [id, before ? (before.get(id) ?? now() + JOINING_MS) : 0]));
  }

  /** A member has joined or left, and the broker may go on listing one that has left. */
  checkSoon(): void {
    this.#dueAt = 0;
    if (this.#next?.dueAt === Infinity) this.#next = { id: this.#next.id, dueAt: 0 };
  }

  tick(at: number, term: Term): void {
    if (this.#running) return;
    if (term !== this.#term) {
      this.#term = term;
      this.#dead.clear();
      for (const id of this.#absent.keys()) this.#absent.set(id, at);
      this.checkSoon();
    }
    if (at < this.#dueAt) return;
    this.#running = true;
    this.#dueAt = at + CHECK_INTERVAL_MS;
    void this.#check()
      // A failed request says nothing about a peer.
      .catch(() => undefined)
      .finally(() => (this.#running = false));
  }

  async #check(): Promise<void> {
    const { locks, isSuspect, onChange, onDead } = this.#options;
    const ring = this.#ring ?? new Map<string, number>();
    const [before, last, startedAt] = [this.#absent, this.#next, now()];
    const absent = new Map<string, number>();
    let next: typeof last;
    for (const [id, presentFrom] of ring) {
      if (last?.id === id && startedAt < last.dueAt) next = last;
      else if (startedAt < presentFrom) next = { id, dueAt: presentFrom };
      else if ((await locks.held([presenceOf(id)])).length > 0) next = { id, dueAt: Infinity };
      else absent.set(id, before.get(id) ?? now());
      if (next) break;
    }
    // If the members changed meanwhile, the answer may be older than the change.
    this.#next = next?.dueAt === Infinity && this.#dueAt === 0 ? { id: next.id, dueAt: 0 } : next;
    this.#absent = absent;
    for (const id of this.#dead) if (!absent.has(id)) this.#dead.delete(id);
    for (const [id, since] of absent) {
      if (this.#dead.has(id) || startedAt - since < DEAD_AFTER_MS) continue;
      this.#dead.add(id);
      onDead(id);
    }
    const isChanged = [...absent.keys()].join() !== [...before.keys()].join();
    if (isChanged) onChange();

    // A broker keeps an expired lock in its memory until somebody releases it.
    for (const id of before.keys()) if (!ring.has(id)) await locks.unlock(PROBE, [presenceOf(id)]);
    if (last && !ring.has(last.id)) await locks.unlock(last.id, [presenceOf(last.id)]);

    const present = this.#next;
    if (present?.dueAt !== Infinity || (now() < this.#challengeAt && !isChanged) || !isSuspect(present.id)) return;
    await locks.unlock(present.id, [presenceOf(present.id)]);
    this.#next = { id: present.id, dueAt: now() + ANSWER_MS };
    this.#challengeAt = now() + ANSWER_MS + CHALLENGE_GAP_MS;
  }
}
