import { clearInterval, setInterval } from '../remoting/timers';
import type { GroupMember } from '../client/group-member';
import type { ConsumeDirectlyBody, ConsumerData, ProcessQueueInfo, RunningInfoBody } from '../protocol/bodies';
import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { type RocketMQError, toRocketMQError } from '../remoting/errors';
import { now, wallClock } from '../remoting/time';
import type { ConsumerParts } from './consumer-parts';
import type { OwnedQueue } from './rebalance/owned-queue';
import { RebalanceImpl } from './rebalance/rebalance-impl';
import { TopicStats } from './topic-stats';

const TICK_MS = 100;

/** A wired consumer as its `MQClientInstance` and its brokers see it, with the one timer that drives its background work. */
export class RunningConsumer implements GroupMember {
  readonly consumerGroup: string;
  readonly parts: ConsumerParts;
  readonly rebalance: RebalanceImpl;
  readonly consumeDirectly: GroupMember['consumeDirectly'];
  readonly #startedAt = wallClock();
  readonly #stats = new TopicStats();
  /** It also keeps the process alive through an outage, when there may be no socket. */
  readonly #timer = setInterval(() => this.#tick(), TICK_MS);

  constructor(
    parts: ConsumerParts,
    consumeDirectly: (record: Buffer, brokerName: string) => Promise<ConsumeDirectlyBody>,
  ) {
    this.consumerGroup = parts.config.consumerGroup;
    this.parts = parts;
    this.rebalance = new RebalanceImpl(parts);
    this.consumeDirectly = consumeDirectly;
  }

  close(): void {
    clearInterval(this.#timer);
  }

  heartbeatData(): ConsumerData | undefined {
    const { config, traits, subscriptions } = this.parts;
    if (subscriptions.assigned) return undefined;
    return {
      groupName: this.consumerGroup,
      consumeType: traits.consumeType,
      messageModel: config.messageModel,
      consumeFromWhere: config.consumeFromWhere,
      unitMode: false,
      subscriptionDataSet: subscriptions.toData(),
    };
  }

  brokerNames(): Iterable<string> {
    return this.rebalance.brokerNames();
  }

  membersChanged(): void {
    this.rebalance.membersChanged();
  }

  brokerLost(brokerName: string, error: RocketMQError): void {
    this.rebalance.brokerLost(brokerName, error);
    this.brokerFault(brokerName, error);
  }

  brokerJoined(brokerName: string): void {
    this.parts.health.clear(`broker ${brokerName}`);
    this.rebalance.brokerJoined(brokerName);
  }

  brokerFault(brokerName: string, error: RocketMQError): void {
    // While starting, the caller of start() is told instead.
    if (this.rebalance.started) this.parts.health.raiseForBroker(`broker ${brokerName}`, brokerName, error);
  }

  requestFailed(error: RocketMQError): void {
    this.parts.health.fault('broker request', error);
  }

  resetOffset(queue: MessageQueue, offset: number): void {
    this.rebalance.owned.get(queueKey(queue))?.reset(offset);
  }

  offsetsOf(topic: string): Map<MessageQueue, number> {
    const offsets = new Map<MessageQueue, number>();
    for (const { queue, processQueue } of this.rebalance.owned.values()) {
      if (queue.topic === topic && processQueue) offsets.set(queue, processQueue.committable);
    }
    return offsets;
  }

  runningInfo(): RunningInfoBody {
    const { config, traits, subscriptions, health } = this.parts;
    const owned = [...this.rebalance.owned.values()];
    this.#collectStats(now());
    // The rates are about listeners, so a lite pull consumer has none, as in Java.
    const topics = traits.consumeType === 'CONSUME_PASSIVELY' ? subscriptions.topics : [];
    return {
      properties: {
        PROP_CONSUME_TYPE: traits.consumeType,
        PROP_CONSUMEORDERLY: String(traits.orderly),
        PROP_CONSUMER_START_TIMESTAMP: String(this.#startedAt),
        PROP_NAMESERVER_ADDR: config.namesrvAddr.join(';'),
        PROP_CLIENT_VERSION: 'rocketmq-remoting',
        consumerGroup: this.consumerGroup,
        messageModel: config.messageModel,
        consumeFromWhere: config.consumeFromWhere,
        allocateMessageQueueStrategy: config.allocateMessageQueueStrategy.name,
        problems: health.problems.map(({ code }) => code).join(),
        ...Object.fromEntries(Object.entries(health.counters).map(([name, count]) => [name, String(count)])),
      },
      subscriptionSet: subscriptions.toData(),
      mqTable: new Map(owned.map((queue) => [queue.queue, toQueueInfo(queue)])),
      statusTable: Object.fromEntries(topics.map((topic) => [topic, this.#stats.statusOf(topic)])),
    };
  }

  #collectStats(at: number): void {
    const queues = [...this.rebalance.owned.values()].flatMap(({ processQueue }) => processQueue ?? []);
    this.#stats.collect(
      queues.map(({ queue, tally }) => [queue.topic, tally]),
      at,
    );
  }

  #tick(): void {
    const { reader, health } = this.parts;
    try {
      const at = now();
      reader.tick(at);
      this.rebalance.tick(at);
      if (this.#stats.isDue(at)) this.#collectStats(at);
      health.clearWhere('broker ', (brokerName) => !this.rebalance.brokerNames().has(brokerName));
    } catch (error) {
      health.fault('tick', toRocketMQError(error));
    }
  }
}

function toQueueInfo(owned: OwnedQueue): ProcessQueueInfo {
  const { committedOffset, consumedOffset, pullOffset, buffered, oldestUnfinished } = owned.status();
  return {
    commitOffset: committedOffset ?? -1,
    cachedMsgCount: buffered,
    cachedMsgMinOffset: consumedOffset ?? 0,
    cachedMsgMaxOffset: Math.max(consumedOffset ?? 0, (pullOffset ?? 0) - 1),
    cachedMsgSizeInMiB: Math.floor((owned.processQueue?.account.bytes ?? 0) / 2 ** 20),
    locked: owned.locked,
    droped: owned.releasing,
    lastPullTimestamp: wallClock() - Math.round(now() - owned.answeredAt),
    lastConsumeTimestamp: wallClock() - (oldestUnfinished?.ageMs ?? 0),
  };
}
