import type { TopicRoute } from '../../client/routes';
import { SerialTask } from '../../support/serial-task';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { retryTopicOf } from '../../protocol/names';
import type { MessageSelector } from '../../protocol/selector';
import { quote, RocketMQError } from '../../support/errors';
import { now, within } from '../../support/time';
import type { Member } from './member';
import { asOutage } from '../health';
import type { ConsumerStore } from '../offsets/offset-store';
import { StartOffsets } from '../offsets/start-offsets';
import { BrokerPeers } from './broker-peers';
import { ConflictWatch } from './conflict-watch';
import { Membership, ringOf } from './membership';
import type { PopService } from '../pop/pop-service';
import type { OwnedQueue, OwnedQueueOptions } from '../pull/owned-queue';
import { RouteWatch } from './route-watch';
import { SelectorCheck } from './selector-check';
import { type Share, shareOf, shareOfAssigned } from './share';
import { REPLICATED_ROUTE_INTERVAL_MS, ROUTE_INTERVAL_MS } from './timings';

const AWAITED_ROUTE_INTERVAL_MS = 500;
const RETRY_MS = 1000;
/** How long a shutdown waits for the name servers, which may be down. */
const LAST_ROUTE_MS = 500;

/** Decides which queues this member owns, and starts and ends each ownership. */
export class RebalanceImpl {
  /** By queue key. A queue that is being released stays until that is done. */
  readonly owned = new Map<string, OwnedQueue>();
  readonly pop: PopService | undefined;
  readonly #member: Member;
  readonly #store: ConsumerStore;
  readonly #own: (options: OwnedQueueOptions) => OwnedQueue;
  readonly #startOffsets: StartOffsets;
  readonly #routes: RouteWatch;
  readonly #membership: Membership;
  readonly #conflicts: ConflictWatch;
  readonly #selectors: SelectorCheck;
  /** By broker. Empty unless queues are shared. */
  readonly #peers = new Map<string, BrokerPeers>();
  /** The last share of each topic. */
  readonly #shares = new Map<string, Share>();
  readonly #round = new SerialTask(() => this.#rebalance());
  /** `joining` begins with the first heartbeat. */
  #phase: 'checking' | 'joining' | 'started' = 'checking';
  #lastRoute: Promise<unknown> | undefined;
  #roundDueAt = Infinity;
  #refreshedAt = now();
  #peekedAt = now();
  #queuesTickedAt = 0;
  #refreshing = 0;

  /** @param own begins an ownership */
  constructor(member: Member, store: ConsumerStore, own: (options: OwnedQueueOptions) => OwnedQueue, pop?: PopService) {
    this.pop = pop;
    this.#member = member;
    this.#store = store;
    this.#own = own;
    this.#startOffsets = new StartOffsets(member, store);
    this.#routes = new RouteWatch(member);
    this.#membership = new Membership(member);
    this.#conflicts = new ConflictWatch(member);
    this.#selectors = new SelectorCheck(member);
    member.heartbeats.onChange = () => this.#followChange();
  }

  get started(): boolean {
    return this.#phase === 'started';
  }

