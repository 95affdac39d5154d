import { keepsPresenceLock } from '../../client/client-id';
import type { ConnectionsBody, SubscriptionData } from '../../protocol/bodies';
import { isRetryTopic } from '../../protocol/names';
import { splitTags } from '../../protocol/selector';
import { quote, RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import type { Member } from './member';

/** Lets every member's heartbeat arrive before the group's subscriptions are looked at. */
const AFTER_CHANGE_MS = 1000;
const INTERVAL_MS = 4000;
/** Our members send their subscriptions again when they see others. So if nothing changes for this long, all agree. */
const QUIET_MS = 1.5 * INTERVAL_MS;
/** Members overwrite each other's subscriptions, so a conflict shows only at times. This covers two heartbeats. */
const REMEMBER_MS = 70_000;
const SOURCE = 'subscriptions';

/** Reports members of the group that subscribe differently, which loses messages in any client. */
export class ConflictWatch {
  readonly #member: Member;
  #dueAt = now() + AFTER_CHANGE_MS;
  #seenAt = -Infinity;
  /** The version of the broker's subscriptions, and since when it has been seen. */
  #shown = { version: 0, since: 0 };

  constructor(member: Member) {
    this.#member = member;
  }

  /** A newcomer's subscriptions are the newest, so the broker shows them. */
  lookSoon(): void {
    this.#dueAt = now() + AFTER_CHANGE_MS;
  }

  /** A conflict may be over. The broker may still hold the subscriptions of a member that has left, so ours are made the newest. */
  startOver(): void {
    this.#seenAt = -Infinity;
    this.#resendOurs();
    this.lookSoon();
  }

  tick(at: number, alone: boolean, brokerNames: () => Iterable<string>): void {
    if (at < this.#dueAt) return;
    this.#dueAt = at + INTERVAL_MS;
    const [brokerName] = brokerNames();
    if (alone || brokerName === undefined) {
      this.#member.health.clear(SOURCE);
      return;
    }
    this.#member.instance.groups.connections(brokerName, this.#member.config.consumerGroup).then(
      (group) => group && this.#compare(group),
      // The proxy does not serve this request, and an ACL may deny it.
      () => undefined,
    );
  }

  #compare(group: ConnectionsBody): void {
    const { health, config, subscriptions, closing } = this.#member;
    const [ours, theirs] = [describe(subscriptions.toData()), describe(Object.values(group.subscriptionTable))];
    // A broker that is creating the group again lists its first member a moment before that member's subscriptions.
    if (closing.aborted || Object.keys(group.subscriptionTable).length === 0) return;
    const version = Math.max(...Object.values(group.subscriptionTable).map((data) => data.subVersion));
    if (version !== this.#shown.version) this.#shown = { version, since: now() };
    if (ours === theirs && group.messageModel === config.messageModel) {
      // Java members do not send theirs again. While the broker shows our own version, the conflict may still exist.
      const isOurVersion = Object.values(group.subscriptionTable).every(
        (data) => data.subVersion === subscriptions.version,
      );
      const allResend = group.connectionSet.every(({ clientId }) => keepsPresenceLock(clientId));
      if (now() - this.#seenAt > REMEMBER_MS || (allResend && now() - this.#shown.since > QUIET_MS))
        health.clear(SOURCE);
      else if (isOurVersion) this.#seenAt = now();
      return;
    }
    this.#seenAt = now();
    const message =
      `Members of ${quote(config.consumerGroup)} subscribe differently, so messages are skipped or left unconsumed. ` +
      `This one has ${config.messageModel} ${quote(ours)}, another ${group.messageModel} ${quote(theirs)}. ` +
      'Give them the same subscriptions, or separate groups.';
    health.raise(SOURCE, config.consumerGroup, new RocketMQError('SUBSCRIPTION_CONFLICT', message));
    // The broker shows only the newest, so this lets the other side see the conflict too.
    this.#resendOurs();
  }

  #resendOurs(): void {
    this.#member.subscriptions.renew();
    void this.#member.heartbeats.send();
  }
}

/** The same text for subscriptions that select the same messages. */
function describe(subscriptions: readonly SubscriptionData[]): string {
  return subscriptions
    .filter(({ topic }) => !isRetryTopic(topic))
    .map(({ topic, subString: expression, expressionType }) => {
      // Another client may have sent none.
      const subString = expression || '*';
      const selector = expressionType === 'SQL92' ? subString.trim() : splitTags(subString).sort().join(' || ') || '*';
      return `${topic}: ${selector}`;
    })
    .sort()
    .join('; ');
}
