import { EventEmitter } from 'node:events';
import { TopicNotFoundError } from '../client/errors';
import type { ConsumerEvents } from '../consumer/events';
import { checkPoppable, mayPop } from '../consumer/pop/pop-options';
import { DefaultMQPushConsumerImpl } from '../consumer/push/default-mq-push-consumer-impl';
import { callTraced } from '../consumer/push/hooked-listener';
import {
  checkPushOptions,
  pushAdvice,
  type PushConfig,
  type PushConsumerOptions,
  pushRules,
} from '../consumer/push/push-options';
import type { ConsumerStatus } from '../consumer/status';
import type { WorkerDispatcher } from '../dispatch/feed';
import { ListFeed } from '../dispatch/list-feed';
import { MessageExt } from '../protocol/message-ext';
import { topicRule } from '../protocol/names';
import { type MessageSelector, type SelectorInput, toSelector } from '../protocol/selector';
import { InvalidArgumentError, isRetriable, messageOf } from '../support/errors';
import { oneOrMore, readOptions, type Rule } from '../support/options';
import { FatalListenerStartupError } from './errors';
import type { MessageReader, MessageSource, SourceHost, SourceSession } from './source';

/** The push consumer's options that the container sets, and what to write instead. */
const containerOwned = {
  consumeConcurrency: 'Give the container concurrentConsumers.',
  consumeMessageBatchMaxSize: 'Give the container batchSize and batchListener.',
  consumeTimeoutMs: 'A container waits for its listener, so put the timeout there.',
  drainTimeoutMs: 'Give the container shutdownTimeoutMs.',
  aroundConsume: 'Give it to the container.',
  logErrorMessages: 'Give the container an errorHandler, which gets the whole error.',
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
  earlierDeliveries: (message) => MessageExt.failuresOf(message),
};

/** A push consumer whose queues feed the container's workers. */
class FeedingConsumer extends DefaultMQPushConsumerImpl {
  readonly #dispatcher: WorkerDispatcher<MessageExt>;
  #directCalls = 0;

  constructor(options: PushConsumerOptions, host: SourceHost<MessageExt>) {
    super(
      new EventEmitter<ConsumerEvents>().on('fault', (error) => host.noticed(error)),
      options,
    );
    this.#dispatcher = host.dispatcher;
    // This listener gets only a message that an operator has had the broker send.
    this.setListener(([message]) => this.#consumeAlone(message));
  }

  protected override createDispatcher(): WorkerDispatcher<MessageExt> {
    return this.#dispatcher;
  }

  #consumeAlone(message: MessageExt): Promise<unknown> {
    return new Promise((resolve) => {
      const feed = new ListFeed(`direct ${this.#directCalls++}`, this.#dispatcher, (_, { kind }) => {
        resolve(kind === 'ack' ? undefined : 'RECONSUME_LATER');
        feed.abort();
      });
      feed.push(message);
    });
  }
}

/** One push consumer, which recovers by itself once it has started. */
class RocketMQSession implements SourceSession<MessageExt> {
  readonly around?: NonNullable<SourceSession<MessageExt>['around']>;
  readonly #options: Omit<RocketMQSourceOptions, 'topics'>;
  readonly #topics: Topics;
  readonly #host: SourceHost<MessageExt>;
  #consumer: FeedingConsumer | undefined;

  constructor(options: Omit<RocketMQSourceOptions, 'topics'>, topics: Topics, host: SourceHost<MessageExt>) {
    this.#options = options;
    this.#topics = topics;
    this.#host = host;
    if (!options.enableTrace) return;
    this.around = (messages, context, next) => {
      const trace = this.#consumer?.trace;
      // What a container's listener returns never asks for a retry.
      const call = async (): Promise<void> => {
        await next();
      };
      return trace ? callTraced(trace, messages, context, call) : next();
    };
  }

  get ready(): boolean {
    return this.#consumer?.status().ready ?? false;
  }

  consumerStatus(): ConsumerStatus | undefined {
    return this.#consumer?.status();
  }

  async connect(): Promise<string[]> {
    if (this.#consumer?.state === 'RUNNING') return [];
    try {
      const consumer = (this.#consumer = this.#createConsumer());
      // Asked before joining, as a member with a misspelt topic would change what the broker sends its whole group.
      if (this.#host.missingQueuesFatal && !(await this.#anyTopicExists(consumer))) return [...this.#topics.keys()];
      await consumer.start();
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

  #createConsumer(): FeedingConsumer {
    const { batchSize, shutdownTimeoutMs, logger } = this.#host;
    const { consumeOrderly } = this.#options;
    if (consumeOrderly && batchSize > 1) {
      throw new InvalidArgumentError('consumeOrderly opens one delivery of a queue at a time, so it fills no batch.');
    }
    const owned = { consumeMessageBatchMaxSize: batchSize, drainTimeoutMs: shutdownTimeoutMs, logger };
    const consumer = new FeedingConsumer({ ...this.#options, ...owned }, this.#host);
    for (const [topic, selector] of this.#topics) consumer.subscribe(topic, selector);
    return consumer;
  }

  async #anyTopicExists(consumer: FeedingConsumer): Promise<boolean> {
    for (const topic of this.#topics.keys()) {
      try {
        await consumer.fetchQueues(topic);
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
  const { topics, pullThresholdForQueue } = config as typeof config & PushConfig;
  if (mayPop(config as unknown as PushConfig)) for (const topic of topics.keys()) checkPoppable(topic);
  const open = (host: SourceHost<MessageExt>): RocketMQSession => {
    // One queue alone must be able to fill a batch.
    const buffer = { pullThresholdForQueue: Math.max(pullThresholdForQueue, host.batchSize) };
    return new RocketMQSession({ ...consumerOptions, ...buffer }, topics, host);
  };
  const rocketMQ = { consumerGroup: options.consumerGroup, namespace: options.namespace ?? options.namespaceV2 };
  return { queues: [...topics.keys()], rocketMQ, reader, open };
}
