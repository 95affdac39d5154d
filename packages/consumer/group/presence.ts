import { BrokerError } from '../../client/errors';
import type { Heartbeats, Session } from '../../client/heartbeats';
import { presenceOf, seatsOf } from '../../protocol/member-lock-ids';
import { Backoff, now } from '../../support/time';
import type { MemberLocks } from './member-locks';
import { FROZEN_MS, PRESENCE_RENEW_MS } from './timings';

/**
 * An unbroken time in which this member has been present on a broker's master. A reconnect, another master, a freeze
 * of this process or a failed renewal ends it, since after any of these its locks may be gone.
 */
export interface Term {
  readonly session: Session;
  /** By `now()`. */
  readonly since: number;
  /** Undefined if this member uses no seat, or none could be had. */
  readonly seat: number | undefined;
  /** Whether a failure or an earlier term came before. False when a member joins a healthy broker. */
  readonly followsBreak: boolean;
}

export interface PresenceOptions {
  readonly brokerName: string;
  readonly clientId: string;
  readonly heartbeats: Heartbeats;
  readonly locks: MemberLocks;
  readonly wantsSeat: boolean;
  /** A term has begun. */
  readonly onTerm: () => void;
}

/** Holds this member's presence lock and seat on one broker. */
export class Presence {
  readonly #options: PresenceOptions;
  readonly #backoff = new Backoff(100, 1000);
  readonly #renewals = new Set<Promise<void>>();
  /** Every address at which the presence lock has been taken. A master that is demoted keeps its locks. */
  readonly #masters = new Set<string>();
  #term: Term | undefined;
  #lastTerm: Term | undefined;
  #beginning: Promise<Term> | undefined;
  #tickedAt = now();
  #dueAt = 0;
  #hadBreak = false;
  #ended = false;

  constructor(options: PresenceOptions) {
    this.#options = options;
  }

  /** The present term. It is worked out at each call, so it is right even before a tick has seen what ended the last. */
  term(at: number): Term | undefined {
    const { heartbeats, brokerName } = this.#options;
    if (this.#term && (at - this.#tickedAt > FROZEN_MS || this.#term.session !== heartbeats.session(brokerName))) {
      this.#endTerm();
    }
    return this.#term;
  }

  /** The present term, or a new one. It rejects if the master cannot be reached. */
  async requireTerm(): Promise<Term> {
    return this.term(now()) ?? (this.#beginning ??= this.#begin().finally(() => (this.#beginning = undefined)));
  }

  tick(at: number): void {
    const term = this.term(at);
    this.#tickedAt = at;
    this.#hadBreak ||= this.#options.heartbeats.failure(this.#options.brokerName) !== undefined;
    if (at < this.#dueAt || this.#ended) return;
    if (term) {
      this.#dueAt = at + PRESENCE_RENEW_MS;
      // It does not wait for the last answer, which a slow link may hold up for longer than peers wait.
      const renewal = this.#renew(term).finally(() => this.#renewals.delete(renewal));
      this.#renewals.add(renewal);
    } else if (this.#options.heartbeats.session(this.#options.brokerName)) {
      // The queues that need a term report the failure.
      this.requireTerm().catch(() => undefined);
    }
  }

  /** Releases the presence lock, which tells peers at once that a listing of this member is stale. The seat expires. */
  async end(): Promise<void> {
    const { locks, clientId, heartbeats, brokerName } = this.#options;
    this.#ended = true;
    if (heartbeats.session(brokerName)) await Promise.allSettled([this.#beginning, ...this.#renewals]);
    const sessions = heartbeats.sessions(brokerName).filter(({ address }) => this.#masters.has(address));
    // Peers challenge a presence lock that is left behind.
    await Promise.allSettled(sessions.map(({ address }) => locks.unlock(clientId, [presenceOf(clientId)], address)));
  }

  async #begin(): Promise<Term> {
    const { heartbeats, brokerName, onTerm } = this.#options;
    const session = heartbeats.session(brokerName);
    if (!session || this.#ended) throw heartbeats.notConnected(brokerName);
    this.#masters.add(session.address);
    let seat: number | undefined;
    try {
      seat = await this.#takeLocks();
    } catch (error) {
      this.#dueAt = now() + this.#backoff.next();
      if (!isDenied(error)) throw error;
    }
    this.#backoff.reset();
    this.#dueAt = now() + PRESENCE_RENEW_MS;
    const term = (this.#lastTerm = this.#term = { session, since: now(), seat, followsBreak: this.#hadBreak });
    this.#hadBreak = true;
    onTerm();
    return term;
  }

  /** Gives the seat. The last one is tried first. A member that had none takes none, since its locks are under its id. */
  async #takeLocks(): Promise<number | undefined> {
    const { locks, clientId, wantsSeat } = this.#options;
    const last = this.#lastTerm;
    const usesSeat = last ? last.seat !== undefined : wantsSeat;
    const [first, ...others] = usesSeat ? new Set([last?.seat ?? [], seatsOf(clientId)].flat()) : [];
    const refused = await locks.take(clientId, this.#idsWith(first));
    if (first === undefined || !refused.includes(first)) return first;
    for (const seat of others) if ((await locks.take(clientId, [seat])).length === 0) return seat;
    return undefined;
  }

  async #renew(term: Term): Promise<void> {
    const { locks, clientId } = this.#options;
    const isKept = await locks
      .lock(clientId, this.#idsWith(term.seat))
      .then((refused) => refused.length === 0, isDenied);
    // Behind a proxy, a failure here may be the only sign that the broker has restarted.
    if (!isKept && this.#term === term) this.#endTerm();
  }

  #idsWith(seat: number | undefined): number[] {
    return [presenceOf(this.#options.clientId), seat ?? []].flat();
  }

  #endTerm(): void {
    this.#term = undefined;
    this.#dueAt = 0;
  }
}

/** Whether the broker will never grant such a request. The member then works without it. */
export function isDenied(error: unknown): boolean {
  return error instanceof BrokerError && !error.retriable;
}
