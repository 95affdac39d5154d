import { TopicNotFoundError } from '../client/errors';
import { DefaultMQPushConsumer } from '../consumer/push/default-mq-push-consumer';
import {
  checkPushOptions,
  pushAdvice,
  type PushConfig,
  type PushConsumerOptions,
  pushRules,
} from '../consumer/push/push-options';
import type { MessageExt } from '../protocol/message-ext';
import { topicRule } from '../protocol/names';
import { type MessageSelector, type SelectorInput, toSelector } from '../protocol/selector';
import { InvalidArgumentError, isRetriable, messageOf } from '../support/errors';
import { oneOrMore, readOptions, type Rule } from '../support/options';
import { FatalListenerStartupError } from './errors';
import { QueueFeed } from './rocketmq-feed';
import type { MessageReader, MessageSource, SourceHost, SourceSession } from './source';

/** The push consumer's options that the container sets, and what to write instead. */
const containerOwned = {
  consumeConcurrency: 'Give the container concurrentConsumers.',
  consumeMessageBatchMaxSize: 'Give the container batchSize and batchListener.',
  consumeTimeoutMs: 'A container waits for its listener, so put the timeout there.',
  drainTimeoutMs: 'Give the container shutdownTimeoutMs.',
  aroundConsume: "Wrap the container's listener.",
  logger: 'Give it to the container.',
};

/** The options of `rocketMQSource`: the topics, and those of the push consumer that the container does not set. */
export interface RocketMQSourceOptions extends Omit<PushConsumerOptions, keyof typeof containerOwned> {
  /** A topic, several, or a selector for each, as in `{ orders: 'paid || refunded' }`. */
  readonly topics: string | readonly string[] | Readonly<Record<string, SelectorInput>>;
}

type Topics = ReadonlyMap<string, MessageSelector>;

const topicsRule: Rule<Topics> = (value, name) => {
  const selectors = typeof value === 'object' && value !== null && !Array.isArray(value) ? value : undefined;
  const byTopic = new Map(Object.entries(selectors ?? {}) as [string, SelectorInput][]);
  const topics = oneOrMore(topicRule)(selectors ? [...byTopic.keys()] : value, name);
  return new Map(topics.map((topic) => [topic, toSelector(byTopic.get(topic))]));
};

const rules = {
  ...Object.fromEntries(Object.entries(pushRules).filter(([name]) => !Object.hasOwn(containerOwned, name))),
  topics: topicsRule,
};

const reader: MessageReader<MessageExt> = {
  body: (message) => message.body,
  headers: (message) => message.properties,
  queue: (message) => message.topic,
  messageId: (message) => message.msgId,
  earlierDeliveries: (message) => message.reconsumeTimes,
};

/** Enough messages in one call of the push consumer that its promise costs each of them little. */
const MESSAGES_PER_CALL = 16;
/** Calls beyond what the workers can fill, which prefetch. With many more, waiting messages outlive the processor's cache. */
const SPARE_CALLS = 16;
/** The longest that a timer can wait. A call's time is mostly spent behind other messages, so it must not run out. */
const NO_TIMEOUT_MS = 2 ** 31 - 1;

/** One push consumer, which recovers by itself once it has started. */
class RocketMQSession implements SourceSession {
  readonly #options: Omit<RocketMQSourceOptions, 'topics'>;
  readonly #topics: Topics;
  readonly #host: SourceHost<MessageExt>;
  /** By the `stopping` signal, which is what stands for one ownership of one queue. */
  readonly #feeds = new WeakMap<AbortSignal, QueueFeed>();
  #consumer: DefaultMQPushConsumer | undefined;
  #started = false;

  constructor(options: Omit<RocketMQSourceOptions, 'topics'>, topics: Topics, host: SourceHost<MessageExt>) {
    this.#options = options;
    this.#topics = topics;
    this.#host = host;
  }

  get ready(): boolean {
    return this.#consumer?.status().ready ?? false;
  }

  async connect(workers: number): Promise<string[]> {
    if (this.#started) {
      this.#consumer?.setConsumeConcurrency(this.#callsFor(workers));
      return [];
    }
    try {
      const consumer = (this.#consumer = this.#createConsumer(workers));
      // Asked before joining, as a member with a misspelt topic would change what the broker sends its whole group.
      if (this.#host.missingQueuesFatal && !(await this.#anyTopicExists(consumer))) return [...this.#topics.keys()];
      await consumer.start();
      this.#started = true;
      // The consumer reports missing topics itself, and waits for them.
      return [];
    } catch (cause) {
      if (isRetriable(cause)) throw cause;
      throw new FatalListenerStartupError(`Cannot consume from RocketMQ. ${messageOf(cause)}`, { cause });
    }
  }

  /** The consumer drains on the same timeout as the container, and then commits. */
  async close(): Promise<void> {
    await this.#consumer?.shutdown();
  }

  #createConsumer(workers: number): DefaultMQPushConsumer {
    const { batchSize, shutdownTimeoutMs, logger } = this.#host;
    const { consumeOrderly } = this.#options;
    if (consumeOrderly && batchSize > 1) {
      throw new InvalidArgumentError('consumeOrderly opens one delivery of a queue at a time, so it fills no batch.');
    }
    const consumer = new DefaultMQPushConsumer({
      ...this.#options,
      consumeConcurrency: this.#callsFor(workers),
      consumeMessageBatchMaxSize: consumeOrderly ? 1 : MESSAGES_PER_CALL,
      consumeTimeoutMs: NO_TIMEOUT_MS,
      drainTimeoutMs: shutdownTimeoutMs,
      logger,
    });
    for (const [topic, selector] of this.#topics) consumer.subscribe(topic, selector);
    consumer.registerMessageListener((messages, context) => this.#feedOf(context.stopping).accept(messages, context));
    return consumer.on('fault', (error) => this.#host.noticed(error));
  }

  /** On a quiet topic each call brings one message, and there must be enough of them to fill every worker. */
  #callsFor(workers: number): number {
    const { batchSize, prefetchCount, manual } = this.#host;
    return Math.min(workers * (manual ? prefetchCount : batchSize) + SPARE_CALLS, 1_000_000);
  }

  #feedOf(stopping: AbortSignal): QueueFeed {
    let feed = this.#feeds.get(stopping);
    if (!feed) {
      feed = new QueueFeed(this.#host.openFeed(), stopping, this.#options.consumeOrderly === true);
      this.#feeds.set(stopping, feed);
    }
    return feed;
  }

  async #anyTopicExists(consumer: DefaultMQPushConsumer): Promise<boolean> {
    for (const topic of this.#topics.keys()) {
      try {
        await consumer.fetchSubscribeMessageQueues(topic);
        return true;
      } catch (error) {
        if (!(error instanceof TopicNotFoundError)) throw error;
      }
    }
    return false;
  }
}

/** Reads RocketMQ topics through a push consumer. A requeue is a retry, and a rejected message a dead letter. */
export function rocketMQSource(options: RocketMQSourceOptions): MessageSource<MessageExt> {
  const advice = { ...pushAdvice, ...containerOwned, topic: 'Write topics.', queues: 'Write topics.' };
  const config = readOptions('rocketMQSource', options, rules, advice);
  checkPushOptions(options, config as unknown as PushConfig);
  const { topics: _, ...consumerOptions } = options;
  const { topics } = config;
  return { queues: [...topics.keys()], reader, open: (host) => new RocketMQSession(consumerOptions, topics, host) };
}
