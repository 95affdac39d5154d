import { clearInterval, setInterval } from '../support/timers';
import { fanOut } from '../support/fan-out';
import type { MQClientInstance } from '../client/mq-client-instance';
import { MAX_TOPIC_LENGTH, topicRule } from '../protocol/names';
import { KnownBrokers } from './known-brokers';
import type { PendingSend } from './pending-send';
import { type PublisherContext, type PublishSettings, TopicPublisher } from './topic-publisher';

const ROUTE_REFRESH_MS = 30_000;

/** Sends checked messages to any topic, keeps their routes fresh, and knows when all have settled. */
export class Publisher {
  readonly #context: PublisherContext;
  readonly #topics = new Map<string, TopicPublisher>();
  readonly #timer = setInterval(() => void this.#refresh(), ROUTE_REFRESH_MS).unref();
  #unsettled = 0;
  #onIdle: (() => void) | undefined;

  constructor(instance: MQClientInstance, settings: PublishSettings, onStored?: PublisherContext['onStored']) {
    const onSettled = (count: number): void => {
      if ((this.#unsettled -= count) === 0) this.#onIdle?.();
    };
    this.#context = { instance, settings, brokers: new KnownBrokers(instance), onStored, onSettled };
  }

  /** Throws if the name is wrong. */
  topic(name: string): TopicPublisher {
    return this.#topics.get(name) ?? this.#open(name);
  }

  /** Throws if the topic's name is wrong. Any other failure rejects the send. */
  submit(send: PendingSend): void {
    const topic = this.topic(send.first.topic);
    this.#unsettled++;
    topic.submit(send);
  }

  /** Resolves when every send has settled. Call it once, and submit nothing more. */
  async close(): Promise<void> {
    clearInterval(this.#timer);
    if (this.#unsettled > 0) await new Promise<void>((resolve) => (this.#onIdle = resolve));
  }

  #open(name: string): TopicPublisher {
    this.#context.instance.namespace.checkLength(topicRule(name, 'topic'), MAX_TOPIC_LENGTH);
    const topic = new TopicPublisher(name, this.#context);
    this.#topics.set(name, topic);
    return topic;
  }

  async #refresh(): Promise<void> {
    for (const [name, topic] of this.#topics) if (!topic.inUse) this.#topics.delete(name);
    await fanOut(this.#topics.values(), (topic) => topic.refresh());
  }
}
