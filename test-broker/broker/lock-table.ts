import { nameOfSeat, standsForMember } from '../../packages/protocol/member-lock-ids';
import { type MessageQueue, queueKey } from '../../packages/protocol/message-queue';
import { now } from '../../packages/support/time';
import type { Peer } from '../wire/peer';

interface Lock {
  readonly queue: MessageQueue;
  readonly clientId: string;
  /** The connection that last renewed it. */
  readonly peer: Peer;
  expiresAt: number;
}

/** One broker's queue locks. A lock belongs to a client id, and stays when its connection closes. */
export class LockTable {
  readonly #ttlMs: number;
  readonly #groups = new Map<string, Map<string, Lock>>();

  constructor(ttlMs: number) {
    this.#ttlMs = ttlMs;
  }

  /** Takes or renews a lock. False if another client holds it. */
  lock(group: string, clientId: string, queue: MessageQueue, peer: Peer): boolean {
    const locks = this.#groups.get(group) ?? new Map<string, Lock>();
    const held = locks.get(queueKey(queue));
    if (held && held.clientId !== clientId && held.expiresAt > now()) return false;
    this.#groups.set(group, locks.set(queueKey(queue), { queue, clientId, peer, expiresAt: now() + this.#ttlMs }));
    return true;
  }

  unlock(group: string, clientId: string, queue: MessageQueue): void {
    const locks = this.#groups.get(group);
    if (locks?.get(queueKey(queue))?.clientId === clientId) locks.delete(queueKey(queue));
  }

  live(group: string): Lock[] {
    return [...(this.#groups.get(group)?.values() ?? [])].filter(({ expiresAt }) => expiresAt > now());
  }

  /** The locks on real queues, each with the id of the client that holds it, also where it locks under its seat's name. */
  holders(group: string): (MessageQueue & { clientId: string })[] {
    const locks = this.live(group);
    const seated = new Map(locks.map(({ queue, clientId }) => [nameOfSeat(queue.queueId), clientId]));
    return locks
      .filter(({ queue }) => !standsForMember(queue.queueId))
      .map(({ queue, clientId }) => ({ ...queue, clientId: seated.get(clientId) ?? clientId }));
  }

  /** Skipped time ages only abandoned locks: a client that is still connected would have renewed its own. */
  skip(ms: number): void {
    for (const locks of this.#groups.values()) {
      for (const lock of locks.values()) if (lock.peer.socket.destroyed) lock.expiresAt -= ms;
    }
  }

  clear(): void {
    this.#groups.clear();
  }
}
