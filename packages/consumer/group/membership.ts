import { keepsPresenceLock } from '../../client/client-id';
import type { Session } from '../../client/heartbeats';
import { compareText } from '../../protocol/message-queue';
import { quote, RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import type { Member } from './member';
import { SETTLE_MS } from './timings';

/** The peers that keep a presence lock, in the order of the sorted `clientIds`, beginning after `clientId`. */
export function ringOf(clientId: string, clientIds: readonly string[]): string[] {
  const peers = [...clientIds.filter((id) => id > clientId), ...clientIds.filter((id) => id < clientId)];
  return [...new Set(peers)].filter(keepsPresenceLock);
}

/** Who is in the group, as the brokers see it. */
export class Membership {
  /** The members that the last round found, sorted. */
  known: readonly string[] = [];
  readonly #member: Member;
  /** By broker: the session whose member list was last trusted. */
  readonly #trusted = new Map<string, Session>();
  /** This round's answers, by broker. */
  readonly #answers = new Map<string, Promise<string[]>>();
  #seenThisRound = new Set<string>();

  constructor(member: Member) {
    this.#member = member;
  }

  get alone(): boolean {
    return this.known.length === 1;
  }

  get ring(): string[] {
    return ringOf(this.#member.instance.clientId, this.known);
  }

  /** Whether one of these brokers has a member list that can be trusted, and that no round has read yet. */
  hasNews(brokerNames: Iterable<string>): boolean {
    return [...brokerNames].some((name) => ![undefined, this.#trusted.get(name)].includes(this.#trustedSession(name)));
  }

  beginRound(brokerNames: Iterable<string>): void {
    for (const name of brokerNames) {
      const session = this.#trustedSession(name);
      if (session) this.#trusted.set(name, session);
    }
    this.#answers.clear();
    this.#seenThisRound = new Set();
  }

  /**
   * The sorted ids of the members that any of these brokers lists, so that one broker's trouble moves no queue. An id
   * appears once per connection, as Java members see it. Undefined when no broker's list can be trusted at present.
   */
  async members(brokerNames: readonly string[]): Promise<string[] | undefined> {
    const results = await Promise.allSettled(brokerNames.flatMap((name) => this.#ask(name) ?? []));
    const lists = results.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
    const [first] = results;
    if (lists.length === 0 && first?.status === 'rejected') throw first.reason;
    if (lists.length === 0) return undefined;
    const counts = new Map<string, number>();
    for (const list of lists) {
      const inList = new Map<string, number>();
      for (const id of list) inList.set(id, (inList.get(id) ?? 0) + 1);
      for (const [id, count] of inList) counts.set(id, Math.max(count, counts.get(id) ?? 0));
    }
    if (!counts.has(this.#member.instance.clientId)) throw this.#notListedError();
    for (const id of counts.keys()) this.#seenThisRound.add(id);
    return [...counts].flatMap(([id, count]) => Array<string>(count).fill(id)).sort(compareText);
  }

  /** Says whether members have joined or left. */
  endRound(): { joined: boolean; left: boolean } {
    const [seen, before] = [this.#seenThisRound, new Set(this.known)];
    if (seen.size === 0) return { joined: false, left: false };
    this.known = [...seen].sort(compareText);
    return { joined: this.known.some((id) => !before.has(id)), left: [...before].some((id) => !seen.has(id)) };
  }

  /** The master's session, or else a slave's. After a reconnect, the other members get time to find the broker too. */
  #trustedSession(brokerName: string): Session | undefined {
    const trusted = this.#trusted.get(brokerName);
    return this.#member.heartbeats
      .sessions(brokerName)
      .find((session) => !trusted || session === trusted || now() - session.since >= SETTLE_MS);
  }

  #ask(brokerName: string): Promise<string[]> | undefined {
    const { instance, config } = this.#member;
    const session = this.#trustedSession(brokerName);
    if (!session) return undefined;
    const answer =
      this.#answers.get(brokerName) ?? instance.groups.members(brokerName, config.consumerGroup, session.address);
    this.#answers.set(brokerName, answer);
    return answer;
  }

  #notListedError(): RocketMQError {
    const message = `The brokers do not list this member in ${quote(this.#member.config.consumerGroup)}. If they do not create groups by themselves, create it.`;
    return new RocketMQError('NOT_A_MEMBER', message, { retriable: true });
  }
}
