import type { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import type { SelectorInput } from '../../protocol/selector';
import { Consumer } from '../consumer';
import { DefaultMQPushConsumerImpl } from './default-mq-push-consumer-impl';
import type { ConsumeMessageHook, MessageListener } from './listener';
import type { PushConsumerOptions } from './push-options';

/** Pulls messages in the background and calls your listener with them, retrying those that fail. */
export class DefaultMQPushConsumer extends Consumer {
  readonly #impl: DefaultMQPushConsumerImpl;

  /** The options are checked by `start()`. */
  constructor(options: PushConsumerOptions) {
    super();
    this.#impl = new DefaultMQPushConsumerImpl(this, options);
  }

  /** @internal */
  protected get impl(): DefaultMQPushConsumerImpl {
    return this.#impl;
  }

  /**
   * Adds a topic. Before the start, another call for that topic adds other tags with their own listener; while running,
   * it replaces the selector. All members of a group must subscribe alike.
   * @param selector tags such as `'paid || refunded'`, or a `MessageSelector`. Default: every message.
   * @param listener takes these messages, in place of the one from `registerMessageListener`
   */
  subscribe(topic: string, selector?: SelectorInput, listener?: MessageListener): void {
    this.#impl.subscribeWith(topic, selector, listener);
  }

  /** Sets the listener of every topic that has none of its own. */
  registerMessageListener(listener: MessageListener): void {
    this.#impl.setListener(listener);
  }

  /** @internal Puts a wrapper around every listener call and its hooks. Call it before the start. */
  wrapListener(wrap: (listener: MessageListener) => MessageListener): void {
    this.#impl.wrapListener = wrap;
  }

  /** Changes `consumeConcurrency` while running. No call is cut short. */
  setConsumeConcurrency(concurrency: number): void {
    this.#impl.setConcurrency(concurrency);
  }

  /** Adds a hook that is called before and after each listener call. */
  registerConsumeMessageHook(hook: ConsumeMessageHook): void {
    this.#impl.addHook(hook);
  }

  /**
   * Stores a copy of a message in the group's retry topic. It does not settle the original; inside a listener,
   * `context.retry` does both.
   * @param delayLevel one of the broker's levels, by default 1 to 18; 0 to wait longer with each attempt; -1 for the dead-letter topic
   */
  sendMessageBack(message: MessageExt, delayLevel = 0): Promise<void> {
    return this.#impl.sendMessageBack(message, delayLevel);
  }

  /** All the readable queues of a topic, whoever owns them. */
  fetchSubscribeMessageQueues(topic: string): Promise<MessageQueue[]> {
    return this.#impl.fetchQueues(topic);
  }
}
