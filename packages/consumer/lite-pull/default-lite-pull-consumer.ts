import type { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import type { SelectorInput } from '../../protocol/selector';
import { Consumer } from '../consumer';
import { DefaultLitePullConsumerImpl, type SeekTarget } from './default-lite-pull-consumer-impl';
import type { LitePullConsumerOptions, PollOptions } from './lite-pull-options';
import { iterate } from './message-iterator';

/** Pulls messages in the background, and gives them out when you ask, by `poll()` or `for await`. */
export class DefaultLitePullConsumer extends Consumer implements AsyncIterable<MessageExt> {
  readonly #impl: DefaultLitePullConsumerImpl;

  /** The options are checked by `start()`. */
  constructor(options: LitePullConsumerOptions) {
    super();
    this.#impl = new DefaultLitePullConsumerImpl(this, options);
  }

  /** @internal */
  protected get impl(): DefaultLitePullConsumerImpl {
    return this.#impl;
  }

  /**
   * Adds a topic whose queues the group shares out, or changes its selector while running.
   * @param selector tags such as `'paid || refunded'`, or a `MessageSelector`. Default: every message.
   */
  subscribe(topic: string, selector?: SelectorInput): void {
    this.#impl.subscribe(topic, selector);
  }

  /** Reads exactly these queues, in place of any assigned before, without joining the group. Offsets are still the group's. */
  assign(queues: readonly MessageQueue[], selector?: SelectorInput): void {
    this.#impl.assign(queues, selector);
  }

  /** The queues that it is reading now. */
  assignment(): MessageQueue[] {
    return this.#impl.assignment();
  }

  /** All the readable queues of a topic. It works before `start()` too. */
  fetchMessageQueues(topic: string): Promise<MessageQueue[]> {
    return this.#impl.fetchQueues(topic);
  }

  /**
   * The next messages, in order within each queue; none at the timeout or after a shutdown. With `autoCommit`, calling
   * it says that the last poll's messages are done.
   */
  async poll(timeoutMsOrOptions?: number | PollOptions): Promise<MessageExt[]> {
    return await this.#impl.poll(timeoutMsOrOptions);
  }

  /**
   * Gives messages one by one until `shutdown()`. It needs `autoCommit: false`: call `ack(message)` when one is done.
   * After a `break` or `throw`, the next loop or poll gets the messages that are not done again.
   */
  [Symbol.asyncIterator](): AsyncIterableIterator<MessageExt, undefined> {
    return iterate(this.#impl.service());
  }

  /**
   * Says that a message is done. The offset is stored within a second, and at shutdown, but never passes an earlier
   * message that is not done. A message of a queue that has since been left or moved is ignored.
   */
  ack(message: MessageExt): void {
    this.#impl.ack(message);
  }

  /**
   * Commits all that was polled, or just these messages, and resolves once the offsets are stored. An offset never
   * passes a polled message that is still uncommitted. Messages of a queue that has since been left or moved are ignored.
   */
  commit(messages?: MessageExt | readonly MessageExt[]): Promise<void> {
    return this.#impl.commit(messages);
  }

  /** The group's stored offset for a queue. Undefined if there is none, though a 4.x broker may say 0 instead. */
  committed(queue: MessageQueue): Promise<number | undefined> {
    return this.#impl.committed(queue);
  }

  /** Makes an owned queue go on from an offset, from the first message at or after a date, or from either end. */
  seek(queue: MessageQueue, target: SeekTarget): Promise<void> {
    return this.#impl.seek(queue, target);
  }

  /** The offset of the first message stored at or after a time, or the end of the queue if there is none. */
  offsetForTimestamp(queue: MessageQueue, time: Date | number | string): Promise<number> {
    return this.#impl.offsetForTimestamp(queue, time);
  }

  /**
   * Stores the offsets of what is done, and leaves the group. It marks no message as done. With `autoCommit`, call
   * `commit()` first, or the last poll comes again. Without it, this waits up to `drainTimeoutMs` for the `ack` or
   * `commit` of the messages that were handed out.
   */
  override shutdown(): Promise<void> {
    return this.#impl.shutdown();
  }

  /** As `shutdown()`, but it waits for no message: the block that worked on them has ended. */
  override [Symbol.asyncDispose](): Promise<void> {
    return this.#impl.dispose();
  }
}