  /** The brokers that serve its topics or hold its queues. */
  brokerNames(): Set<string> {
    return new Set([...this.#routes.brokerNames, ...[...this.owned.values()].map(({ queue }) => queue.brokerName)]);
  }

  /** Fetches routes, checks selectors, heartbeats and rebalances for the first time. It may be called again if it rejects. */
  async start(): Promise<void> {
    const { heartbeats, subscriptions } = this.#member;
    await this.#routes.refresh(subscriptions.topics);
    for (const topic of subscriptions.userTopics) await this.#selectors.check(topic, this.#routes.get(topic));
    this.#phase = 'joining';
    await this.#reachBrokers(true);
    const brokers = [...this.brokerNames()];
    const failures = brokers.flatMap((name) => heartbeats.failure(name) ?? []);
    const noneJoined = brokers.every((name) => heartbeats.sessions(name).length === 0);
    const fatal = failures.find((error) => !error.retriable) ?? (noneJoined ? failures[0] : undefined);
    if (fatal) throw fatal;
    for (const topic of this.pop ? subscriptions.userTopics : []) await this.pop?.check(topic, this.#routes.get(topic));
    // The first heartbeat has just created the retry topic.
    await this.#routes.refresh(this.#routes.awaited(new Set()));
    await this.#round.run();
    this.#phase = 'started';
    await this.attempted();
  }

  /** Resolves once each owned queue is being consumed, or is known to have to wait. */
  async attempted(): Promise<void> {
    await Promise.all([...this.owned.values()].map((owned) => owned.attempted));
  }

  membersChanged(): void {
    for (const peers of this.#peers.values()) peers.membersChanged();
    if (this.started) void this.#update();
    else this.#roundDueAt = 0;
  }

  /** Tells the brokers, and takes or leaves queues. It never rejects. */
  async subscriptionsChanged(): Promise<void> {
    if (this.#member.closing.aborted) return;
    // At once: the old selector would go on passing over messages that the new one wants.
    for (const owned of this.owned.values()) {
      if (owned.selector !== this.#member.subscriptions.selectorOf(owned.queue.topic)) void owned.release();
    }
    this.pop?.subscriptionsChanged();
    this.#conflicts.startOver();
    await this.#member.heartbeats.send();
    if (this.started) await this.#update();
    else this.#refreshedAt = -Infinity;
  }

  async #update(): Promise<void> {
    // The members are asked for without waiting for the name servers, which may be down.
    const refreshed = this.#refresh(this.#member.subscriptions.topics);
    await this.#rebalanceQuietly();
    await refreshed;
  }

  /** Compares what is with what should be. Events only make parts of this happen sooner. */
  tick(at: number): void {
    this.#followBrokers(at);
    // Commits are spaced further apart the more there are, and stay within a second.
    const commitIntervalMs = this.#store.onBroker ? Math.min(600, 50 + 2 * this.owned.size) : 400;
    if (at - this.#queuesTickedAt >= commitIntervalMs / 3) {
      this.#queuesTickedAt = at;
      for (const owned of this.owned.values()) owned.tick(at, commitIntervalMs);
    }
    this.pop?.tick(at);
    if (!this.started) return;

    // Routes are followed during a shutdown too, since the last commit has to reach the present master.
    const intervalMs = this.#hasSlaves() ? REPLICATED_ROUTE_INTERVAL_MS : ROUTE_INTERVAL_MS;
    if (at - this.#refreshedAt >= intervalMs && this.#refreshing === 0) void this.#update();
    else if (at >= this.#roundDueAt) void this.#rebalanceQuietly();
    if (at - this.#peekedAt >= AWAITED_ROUTE_INTERVAL_MS && this.#refreshing === 0) {
      this.#peekedAt = at;
      const awaited = this.#routes.awaited(this.#troubledBrokers());
      if (awaited.length > 0) void this.#refresh(awaited);
    }
    if (!this.#isShared() || this.#member.closing.aborted) return;
    if (this.#membership.hasNews(this.#routes.brokerNames)) this.#roundDueAt = 0;
    this.#conflicts.tick(at, this.#membership.alone, () => this.brokerNames());
  }

  /** Drains, commits and unlocks every queue. `closing` has fired, so no round takes another. */
  async releaseAll(): Promise<void> {
    const { subscriptions } = this.#member;
    // A master that has been demoted still takes commits, and they are then lost.
    if (this.#hasSlaves() && this.started) this.#lastRoute = within(LAST_ROUTE_MS, this.#refresh(subscriptions.topics));
    const popsEnded = this.pop?.stop();
    await Promise.all([this.#lastRoute, popsEnded, ...[...this.owned.values()].map((owned) => owned.release())]);
    await Promise.all([...this.#peers.values()].map((peers) => peers.leave()));
  }

  /** Sends the heartbeats and lock requests that are due. */
  #followBrokers(at: number): void {
    if (this.#phase === 'checking') return;
    const names = this.brokerNames();
    this.#member.heartbeats.tick(at, names);
    if (this.#isShared()) for (const name of names) this.#peersOn(name);
    for (const peers of this.#peers.values()) peers.tick(at, this.#member.closing.aborted);
  }

  /** A connection or a master may have changed, and a queue must not go on under its old lock until the next tick. */
  #followChange(): void {
    this.#followBrokers(now());
    for (const owned of this.owned.values()) owned.follow(now());
  }

  #reachBrokers(retry: boolean): Promise<void> {
    this.#followBrokers(now());
    return this.#member.heartbeats.reachAll(retry);
  }

  #hasSlaves(): boolean {
    return this.#routes.brokerNames.some((name) => this.#member.instance.routes.addressesOf(name).length > 1);
  }

  #troubledBrokers(): Set<string> {
    const failing = [...this.owned.values()]
      .filter((owned) => owned.faults.failing)
      .map(({ queue }) => queue.brokerName);
    return new Set([...failing, ...this.#routes.brokerNames.filter((name) => !this.#member.heartbeats.session(name))]);
  }

  /** Whether queues are shared out among the group's members. */
  #isShared(): boolean {
    return this.#member.config.messageModel === 'CLUSTERING' && !this.#member.subscriptions.assigned;
  }

  async #refresh(topics: readonly string[]): Promise<void> {
    if (topics.length >= this.#member.subscriptions.topics.length) this.#refreshedAt = now();
    this.#refreshing++;
    const changed = await this.#routes.refresh(topics).catch((error: unknown) => {
      if (!this.#member.closing.aborted) this.#routes.reportFailure(error);
    });
    this.#refreshing--;
    this.#followChange();
    if (changed) await this.#rebalanceQuietly();
  }

  async #rebalanceQuietly(): Promise<void> {
    this.#roundDueAt = Infinity;
    // Each topic's failure has been reported.
    await this.#round.run().catch(() => (this.#roundDueAt = Math.min(this.#roundDueAt, now() + RETRY_MS)));
  }

  async #rebalance(): Promise<void> {
    const { subscriptions, closing } = this.#member;
    if (closing.aborted) return;
    await this.#reachBrokers(false);
    this.#membership.beginRound(this.#routes.brokerNames);
    const topics = new Set([...subscriptions.topics, ...this.#shares.keys()]);
    const results = await Promise.allSettled([...topics].map((topic) => this.#rebalanceTopic(topic)));
    if (closing.aborted) return;

    const { joined, left } = this.#membership.endRound();
    if (left) this.#conflicts.startOver();
    if (left) this.pop?.memberLeft();
    if (joined) this.#conflicts.lookSoon();
    const { known, ring } = this.#membership;
    const watched = [...this.#shares.values()].flatMap((share) => share.watched);
    for (const peers of this.#peers.values()) peers.setPeers(known, ring, watched);
    this.#followBrokers(now());
    this.#noteIdleness();
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }

  async #rebalanceTopic(topic: string): Promise<void> {
    const { health, subscriptions, closing, heartbeats } = this.#member;
    try {
      const selector = subscriptions.selectorOf(topic);
      // One route serves the whole decision: a newer one may arrive meanwhile, and then has a round of its own.
      const route = this.#routes.get(topic);
      const share = selector ? await this.#shareOf(topic, route) : only([]);
      health.clear(`rebalance ${topic}`);
      if (share && !closing.aborted && selector === subscriptions.selectorOf(topic))
        this.#apply(topic, share, route, selector);
    } catch (error) {
      if (closing.aborted) return;
      const subject = this.#routes.get(topic)?.brokerNames[0] ?? topic;
      if (this.started) health.raise(`rebalance ${topic}`, subject, asOutage('BROKER_UNREACHABLE', error));
      // The broker may have forgotten this member.
      void heartbeats.send();
      throw error;
    }
  }

  /** Undefined when that cannot be told at present, in which case nothing changes. */
  async #shareOf(topic: string, route: TopicRoute | undefined): Promise<Share | undefined> {
    const { config, instance, subscriptions } = this.#member;
    if (!this.#routes.has(topic)) return undefined;
    await this.#selectors.check(topic, route);
    await this.#startOffsets.settle(topic, route, !subscriptions.assigned);
    if (subscriptions.assigned) return only(subscriptions.assigned.filter((queue) => queue.topic === topic));
    if (!route || !this.#isShared()) return only(route?.readQueues ?? []);
    const clientIds = await this.#membership.members(route.brokerNames);
    if (!clientIds) return undefined;
    const { consumerGroup, allocateMessageQueueStrategy: strategy } = config;
    const { namespace, clientId } = instance;
    const request = { strategy, namespace, consumerGroup, clientId, queues: route.readQueues, clientIds };
    const allocated = (): Share => shareOf(request, ringOf(clientId, clientIds), (name) => this.#peersOn(name).absent);
    const assignments = this.pop ? await this.pop.assignments(topic, route) : 'own';
    return assignments === 'own' ? allocated() : assignments && shareOfAssigned(assignments, request, allocated);
  }

  #apply(topic: string, share: Share, route: TopicRoute | undefined, selector: MessageSelector | undefined): void {
    const routed = route?.brokerNames ?? [];
    const wanted = new Map(share.own.map((queue) => [queueKey(queue), queue]));
    for (const owned of this.owned.values()) {
      if (owned.queue.topic !== topic || owned.releasing) continue;
      // A restarting broker leaves the route. Letting go then would lose the last commit, and so repeat messages.
      const isBrokerAway =
        !routed.includes(owned.queue.brokerName) && !owned.faults.brokerIsGone && !this.#member.subscriptions.assigned;
      if (isBrokerAway) wanted.set(owned.key, owned.queue);
      else if (!wanted.has(owned.key)) void owned.release();
    }
    for (const [key, queue] of wanted) if (selector && !this.owned.has(key)) this.#take(key, queue, selector);
    const isNewGroup = route !== undefined && this.#startOffsets.takeIsNew(topic);
    const popped = this.pop?.assign(topic, { queues: share.popped ?? [], route, selector, isNewGroup }) ?? [];
    const own = [...wanted.values(), ...popped];
    this.#announce(topic, own);
    this.#shares.set(topic, { own, watched: share.watched });
    if (!selector) this.#shares.delete(topic);
  }

  #take(key: string, queue: MessageQueue, selector: MessageSelector): void {
    const peers = this.#isShared() ? this.#peersOn(queue.brokerName) : undefined;
    const onEnded = (): void => {
      this.owned.delete(key);
      // It may have become ours again while it was being released.
      this.#roundDueAt = 0;
    };
    const isHolderUnknown = (since: number): boolean => this.#membership.alone && !!peers?.hasClearedSince(since);
    const routeChecked = (): Promise<unknown> | undefined => this.#lastRoute;
    this.owned.set(
      key,
      this.#own({ queue, selector, locks: peers?.queueLocks, isHolderUnknown, routeChecked, onEnded }),
    );
  }

  #announce(topic: string, queues: MessageQueue[]): void {
    const { health, config } = this.#member;
    const before = this.#shares.get(topic)?.own ?? [];
    const [added, removed] = [without(queues, before), without(before, queues)];
    if (added.length + removed.length === 0 || topic === retryTopicOf(config.consumerGroup)) return;
    health.log('info', { topic, queues: queues.length, added: added.length, removed: removed.length }, 'Rebalanced.');
    health.emit('rebalanced', { topic, queues: [...queues], added, removed });
  }

  #noteIdleness(): void {
    const { health, subscriptions, config } = this.#member;
    const topics = subscriptions.userTopics.filter((topic) => this.#routes.get(topic)?.readQueues.length);
    if (topics.length === 0 || topics.some((topic) => this.#shares.get(topic)?.own.length !== 0)) {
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

  #peersOn(brokerName: string): BrokerPeers {
    const peers =
      this.#peers.get(brokerName) ??
      new BrokerPeers(this.#member, {
        brokerName,
        allQueues: () =>
          this.#member.subscriptions.topics.flatMap((topic) => this.#routes.get(topic)?.readQueues ?? []),
        isSuspect: (clientId) => [...this.#peers.values()].some((other) => other.suspects(clientId)),
        onAbsentChange: () => void this.#rebalanceQuietly(),
      });
    this.#peers.set(brokerName, peers);
    return peers;
  }
}

function only(own: readonly MessageQueue[]): Share {
  return { own, watched: [] };
}

function without(queues: readonly MessageQueue[], others: readonly MessageQueue[]): MessageQueue[] {
  const keys = new Set(others.map(queueKey));
  return queues.filter((queue) => !keys.has(queueKey(queue)));
}
