import type { MQClientInstance } from '../../client/mq-client-instance';
import { compareText } from '../../protocol/message-queue';
import { quote, RocketMQError } from '../../remoting/errors';
import { now } from '../../remoting/time';
import { ABSENCE_GRACE_MS } from './queue-lease';

/** After a reconnect the broker may have restarted, and lists only the members that have found it again so far. */
const SETTLE_MS = 1500;

/** Who is in the group, as the brokers see it. */
export class Membership {
  readonly #instance: MQClientInstance;
  readonly #consumerGroup: string;
  /** Brokers that were lost, with when their member list can be believed again. */
  readonly #unsettled = new Map<string, number>();
  /** This round's answers, by broker. */
  readonly #answers = new Map<string, Promise<string[]>>();
  #seenThisRound = new Set<string>();
  #known = new Set<string>();
  /** Members that have vanished, with when. */
  readonly #absent = new Map<string, number>();

  constructor(instance: MQClientInstance, consumerGroup: string) {
    this.#instance = instance;
    this.#consumerGroup = consumerGroup;
  }

  /** Whether the last round listed nobody else, and nobody who has vanished is still being waited for. */
  get alone(): boolean {
    return this.#absent.size === 0 && this.#known.size === 1 && this.#known.has(this.#instance.clientId);
  }

  /** Whether a round soon would learn something: a broker is settling, or an absent member's time is running out. */
  get inFlux(): boolean {
    return this.#absent.size > 0 || [...this.#unsettled.values()].some((at) => at < Infinity);
  }

  brokerLost(brokerName: string): void {
    this.#unsettled.set(brokerName, Infinity);
  }

  brokerJoined(brokerName: string): void {
    if (this.#unsettled.has(brokerName)) this.#unsettled.set(brokerName, now() + SETTLE_MS);
  }

  beginRound(): void {
    this.#answers.clear();
    this.#seenThisRound = new Set();
    for (const [name, at] of this.#unsettled) if (at <= now()) this.#unsettled.delete(name);
  }

  /**
   * The sorted ids of the members that any of these brokers lists, so that one broker's trouble moves no queue. An id
   * appears once per connection, as Java members see it. Undefined when no broker can be believed at present.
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
    if (!counts.has(this.#instance.clientId)) throw this.#unlisted();
    for (const id of counts.keys()) this.#seenThisRound.add(id);
    return [...counts].flatMap(([id, count]) => Array<string>(count).fill(id)).sort(compareText);
  }

  /** Says whether members have joined or left, and which have now been gone for long enough to be taken for dead. */
  endRound(): { joined: boolean; left: boolean; departed: string[] } {
    const [seen, before] = [this.#seenThisRound, this.#known];
    if (seen.size === 0) return { joined: false, left: false, departed: [] };
    this.#known = seen;
    for (const id of before) if (!seen.has(id)) this.#absent.set(id, now());
    for (const id of seen) this.#absent.delete(id);
    const departed = [...this.#absent].filter(([, at]) => now() - at >= ABSENCE_GRACE_MS).map(([id]) => id);
    for (const id of departed) this.#absent.delete(id);
    return {
      joined: [...seen].some((id) => !before.has(id)),
      left: [...before].some((id) => !seen.has(id)),
      departed,
    };
  }

  #ask(brokerName: string): Promise<string[]> | undefined {
    const { heartbeats, groups, routes } = this.#instance;
    const address = heartbeats.joinedAddress(brokerName);
    if (address === undefined || (address === routes.knownMaster(brokerName) && this.#unsettled.has(brokerName)))
      return undefined;
    const answer = this.#answers.get(brokerName) ?? groups.members(brokerName, this.#consumerGroup, address);
    this.#answers.set(brokerName, answer);
    return answer;
  }

  #unlisted(): RocketMQError {
    const message = `The brokers do not list this member in ${quote(this.#consumerGroup)}. If they do not create groups by themselves, create it.`;
    return new RocketMQError('NOT_A_MEMBER', message, { retriable: true });
  }
}
