import type { TopicRoute } from '../../client/routes';
import { SerialTask } from '../../client/serial-task';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { retryTopicOf } from '../../protocol/names';
import type { MessageSelector } from '../../protocol/selector';
import { quote, RocketMQError } from '../../remoting/errors';
import { now } from '../../remoting/time';
import type { ConsumerParts } from '../consumer-parts';
import { asOutage } from '../health';
import { RemoteBrokerOffsetStore } from '../offsets/remote-broker-offset-store';
import { allocate } from './allocate';
import { ConflictWatch } from './conflict-watch';
import { Membership } from './membership';
import { OwnedQueue } from './owned-queue';
import { QueueLocks } from './queue-locks';
import { RouteWatch } from './route-watch';
import { SelectorCheck } from './selector-check';

/** Routes and members are looked at this often, since notices may be lost and new queues are not announced. */
const INTERVAL_MS = 4000;
const AWAITED_ROUTE_INTERVAL_MS = 500;
const RETRY_MS = 250;

/** Decides which queues this member owns, and starts and ends each ownership. */
export class RebalanceImpl {
  /** By queue key. A queue that is being released stays until that is done. */
  readonly owned = new Map<string, OwnedQueue>();
  readonly #parts: ConsumerParts;
  readonly #routes: RouteWatch;
  readonly #membership: Membership;
  readonly #conflicts: ConflictWatch;
  readonly #selectors: SelectorCheck;
  readonly #locks = new Map<string, QueueLocks>();
  /** The last share of each topic. */
  readonly #shares = new Map<string, readonly MessageQueue[]>();
  readonly #round = new SerialTask(() => this.#rebalance());
  #started = false;
  #roundDueAt = Infinity;
  #refreshedAt = now();
  #peekedAt = now();
  #queuesTickedAt = 0;
  #refreshing = 0;

  constructor(parts: ConsumerParts) {
    this.#parts = parts;
    this.#routes = new RouteWatch(parts);
    this.#membership = new Membership(parts.instance, parts.config.consumerGroup);
    this.#conflicts = new ConflictWatch(parts);
    this.#selectors = new SelectorCheck(parts);
  }

  get started(): boolean {
    return this.#started;
  }

