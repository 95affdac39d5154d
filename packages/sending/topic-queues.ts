import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { randomBelow } from '../support/random';
import { now } from '../support/time';
import type { KnownBrokers } from './known-brokers';
import type { PendingSend } from './pending-send';
import { type PublishRoute, ShardList } from './publish-route';
import type { QueueBatcher } from './queue-batcher';

/** Requests in flight per queue, for messages in no order. */
const UNORDERED_WINDOW = 32;
/**
 * With this many messages unanswered, queues take their turns in runs of up to this length. Otherwise the next sends
 * after each reply would be spread over all the queues, and batches would shrink to a few messages each.
 */
const RUN_LENGTH = 64;

/** Each batcher has a queue object of its own, so that `isRemoved` can tell batchers of the same queue apart. */
const ownCopy = (queue: MessageQueue): MessageQueue => Object.freeze({ ...queue });

/** The queues of one topic, their batchers, and the choice among them. */
export class TopicQueues {
  readonly #brokers: KnownBrokers;
  readonly #newBatcher: (queue: MessageQueue, window: number) => QueueBatcher;
  readonly #shardList = new ShardList();
  #route: PublishRoute | undefined;
  /** One for each writable queue. */
  #unordered: QueueBatcher[] = [];
  /** These outlive a change of route, since the order of their sends must. */
  readonly #ordered = new Map<string, QueueBatcher>();
  #orderedByQueue = new Map<MessageQueue, QueueBatcher>();
  /** The queues of batchers that the route no longer has. */
  readonly #removed = new WeakSet<MessageQueue>();
  #turn = randomBelow(2 ** 16);

  constructor(brokers: KnownBrokers, newBatcher: (queue: MessageQueue, window: number) => QueueBatcher) {
    this.#brokers = brokers;
    this.#newBatcher = newBatcher;
  }

  /** False until the route is known, and while the topic is read-only. */
  get isWritable(): boolean {
    return this.#unordered.length > 0;
  }

  get brokerNames(): string[] {
    return this.#unordered.map(({ queue }) => queue.brokerName);
  }

  /** The queues that sharding keys and selectors choose from. */
  get shards(): readonly MessageQueue[] {
    return this.#route?.orderedQueues ?? this.#shardList.queues;
  }

  isReadOnly({ brokerName }: MessageQueue): boolean {
    return this.#route?.readOnlyBrokers.includes(brokerName) ?? false;
  }

  /** Whether a batcher's queue has left the route. */
  isRemoved(queue: MessageQueue): boolean {
    return this.#removed.has(queue);
  }

  /** Gives the batchers of ordered sends whose queues are gone. */
  update(route: PublishRoute): QueueBatcher[] {
    this.#route = route;
    const before = new Map(this.#unordered.map((batcher) => [queueKey(batcher.queue), batcher]));
    this.#unordered = route.writeQueues.map((queue) => {
      const kept = before.get(queueKey(queue));
      before.delete(queueKey(queue));
      return kept ?? this.#newBatcher(ownCopy(queue), UNORDERED_WINDOW);
    });
    for (const { queue } of before.values()) this.#removed.add(queue);

    if (route.writeQueues.length > 0) this.#shardList.update(route.writeQueues, now());
    const shardKeys = new Set(this.shards.map(queueKey));
    const gone = [...this.#ordered].filter(([key]) => !shardKeys.has(key));
    this.#orderedByQueue = new Map();
    return gone.map(([key, batcher]) => {
      this.#ordered.delete(key);
      this.#removed.add(batcher.queue);
      return batcher;
    });
  }

  /**
   * Throws if the send's selector does.
   * @param unanswered how many of the topic's messages are in flight
   */
  batcherFor(send: PendingSend, unanswered: number): QueueBatcher {
    if (send.pickQueue) return this.#orderedBatcher(send.pickQueue(this.shards));
    const current = unanswered >= RUN_LENGTH ? this.#unordered[this.#turn] : undefined;
    return current?.hasOpenBatch(send, RUN_LENGTH) ? current : (this.next() as QueueBatcher);
  }

  /** The next queue in turn whose broker is healthy; failing that, one that is not on the broker that has just failed. */
  next(failedBroker?: string): QueueBatcher | undefined {
    const batchers = this.#unordered;
    let fallback: QueueBatcher | undefined;
    for (let left = batchers.length; left > 0; left--) {
      this.#turn = (this.#turn + 1) % batchers.length;
      const batcher = batchers[this.#turn] as QueueBatcher;
      if (!this.#brokers.avoids(batcher.queue) && batcher.queue.brokerName !== failedBroker) return batcher;
      if (!fallback || fallback.queue.brokerName === failedBroker) fallback = batcher;
    }
    this.#turn++;
    return fallback;
  }

  #orderedBatcher(queue: MessageQueue): QueueBatcher {
    let batcher = this.#orderedByQueue.get(queue);
    if (!batcher) {
      batcher = this.#ordered.get(queueKey(queue)) ?? this.#newBatcher(ownCopy(queue), 1);
      this.#ordered.set(queueKey(queue), batcher);
      this.#orderedByQueue.set(queue, batcher);
    }
    return batcher;
  }
}
