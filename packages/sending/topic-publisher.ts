import { AccessDeniedError, BrokerError } from '../client/errors';
import type { MessageQueue } from '../protocol/message-queue';
import { isRetryTopic } from '../protocol/names';
import { isRetriable } from '../support/errors';
import type { PendingSend } from './pending-send';
import { fetchPublishRoute, readOnlyError } from './publish-route';
import type { PublisherContext } from './publisher-context';
import { QueueBatcher, type Sends } from './queue-batcher';
import { TopicQueues } from './topic-queues';
import { TopicSender } from './topic-sender';

/** After this many route refreshes with no send, a topic's route is fetched only when the topic is used again. */
const REFRESHES_UNTIL_IDLE = 10;

/** Holds one topic's sends until its route is known, gives each to a queue, and settles those that fail. */
export class TopicPublisher {
  readonly #topic: string;
  readonly #context: PublisherContext;
  readonly #autoBatch: boolean;
  readonly #queues: TopicQueues;
  readonly #sender: TopicSender;
  readonly #awaitingRoute: PendingSend[] = [];
  /** The batchers of ordered queues that have left the route, and that still have a request in flight. */
  readonly #retiring = new Set<QueueBatcher>();
  /** Ordered sends wait here while there are such batchers, whose sends must reach their new queues first. */
  readonly #awaitingOrder: PendingSend[] = [];
  #refreshing: Promise<void> | undefined;
  #refreshesSinceUse = 0;
  #isRouteStale = false;
  #wasDenied = false;
  #unanswered = 0;

  constructor(topic: string, context: PublisherContext) {
    this.#topic = topic;
    this.#context = context;
    this.#autoBatch = context.settings.autoBatch && !isRetryTopic(topic);
    this.#queues = new TopicQueues(context.brokers, (queue, window) => this.#newBatcher(queue, window));
    this.#sender = new TopicSender(context, this.#queues, () => this.refresh());
  }

  /** Whether nothing has been sent to it for a while. A topic with no queues becomes idle sooner. */
  get isIdle(): boolean {
    const isWaiting = this.#unanswered + this.#awaitingRoute.length > 0;
    return !isWaiting && this.#refreshesSinceUse > (this.#queues.isWritable ? REFRESHES_UNTIL_IDLE : 1);
  }

  get brokerNames(): string[] {
    return this.#queues.brokerNames;
  }

  /** Never throws: the send is rejected instead. */
  submit(send: PendingSend): void {
    this.#refreshesSinceUse = 0;
    if (this.#isRouteStale || !this.#queues.isWritable) {
      if (this.#awaitingRoute.push(send) === 1) void this.refresh();
    } else if (send.pickQueue && this.#retiring.size > 0) {
      this.#awaitingOrder.push(send);
    } else {
      try {
        this.#queues.batcherFor(send, this.#unanswered).add(send);
      } catch (error) {
        this.#reject([send], error);
      }
    }
  }

  /** Fetches the route, and uses it from now on. Gives the queues that a send may name. */
  async fetchQueues(): Promise<readonly MessageQueue[]> {
    const route = await fetchPublishRoute(this.#context.instance.routes, this.#topic);
    for (const batcher of this.#queues.update(route)) {
      for (const send of batcher.clear()) this.#awaitingOrder.push(send);
      if (batcher.hasRequestInFlight) this.#retiring.add(batcher);
    }
    this.#releaseOrdered();
    if (!this.#queues.isWritable) throw readOnlyError(this.#topic);
    this.#context.problems.clear(`route ${this.#topic}`);
    // In the same step, so that no later send can overtake those that have waited.
    this.#releaseAwaitingRoute();
    return route.orderedQueues ?? route.writeQueues;
  }

  /** Fetches the route again. It never rejects: while the fetch fails, the queues last known stay in use. */
  refresh(): Promise<void> {
    return (this.#refreshing ??= this.fetchQueues().then(
      () => void (this.#refreshing = undefined),
      (error: unknown) => {
        this.#refreshing = undefined;
        this.#context.problems.raise(`route ${this.#topic}`, error, 'NAMESRV_UNREACHABLE');
        if (this.#queues.isWritable) this.#releaseAwaitingRoute();
        else this.#reject(this.#awaitingRoute.splice(0), error);
      },
    ));
  }

  /** The periodic refresh, which an idle topic goes without. */
  async refreshUnlessIdle(): Promise<void> {
    this.#refreshesSinceUse++;
    if (!this.isIdle) return this.refresh();
    this.#isRouteStale = true;
    this.#context.problems.clear(`route ${this.#topic}`);
    this.#context.problems.clear(`access ${this.#topic}`);
  }

  #releaseAwaitingRoute(): void {
    this.#isRouteStale = false;
    for (const send of this.#awaitingRoute.splice(0)) this.submit(send);
  }

  #releaseOrdered(): void {
    if (this.#retiring.size > 0) return;
    for (const send of this.#awaitingOrder.splice(0).sort((a, b) => a.sequence - b.sequence)) this.submit(send);
  }

  #newBatcher(queue: MessageQueue, window: number): QueueBatcher {
    const { settings, brokers } = this.#context;
    const batcher: QueueBatcher = new QueueBatcher(queue, {
      window,
      canBatch: ({ kind, first }) =>
        this.#autoBatch &&
        kind === 'SINGLE' &&
        !first.neverBatched &&
        first.body.length < settings.compressMsgBodyOverHowmuch &&
        (first.hasKeys || this.#sender.acceptsKeyless) &&
        brokers.addedPropertiesOf(queue.brokerName) !== undefined,
      deliver: (sends) => this.#deliver(batcher, sends),
      discard: (send, error) => this.#reject([send], error),
      onIdle: () => {
        if (this.#retiring.delete(batcher)) this.#releaseOrdered();
      },
    });
    return batcher;
  }

  /** Makes one request, and settles its sends. It never rejects. */
  async #deliver(batcher: QueueBatcher, sends: Sends): Promise<void> {
    const { problems } = this.#context;
    const isOrdered = sends[0].pickQueue !== undefined;
    this.#unanswered += sends.length;
    try {
      const again = await this.#sender.send(batcher.queue, sends);
      if (!again) {
        if (this.#wasDenied) problems.clear(`access ${this.#topic}`);
        this.#wasDenied = false;
      } else if (again === 'one by one' && !(isOrdered && this.#queues.isRemoved(batcher.queue))) {
        batcher.putBack(sends);
      } else {
        for (const send of sends) this.submit(send);
      }
    } catch (error) {
      if (error instanceof AccessDeniedError) problems.raise(`access ${this.#topic}`, error);
      this.#wasDenied ||= error instanceof AccessDeniedError;
      if (sends.every(({ cancelled }) => cancelled)) {
        // The batcher discards them, and with them any ordered sends that would be stored after the gap.
        batcher.putBack(sends);
        return;
      }
      // The sends behind these would be stored after a gap in their order, or would each wait for the same timeout.
      const failsRest = isRetriable(error) && (isOrdered || !(error instanceof BrokerError));
      this.#reject([...sends, ...(failsRest ? batcher.clear() : [])], error);
    } finally {
      this.#unanswered -= sends.length;
    }
  }

  #reject(sends: readonly PendingSend[], error: unknown): void {
    for (const send of sends) send.reject(error);
    this.#context.counters.failed += this.#context.pending.remove(sends);
  }
}