  /** The brokers that serve its topics or hold its queues. */
  brokerNames(): Set<string> {
    return new Set([...this.#routes.brokerNames, ...[...this.owned.values()].map(({ queue }) => queue.brokerName)]);
  }

  /** Fetches routes, checks selectors, heartbeats and rebalances for the first time. It may be called again if it rejects. */
  async start(): Promise<void> {
    const { instance, subscriptions } = this.#parts;
    await this.#routes.refresh(subscriptions.topics);
    for (const topic of subscriptions.userTopics) await this.#selectors.check(topic, this.#routes.get(topic));
    await instance.heartbeats.send();
    const brokers = [...this.brokerNames()];
    const failures = brokers.flatMap((name) => instance.heartbeats.failure(name) ?? []);
    const noneJoined = brokers.every((name) => instance.heartbeats.joinedAddress(name) === undefined);
    const fatal = failures.find((error) => !error.retriable) ?? (noneJoined ? failures[0] : undefined);
    if (fatal) throw fatal;
    // The first heartbeat has just created the retry topic.
    await this.#routes.refresh(this.#routes.awaited);
    await this.#round.run();
    this.#started = true;
    await this.attempted();
  }

  /** Resolves once each owned queue is being consumed, or is known to have to wait. */
  async attempted(): Promise<void> {
    await Promise.all([...this.owned.values()].map((owned) => owned.attempted));
  }

  membersChanged(): void {
    if (this.#started) void this.#update();
    else this.#roundDueAt = 0;
  }

  /** Tells the brokers, and takes or leaves queues. It never rejects. */
  async subscriptionsChanged(): Promise<void> {
    if (this.#parts.closing.aborted) return;
    // At once: the old selector would go on passing over messages that the new one wants.
    for (const owned of this.owned.values()) {
      if (owned.selector !== this.#parts.subscriptions.selectorOf(owned.queue.topic)) void owned.release();
    }
    this.#conflicts.startOver();
    await this.#parts.instance.heartbeats.send();
    if (this.#started) await this.#update();
    else this.#refreshedAt = -Infinity;
  }

  async #update(): Promise<void> {
    // The members are asked for without waiting for the name servers, which may be down.
    const refreshed = this.#refresh(this.#parts.subscriptions.topics);
    await this.#rebalanceQuietly();
    await refreshed;
  }

  brokerLost(brokerName: string, error: RocketMQError): void {
    this.#locksOn(brokerName).brokerLost(error);
    this.#membership.brokerLost(brokerName);
    this.#routes.brokerLost(brokerName);
    for (const owned of this.owned.values()) if (owned.queue.brokerName === brokerName) owned.brokerLost();
  }

  brokerJoined(brokerName: string): void {
    this.#membership.brokerJoined(brokerName);
    this.#locks.get(brokerName)?.brokerJoined();
    this.#roundDueAt = 0;
  }

  tick(at: number): void {
    // Commits are spaced further apart the more there are, and stay within a second.
    const onBroker = this.#parts.store instanceof RemoteBrokerOffsetStore;
    const commitIntervalMs = onBroker ? Math.min(600, 50 + 2 * this.owned.size) : 400;
    if (at - this.#queuesTickedAt >= commitIntervalMs / 3) {
      this.#queuesTickedAt = at;
      for (const owned of this.owned.values()) owned.tick(at, commitIntervalMs);
    }
    for (const locks of this.#locks.values()) locks.tick(at);
    if (!this.#started || this.#parts.closing.aborted) return;

    if (at - this.#refreshedAt >= INTERVAL_MS && this.#refreshing === 0) void this.#update();
    else if (at >= this.#roundDueAt) void this.#rebalanceQuietly();
    if (at - this.#peekedAt >= AWAITED_ROUTE_INTERVAL_MS && this.#refreshing === 0) {
      this.#peekedAt = at;
      const { awaited } = this.#routes;
      if (awaited.length > 0) void this.#refresh(awaited);
    }
    if (this.#isShared()) this.#conflicts.tick(at, this.#membership.alone, () => this.brokerNames());
  }

  /** Drains, commits and unlocks every queue. `closing` has fired, so no round takes another. */
  async releaseAll(): Promise<void> {
    await Promise.all([...this.owned.values()].map((owned) => owned.release()));
  }

  /** Whether queues are shared out among the group's members. */
  #isShared(): boolean {
    return this.#parts.config.messageModel === 'CLUSTERING' && !this.#parts.subscriptions.assigned;
  }

  async #refresh(topics: readonly string[]): Promise<void> {
    if (topics.length >= this.#parts.subscriptions.topics.length) this.#refreshedAt = now();
    this.#refreshing++;
    const changed = await this.#routes.refresh(topics).catch((error: unknown) => {
      if (!this.#parts.closing.aborted) this.#routes.reportFailure(error);
    });
    this.#refreshing--;
    if (changed) await this.#rebalanceQuietly();
  }

  async #rebalanceQuietly(): Promise<void> {
    this.#roundDueAt = Infinity;
    // Each topic's failure has been reported.
    await this.#round.run().catch(() => (this.#roundDueAt = Math.min(this.#roundDueAt, now() + 4 * RETRY_MS)));
  }

  async #rebalance(): Promise<void> {
    const { instance, subscriptions, closing } = this.#parts;
    if (closing.aborted) return;
    await instance.heartbeats.reachNewBrokers();
    this.#membership.beginRound();
    const topics = new Set([...subscriptions.topics, ...this.#shares.keys()]);
    const results = await Promise.allSettled([...topics].map((topic) => this.#rebalanceTopic(topic)));
    if (closing.aborted) return;

    const { joined, left, departed } = this.#membership.endRound();
    if (left) this.#conflicts.startOver();
    if (joined) this.#conflicts.lookSoon();
    if (!this.#parts.traits.orderly) for (const clientId of departed) this.#releaseFencesOf(clientId);
    if (this.#membership.inFlux) this.#roundDueAt = Math.min(this.#roundDueAt, now() + RETRY_MS);
    this.#noteIdleness();
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  async #rebalanceTopic(topic: string): Promise<void> {
    const { health, subscriptions, closing, instance } = this.#parts;
    try {
      const selector = subscriptions.selectorOf(topic);
      // One route serves the whole decision: a newer one may arrive meanwhile, and then has a round of its own.
      const route = this.#routes.get(topic);
      const share = selector ? await this.#shareOf(topic, route) : [];
      health.clear(`rebalance ${topic}`);
      if (share && !closing.aborted && selector === subscriptions.selectorOf(topic))
        this.#apply(topic, share, route?.brokerNames ?? [], selector);
    } catch (error) {
      if (closing.aborted) return;
      const subject = this.#routes.get(topic)?.brokerNames[0] ?? topic;
      if (this.#started) health.raise(`rebalance ${topic}`, subject, asOutage('BROKER_UNREACHABLE', error));
      // The broker may have forgotten this member.
      void instance.heartbeats.send();
      throw error;
    }
  }

  /** Undefined when that cannot be told at present, in which case nothing changes. */
  async #shareOf(topic: string, route: TopicRoute | undefined): Promise<readonly MessageQueue[] | undefined> {
    const { config, instance, subscriptions, startOffsets } = this.#parts;
    if (!this.#routes.has(topic)) return undefined;
    await this.#selectors.check(topic, route);
    await startOffsets.settle(topic, route?.readQueues ?? [], !subscriptions.assigned);
    if (subscriptions.assigned) return subscriptions.assigned.filter((queue) => queue.topic === topic);
    if (!route || !this.#isShared()) return route?.readQueues ?? [];
    const clientIds = await this.#membership.members(route.brokerNames);
    const { consumerGroup, allocateMessageQueueStrategy: strategy } = config;
    const { namespace, clientId } = instance;
    return clientIds && allocate({ strategy, namespace, consumerGroup, clientId, queues: route.readQueues, clientIds });
  }

  #apply(
    topic: string,
    share: readonly MessageQueue[],
    routed: readonly string[],
    selector: MessageSelector | undefined,
  ): void {
    const wanted = new Map(share.map((queue) => [queueKey(queue), queue]));
    for (const owned of this.owned.values()) {
      if (owned.queue.topic !== topic || owned.releasing) continue;
      // A restarting broker leaves the route. Letting go then would lose the last commit, and so repeat messages.
      const stranded =
        !routed.includes(owned.queue.brokerName) && !owned.hopeless && !this.#parts.subscriptions.assigned;
      if (stranded) wanted.set(owned.key, owned.queue);
      else if (!wanted.has(owned.key)) void owned.release();
    }
    for (const [key, queue] of wanted) if (selector && !this.owned.has(key)) this.#take(key, queue, selector);
    this.#announce(topic, [...wanted.values()]);
    if (!selector) this.#shares.delete(topic);
  }

  #take(key: string, queue: MessageQueue, selector: MessageSelector): void {
    const locks = this.#isShared() ? this.#locksOn(queue.brokerName) : undefined;
    const onEnded = (): void => {
      this.owned.delete(key);
      // It may have become ours again while it was being released.
      this.#roundDueAt = 0;
    };
    this.owned.set(
      key,
      new OwnedQueue(this.#parts, { queue, selector, locks, isAlone: () => this.#membership.alone, onEnded }),
    );
  }

  #announce(topic: string, queues: MessageQueue[]): void {
    const { health, config } = this.#parts;
    const before = this.#shares.get(topic) ?? [];
    this.#shares.set(topic, queues);
    const [added, removed] = [without(queues, before), without(before, queues)];
    if (added.length + removed.length === 0 || topic === retryTopicOf(config.consumerGroup)) return;
    health.log('info', { topic, queues: queues.length, added: added.length, removed: removed.length }, 'Rebalanced.');
    health.emit('rebalanced', { topic, queues: [...queues], added, removed });
  }

  #noteIdleness(): void {
    const { health, subscriptions, config } = this.#parts;
    const topics = subscriptions.userTopics.filter((topic) => this.#routes.get(topic));
    if (topics.length === 0 || topics.some((topic) => this.#shares.get(topic)?.length !== 0)) {
      health.clear('share');
      return;
    }
    const message = `This member has no queue of ${quote(topics.join(', '))}: the group has more members than there are readable queues. It stands by.`;
    health.raise(
      'share',
      config.consumerGroup,
      new RocketMQError('NO_QUEUES_ASSIGNED', message, { retriable: true }),
      'info',
    );
  }

  /**
   * Orderly members lock under the group's name, as Java's do. Others lock under its retry topic's name, which an ACL
   * treats as the group: a lock under the real name would make a 5.x broker dead-letter retries sent by the fallback.
   */
  #locksOn(brokerName: string): QueueLocks {
    const { instance, config, traits } = this.#parts;
    const consumerGroup = traits.orderly ? config.consumerGroup : retryTopicOf(config.consumerGroup);
    const locks =
      this.#locks.get(brokerName) ??
      new QueueLocks(instance.groups, brokerName, { consumerGroup, clientId: instance.clientId });
    this.#locks.set(brokerName, locks);
    return locks;
  }

  /** Spares a dead member's successors the minute until its locks expire. */
  #releaseFencesOf(clientId: string): void {
    const queues = this.#parts.subscriptions.topics.flatMap((topic) => this.#routes.get(topic)?.readQueues ?? []);
    for (const brokerName of new Set(queues.map((queue) => queue.brokerName))) {
      void this.#locksOn(brokerName).releaseFor(
        clientId,
        queues.filter((queue) => queue.brokerName === brokerName),
      );
    }
  }
}

function without(queues: readonly MessageQueue[], others: readonly MessageQueue[]): MessageQueue[] {
  const keys = new Set(others.map(queueKey));
  return queues.filter((queue) => !keys.has(queueKey(queue)));
}
