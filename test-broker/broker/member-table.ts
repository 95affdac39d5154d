import type { ConsumerData, SubscriptionData } from '../../packages/protocol/bodies';
import { now } from '../../packages/support/time';
import type { Peer } from '../wire/peer';

const HEARTBEAT_TTL_MS = 120_000;

interface Member {
  readonly clientId: string;
  readonly version: number;
  heardAt: number;
}

/** A consumer group as one broker sees it. A member is a connection. */
export interface Group {
  readonly members: Map<Peer, Member>;
  /** One table for the whole group, by topic. */
  readonly subscriptions: Map<string, SubscriptionData>;
  /** From the latest heartbeat. */
  data: ConsumerData;
}

/** Who is in which consumer group on one broker. */
export class MemberTable {
  /** Groups stay after their last member leaves, so that a test can still ask what they subscribed to. */
  readonly #groups = new Map<string, Group>();
  readonly #onChange: (group: Group) => void;

  constructor(onChange: (group: Group) => void) {
    this.#onChange = onChange;
  }

  /** The group, if it has members. */
  online(name: string): Group | undefined {
    const group = this.#groups.get(name);
    return group?.members.size ? group : undefined;
  }

  lastSeen(name: string): Group | undefined {
    return this.#groups.get(name);
  }

  register(peer: Peer, clientId: string, version: number, data: ConsumerData): void {
    const group: Group = this.online(data.groupName) ?? { members: new Map(), subscriptions: new Map(), data };
    const { members, subscriptions } = group;
    const topics = new Set(data.subscriptionDataSet.map(({ topic }) => topic));
    let changed = !members.has(peer);
    for (const subscription of data.subscriptionDataSet) {
      const known = subscriptions.get(subscription.topic);
      changed ||= !known;
      if (!known || subscription.subVersion > known.subVersion) subscriptions.set(subscription.topic, subscription);
    }
    for (const topic of subscriptions.keys()) if (!topics.has(topic)) changed = subscriptions.delete(topic);
    group.data = data;
    members.set(peer, { clientId, version, heardAt: now() });
    this.#groups.set(data.groupName, group);
    if (changed) this.#onChange(group);
  }

  /** Takes a connection out of one group, or out of all. */
  remove(peer: Peer, name?: string): void {
    for (const [groupName, group] of this.#groups) {
      if ((name ?? groupName) === groupName && group.members.delete(peer)) this.#onChange(group);
    }
  }

  /** Takes out the members that have stopped heartbeating, and closes their connections. */
  expire(): void {
    for (const { members } of this.#groups.values()) {
      for (const [peer, { heardAt }] of members) {
        if (now() - heardAt <= HEARTBEAT_TTL_MS) continue;
        peer.socket.destroy();
        this.remove(peer);
      }
    }
  }

  /** Skipped time ages only members whose connection has closed: the others would have sent heartbeats. */
  skip(ms: number): void {
    for (const { members } of this.#groups.values()) {
      for (const [peer, member] of members) if (peer.socket.destroyed) member.heardAt -= ms;
    }
  }

  clear(): void {
    for (const { members } of this.#groups.values()) members.clear();
  }
}
