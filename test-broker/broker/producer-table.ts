import { now } from '../../packages/support/time';
import type { Peer } from '../wire/peer';

const HEARTBEAT_TTL_MS = 120_000;

/** Which connections are in which producer group on one broker, and where each client id gets its replies. */
export class ProducerTable {
  readonly #groups = new Map<string, Map<Peer, { readonly clientId: string; heardAt: number }>>();
  /** As on a real broker, only a connection that is new to a group sets an entry, and any departure of its id erases it. */
  readonly #byClientId = new Map<string, Peer>();
  #turn = 0;

  register(peer: Peer, clientId: string, group: string): void {
    const members = this.#groups.get(group) ?? new Map<Peer, { clientId: string; heardAt: number }>();
    if (!members.has(peer)) this.#byClientId.set(clientId, peer);
    this.#groups.set(group, members.set(peer, { clientId: members.get(peer)?.clientId ?? clientId, heardAt: now() }));
  }

  unregister(peer: Peer, clientId: string, group: string): void {
    const members = this.#groups.get(group);
    if (!members) return;
    members.delete(peer);
    this.#byClientId.delete(clientId);
    if (members.size === 0) this.#groups.delete(group);
  }

  /** Takes a connection that has closed out of every group. */
  remove(peer: Peer): void {
    for (const [group, members] of this.#groups) {
      const member = members.get(peer);
      if (member) this.unregister(peer, member.clientId, group);
    }
  }

  /** Closes the connections of producers that have stopped heartbeating. */
  expire(): void {
    for (const [group, members] of this.#groups) {
      for (const [peer, { clientId, heardAt }] of members) {
        if (now() - heardAt <= HEARTBEAT_TTL_MS) continue;
        members.delete(peer);
        if (this.#byClientId.get(clientId) === peer) this.#byClientId.delete(clientId);
        peer.socket.destroy();
      }
      if (members.size === 0) this.#groups.delete(group);
    }
  }

  /** The group's connections in turn. */
  next(group: string): Peer | undefined {
    const peers = [...(this.#groups.get(group)?.keys() ?? [])];
    return peers[this.#turn++ % peers.length];
  }

  find(clientId: string): Peer | undefined {
    return this.#byClientId.get(clientId);
  }

  clear(): void {
    this.#groups.clear();
    this.#byClientId.clear();
  }
}
