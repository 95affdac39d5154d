import type { Session } from '../../client/heartbeats';
import { presenceOf } from '../../protocol/member-lock-ids';
import { now, sleep } from '../../support/time';
import type { MemberLocks } from './member-locks';
import type { Term } from './presence';
import { HOLDERS_FIRST_MS, NEW_MASTER_MS } from './timings';

const CHECK_INTERVAL_MS = 100;
/** A peer takes its presence lock first, and its queue locks a round trip later. */
const FOLLOW_UP_MS = 200;

export interface PeerArrivalOptions {
  readonly locks: MemberLocks;
  readonly ring: () => readonly string[];
  readonly sessions: () => readonly Session[];
  readonly isCurrent: (term: Term) => boolean;
  readonly closing: AbortSignal;
  readonly onSettled: () => void;
}

/**
 * A master that has restarted or has just been promoted has no locks and old offsets. This holds back every new lock
 * there until the members that own queues have had time to take their locks again and store their offsets.
 */
export class PeerArrival {
  readonly #options: PeerArrivalOptions;
  #term: Term | undefined;
  #settled = false;

  constructor(options: PeerArrivalOptions) {
    this.#options = options;
  }

  /** The first call in a term begins the wait, so the peers must be known by then. */
  isSettled(term: Term): boolean {
    if (term === this.#term) return this.#settled;
    const isNewMaster = this.#term !== undefined && this.#term.session.address !== term.session.address;
    this.#term = term;
    this.#settled = !term.followsBreak && this.#options.ring().length === 0;
    if (!this.#settled) void this.#settle(term, isNewMaster);
    return this.#settled;
  }

  async #settle(term: Term, isNewMaster: boolean): Promise<void> {
    const { closing, isCurrent } = this.#options;
    const isNeeded = (): boolean => isCurrent(term) && !closing.aborted;
    // Java members show no presence, so after a break there is always a wait.
    let until = term.followsBreak ? term.since + HOLDERS_FIRST_MS : 0;
    try {
      let missing = await this.#missing(this.#options.ring());
      // A peer that has left but is still listed never arrives, so this wait is kept short.
      if (missing.length > 0) until = Math.max(until, now() + HOLDERS_FIRST_MS / 2);
      if (!isNewMaster) missing = await this.#presentOnSlaves(missing, term);
      while (missing.length > 0 && now() < term.since + NEW_MASTER_MS && isNeeded()) {
        await sleep(CHECK_INTERVAL_MS, closing);
        missing = await this.#missing(missing.filter((id) => this.#options.ring().includes(id)));
        until = Math.max(until, now() + FOLLOW_UP_MS);
      }
    } catch {
      // The lock requests report what is wrong with the broker.
    }
    if (now() < until) await sleep(until - now(), closing);
    if (term !== this.#term || !isNeeded()) return;
    this.#settled = true;
    this.#options.onSettled();
  }

  async #missing(clientIds: readonly string[]): Promise<string[]> {
    const held = clientIds.length > 0 ? await this.#options.locks.held(clientIds.map(presenceOf)) : [];
    return clientIds.filter((id) => !held.includes(presenceOf(id)));
  }

  /** A member that is present on a slave still takes that one for the master. */
  async #presentOnSlaves(clientIds: readonly string[], term: Term): Promise<string[]> {
    const { locks, sessions } = this.#options;
    const slaves = clientIds.length > 0 ? sessions().filter((session) => session !== term.session) : [];
    const held = await Promise.all(slaves.map(({ address }) => locks.held(clientIds.map(presenceOf), address)));
    return clientIds.filter((id) => held.flat().includes(presenceOf(id)));
  }
}
