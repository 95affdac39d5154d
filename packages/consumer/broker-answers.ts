import type { GroupMember } from '../client/group-member';
import { publicAddress } from '../client/namesrv-address';
import type { ConsumeDirectlyBody, PopQueueInfo, ProcessQueueInfo, RunningInfoBody } from '../protocol/bodies';
import { type MessageQueue, queueKey } from '../protocol/message-queue';
import type { RocketMQError } from '../support/errors';
import { now, wallClock } from '../support/time';
import type { Member } from './group/member';
import type { RebalanceImpl } from './group/rebalance-impl';
import type { PopQueueStatus } from './pop/popped-topic';
import type { OldestMessage } from './pull/oldest-message';
import type { OwnedQueue } from './pull/owned-queue';
import { TopicStats } from './topic-stats';

/** Answers what brokers tell and ask a consumer, mostly on behalf of an operator. */
export class BrokerAnswers implements GroupMember {
  readonly consumerGroup: string;
  readonly consumeDirectly: GroupMember['consumeDirectly'];
  readonly #member: Member;
  readonly #rebalance: RebalanceImpl;
  readonly #oldest: OldestMessage;
  readonly #startedAt = wallClock();
  readonly #stats = new TopicStats();

  constructor(
    member: Member,
    rebalance: RebalanceImpl,
    consumeDirectly: GroupMember['consumeDirectly'],
    oldest: OldestMessage,
  ) {
    this.#oldest = oldest;
    this.consumerGroup = member.config.consumerGroup;
    this.consumeDirectly = consumeDirectly;
    this.#member = member;
    this.#rebalance = rebalance;
  }

  tick(at: number): void {
    if (this.#stats.isDue(at)) this.#collectStats(at);
  }

  membersChanged(): void {
    this.#rebalance.membersChanged();
  }

  disconnected(address: string, error: RocketMQError): void {
    this.#member.heartbeats.disconnected(address, error);
  }

  requestFailed(error: RocketMQError): void {
    this.#member.health.fault('broker request', error);
  }

  resetOffset(queue: MessageQueue, offset: number): void {
    this.#rebalance.owned.get(queueKey(queue))?.reset(offset);
  }

  async skip(queue: MessageQueue, record: Buffer, offset: number): Promise<ConsumeDirectlyBody> {
    const answer = await this.#oldest.skip(this.#rebalance.owned.get(queueKey(queue)), record, offset);
    return { ...answer, order: this.#member.traits.orderly, autoCommit: true, spentTimeMills: 0 };
  }

  offsetsOf(topic: string): Map<MessageQueue, number> {
    const offsets = new Map<MessageQueue, number>();
    for (const { queue, processQueue } of this.#rebalance.owned.values()) {
      if (queue.topic === topic && processQueue) offsets.set(queue, processQueue.committable);
    }
    return offsets;
  }

  runningInfo(): RunningInfoBody {
    const { config, traits, subscriptions, health } = this.#member;
    const owned = [...this.#rebalance.owned.values()];
    const { pop } = this.#rebalance;
    this.#collectStats(now());
    // The rates are about listeners, so a lite pull consumer has none, as in Java.
    const topics = traits.consumeType === 'CONSUME_ACTIVELY' ? [] : subscriptions.topics;
    return {
      properties: {
        PROP_CONSUME_TYPE: traits.consumeType,
        PROP_CONSUMEORDERLY: String(traits.orderly),
        PROP_CONSUMER_START_TIMESTAMP: String(this.#startedAt),
        PROP_NAMESERVER_ADDR: config.namesrvAddr.map(publicAddress).join(';'),
        PROP_CLIENT_VERSION: 'rocketmq-remoting',
        consumerGroup: this.consumerGroup,
        messageModel: config.messageModel,
        consumeFromWhere: config.consumeFromWhere,
        allocateMessageQueueStrategy: config.allocateMessageQueueStrategy.name,
        offsetStore: config.offsetStore ? 'own' : 'default',
        postSubscriptionWhenPull: String(config.postSubscriptionWhenPull),
        supportsSkip: 'true',
        problems: health.problems.map(({ code }) => code).join(),
        ...Object.fromEntries(Object.entries(health.counters).map(([name, count]) => [name, String(count)])),
      },
      subscriptionSet: subscriptions.toData(),
      mqTable: new Map(
        owned.map((queue) => [queue.queue, { ...toQueueInfo(queue), activity: this.#oldest.activityOf(queue) }]),
      ),
      ...(pop && { mqPopTable: new Map(pop.status().map(toPopInfo)) }),
      statusTable: Object.fromEntries(topics.map((topic) => [topic, this.#stats.statusOf(topic)])),
    };
  }

  #collectStats(at: number): void {
    const queues = [...this.#rebalance.owned.values()].flatMap(({ processQueue }) => processQueue ?? []);
    const tallies = queues.map(({ queue, tally }) => [queue.topic, tally] as const);
    const popped = this.#rebalance.pop?.held.map(({ topic, tally }) => [topic, tally] as const) ?? [];
    this.#stats.collect([...tallies, ...popped], at);
  }
}

function toPopInfo({ topic, brokerName, queueId, ...status }: PopQueueStatus): [MessageQueue, PopQueueInfo] {
  const { state, held, oldestUnfinished } = status;
  const lastPopTimestamp = wallClock() - (oldestUnfinished?.ageMs ?? 0);
  const info = { waitAckCount: held, droped: state === 'releasing', lastPopTimestamp, paused: state === 'paused' };
  return [{ topic, brokerName, queueId }, info];
}

function toQueueInfo(owned: OwnedQueue): ProcessQueueInfo {
  const { committedOffset, consumedOffset, pullOffset, buffered, oldestUnfinished } = owned.status();
  return {
    commitOffset: committedOffset ?? -1,
    cachedMsgCount: buffered,
    cachedMsgMinOffset: consumedOffset ?? 0,
    cachedMsgMaxOffset: Math.max(consumedOffset ?? 0, (pullOffset ?? 0) - 1),
    cachedMsgSizeInMiB: Math.floor((owned.processQueue?.account.bytes ?? 0) / 2 ** 20),
    locked: owned.lock.held,
    droped: owned.releasing,
    lastPullTimestamp: wallClock() - Math.round(now() - owned.answeredAt),
    lastConsumeTimestamp: wallClock() - (oldestUnfinished?.ageMs ?? 0),
  };
}
