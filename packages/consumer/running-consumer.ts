import type { GroupMember } from '../client/group-member';
import type { ProcessQueueInfo, RunningInfoBody } from '../protocol/bodies';
import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { ConnectionError, isRetriable, type RocketMQError, toRocketMQError } from '../support/errors';
import { Backoff, now, unlessAborted, wallClock } from '../support/time';
import { clearInterval, setInterval } from '../support/timers';
import type { ConsumerParts } from './consumer-parts';
import { asOutage } from './health';
import type { ProcessQueue } from './pull/process-queue';
import type { OwnedQueue } from './pull/owned-queue';
import { RebalanceImpl } from './group/rebalance-impl';
import { TopicStats } from './topic-stats';

const TICK_MS = 100;
const START_ATTEMPTS = 3;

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

  constructor(parts: ConsumerParts, consumeDirectly: GroupMember['consumeDirectly']) {
    this.consumerGroup = parts.config.consumerGroup;
    this.parts = parts;
    this.rebalance = new RebalanceImpl(parts);
    this.consumeDirectly = consumeDirectly;
  }

  /** Joins the group and takes its first queues. */
  async join(waitForCluster: boolean): Promise<void> {
    const { closing, health } = this.parts;
    const backoff = new Backoff(100, 2000);
    for (let attempt = 1; ; attempt++) {
      try {
        await unlessAborted(this.rebalance.start(), closing);
        health.clear('start');
        return;
      } catch (error) {
        closing.throwIfAborted();
        // One dropped connection does not mean that the cluster is down.
        const again = waitForCluster
          ? isRetriable(error)
          : error instanceof ConnectionError && attempt < START_ATTEMPTS;
        if (!again) throw error;
        const outage = this.rebalance.brokerNames().size > 0 ? 'BROKER_UNREACHABLE' : 'NAMESRV_UNREACHABLE';
        if (waitForCluster) health.raise('start', '', asOutage(outage, error));
        await backoff.wait(closing);
        closing.throwIfAborted();
      }
    }
  }

  /** Leaves the group, once its queues have been released. */
  async leave(): Promise<void> {
    const { heartbeats, instance } = this.parts;
    await heartbeats.leave();
    clearInterval(this.#timer);
    instance.unregisterConsumer(this);
  }

  membersChanged(): void {
    this.rebalance.membersChanged();
  }

  disconnected(address: string, error: RocketMQError): void {
    this.parts.heartbeats.disconnected(address, error);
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

  #processQueues(): ProcessQueue[] {
    return [...this.rebalance.owned.values()].flatMap(({ processQueue }) => processQueue ?? []);
  }

  #collectStats(at: number): void {
    this.#stats.collect(
      this.#processQueues().map(({ queue, tally }) => [queue.topic, tally]),
      at,
    );
  }

  /** While starting, the caller of start() is told of a failure instead. */
  #checkBrokers(): void {
    const { health, heartbeats } = this.parts;
    const names = [...(this.rebalance.started ? this.rebalance.brokerNames() : [])];
    const failing = names.filter((name) => heartbeats.failure(name));
    for (const name of failing) health.raiseForBroker(`broker ${name}`, name, heartbeats.failure(name));
    health.clearWhere('broker ', (name) => !failing.includes(name));
  }

  #tick(): void {
    const { reader, health } = this.parts;
    try {
      const at = now();
      // First, so that a process which was frozen knows it before it commits.
      this.rebalance.tick(at);
      reader.tick(at);
      this.#checkBrokers();
      if (this.#stats.isDue(at)) this.#collectStats(at);
      // A queue that lacks a codec keeps its message waiting, until it is left, paused or moved past it.
      health.clearWhere('codec', () => this.#processQueues().every(({ waiting }) => waiting === 0));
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
