import { TopicNotFoundError } from '../../client/errors';
import { fanOut } from '../../client/fan-out';
import type { TopicRoute } from '../../client/routes';
import { queueKey } from '../../protocol/message-queue';
import type { ConsumerParts } from '../consumer-parts';
import { asOutage } from '../health';

/** The routes of a consumer's topics, as of its own last look. */
export class RouteWatch {
  readonly #parts: ConsumerParts;
  /** Undefined for a topic that the name servers do not know. */
  readonly #routes = new Map<string, TopicRoute | undefined>();

  constructor(parts: ConsumerParts) {
    this.#parts = parts;
  }

  get brokerNames(): string[] {
    return [...this.#routes.values()].flatMap((route) => route?.brokerNames ?? []);
  }

  /** Topics whose route is expected to change soon: one that is missing, or a retry topic not yet on every broker. */
  get awaited(): string[] {
    const { topics, userTopics } = this.#parts.subscriptions;
    const brokers = userTopics.flatMap((topic) => this.get(topic)?.brokerNames ?? []);
    return topics.filter((topic) => {
      const route = this.get(topic);
      return !route || (!userTopics.includes(topic) && brokers.some((name) => !route.brokerNames.includes(name)));
    });
  }

  /** Whether the name servers have answered about this topic. */
  has(topic: string): boolean {
    return this.#routes.has(topic);
  }

  get(topic: string): TopicRoute | undefined {
    return this.#routes.get(topic);
  }

  /** Resolves to whether anything changed. Rejects if no name server answers, and then keeps what it knew. */
  async refresh(topics: readonly string[]): Promise<boolean> {
    const { instance, health, subscriptions } = this.#parts;
    try {
      const changes = await fanOut(topics, async (topic) => this.#update(topic, await instance.routes.refresh(topic)));
      health.clear('name servers');
      return changes.includes(true);
    } finally {
      for (const topic of this.#routes.keys()) {
        if (subscriptions.selectorOf(topic)) continue;
        this.#routes.delete(topic);
        health.clear(`route ${topic}`);
      }
    }
  }

  reportFailure(error: unknown): void {
    this.#parts.health.raise('name servers', '', asOutage('NAMESRV_UNREACHABLE', error));
  }

  #update(topic: string, route: TopicRoute | undefined): boolean {
    const { health, subscriptions } = this.#parts;
    const [known, before] = [this.#routes.has(topic), this.#routes.get(topic)];
    this.#routes.set(topic, route);
    const changed = route?.readQueues.map(queueKey).join() !== before?.readQueues.map(queueKey).join();
    // A new group has no retry topic until its first heartbeat, which is nothing to tell anyone.
    if (subscriptions.userTopics.includes(topic)) {
      if (route) health.clear(`route ${topic}`);
      else health.raise(`route ${topic}`, topic, new TopicNotFoundError(topic));
      if (known && changed) health.emit('queuesChanged', { topic, queues: [...(route?.readQueues ?? [])] });
    }
    return changed || !known;
  }
}
