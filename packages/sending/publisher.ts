import type { MQClientInstance } from '../client/mq-client-instance';
import { MAX_TOPIC_LENGTH, topicRule } from '../protocol/names';
import { fanOut } from '../support/fan-out';
import type { Problem } from '../support/problem';
import { clearInterval, setInterval } from '../support/timers';
import { KnownBrokers } from './known-brokers';
import { PendingLimit } from './pending-limit';
import type { PendingSend } from './pending-send';
import { Problems } from './problems';
import type { PublisherContext, PublishSettings, SendCounters } from './publisher-context';
import { TopicPublisher } from './topic-publisher';

const ROUTE_REFRESH_MS = 30_000;
/** An idle topic's last route serves if the name servers are down when it is used again. */
const MAX_IDLE_TOPICS = 1000;

/** Sends checked messages to any topic, keeps their routes fresh, and knows when all have settled. */
export class Publisher {
  readonly pending: PendingLimit;
  readonly problems = new Problems();
  readonly counters: SendCounters = { sent: 0, failed: 0, retried: 0 };
  readonly #context: PublisherContext;
  readonly #topics = new Map<string, TopicPublisher>();
  readonly #timer = setInterval(() => void this.refreshRoutes(), ROUTE_REFRESH_MS).unref();

  constructor(instance: MQClientInstance, settings: PublishSettings, onStored?: PublisherContext['onStored']) {
    const { problems, counters } = this;
    const pending = (this.pending = new PendingLimit(settings));
    const brokers = new KnownBrokers(instance, problems);
    this.#context = { instance, settings, brokers, pending, problems, counters, onStored };
  }

  /** Throws if the name is wrong. */
  topic(name: string): TopicPublisher {
    return this.#topics.get(name) ?? this.#open(name);
  }

  /** Throws if the topic's name is wrong, or too many sends are pending. Any other failure rejects the send. */
  submit(send: PendingSend): void {
    const topic = this.topic(send.first.topic);
    try {
      this.pending.add(send);
    } catch (error) {
      this.counters.failed += send.batch?.length ?? 1;
      throw error;
    }
    topic.submit(send);
  }

  /** What is wrong now. It also has failed brokers asked again, so that a later call sees their recovery. */
  listProblems(): Problem[] {
    const { full } = this.pending;
    if (full) this.problems.raise('pending', full);
    else this.problems.clear('pending');
    this.#reviewBrokers();
    return this.problems.list();
  }

  /** Runs every 30 s. */
  async refreshRoutes(): Promise<void> {
    await fanOut(this.#topics.values(), (topic) => topic.refreshUnlessIdle());
    const idle = [...this.#topics].filter(([, topic]) => topic.isIdle);
    for (const [name] of idle.slice(0, -MAX_IDLE_TOPICS)) this.#topics.delete(name);
    this.#reviewBrokers();
  }

  /** Resolves when every send has settled. Call it once, and submit nothing more. */
  async close(): Promise<void> {
    clearInterval(this.#timer);
    await this.pending.empty();
  }

  #open(name: string): TopicPublisher {
    this.#context.instance.namespace.checkLength(topicRule(name, 'topic'), MAX_TOPIC_LENGTH);
    const topic = new TopicPublisher(name, this.#context);
    this.#topics.set(name, topic);
    return topic;
  }

  #reviewBrokers(): void {
    const inUse = [...this.#topics.values()].flatMap((topic) => (topic.isIdle ? [] : topic.brokerNames));
    this.#context.brokers.review(new Set(inUse));
  }
}
