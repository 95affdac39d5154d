import type { MessageExt } from '../../protocol/message-ext';
import type { SelectorInput } from '../../protocol/selector';
import { Consumer } from '../consumer';
import { SimpleConsumerImpl } from './simple-consumer-impl';
import type { ReceiveOptions, SimpleConsumerOptions } from './simple-options';

/**
 * Receives messages when you ask, over POP. Each is hidden from the group for a time that you choose, and comes back
 * unless you acknowledge it by then. It needs RocketMQ 5, and no proxy.
 */
export class SimpleConsumer extends Consumer {
  readonly #impl: SimpleConsumerImpl;

  /** The options are checked by `start()`. */
  constructor(options: SimpleConsumerOptions) {
    super();
    this.#impl = new SimpleConsumerImpl(this, options);
  }

  /** @internal */
  protected get impl(): SimpleConsumerImpl {
    return this.#impl;
  }

  /**
   * Adds a topic. While running, it replaces the topic's selector. All members of a group must subscribe alike.
   * @param selector tags such as `'paid || refunded'`, or a `MessageSelector`. Default: every message.
   */
  subscribe(topic: string, selector?: SelectorInput): void {
    this.#impl.subscribe(topic, selector);
  }

  /** Waits for messages of any subscribed topic. It gives none at the timeout or at shutdown. Calls may overlap. */
  receive(options: ReceiveOptions = {}): Promise<MessageExt[]> {
    return this.#impl.receive(options);
  }

  /** Marks a message as consumed. It rejects with INVISIBLE_TIME_OVER if that came too late. A second call sends nothing. */
  ack(message: MessageExt): Promise<void> {
    return this.#impl.ack(message);
  }

  /** Hides a message for this long from now: to go on working on it, or to choose when it is retried. */
  changeInvisibleDuration(message: MessageExt, invisibleTimeMs: number): Promise<void> {
    return this.#impl.changeInvisibleDuration(message, invisibleTimeMs);
  }

  /** Stores a message in the group's dead-letter topic, and then acknowledges it. */
  deadLetter(message: MessageExt): Promise<void> {
    return this.#impl.deadLetter(message);
  }

  /**
   * Ends waiting `receive` calls, finishes the settlements under way and leaves the group. Settle what you have received
   * first: the rest comes back when its invisible time is over.
   */
  override shutdown(): Promise<void> {
    return super.shutdown();
  }
}
