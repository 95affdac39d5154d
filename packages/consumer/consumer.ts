import { EventEmitter } from 'node:events';
import type { ConsumerImpl, StartOptions } from './consumer-impl';
import type { ConsumerConfig } from './consumer-options';
import type { ConsumerEvents } from './events';
import type { FilterMessageHook } from './filter-hooks';
import type { TopicsOrQueues } from './pauses';
import type { ConsumerStatus } from './status';

/** What the push and lite pull consumers have in common. */
export abstract class Consumer extends EventEmitter<ConsumerEvents> implements AsyncDisposable {
  /** @internal */
  protected abstract get impl(): ConsumerImpl<ConsumerConfig>;

  /** The group it consumes as. */
  get consumerGroup(): string {
    return this.impl.options.consumerGroup;
  }

  /** @internal */
  get namespace(): string | undefined {
    return this.impl.options.namespace ?? this.impl.options.namespaceV2;
  }

  /**
   * Checks the options, joins the group and begins to consume. Once it resolves, no later message is missed. A topic
   * that does not exist yet is only a warning. A consumer is started once; after a failure, create a new one.
   */
  start(options?: StartOptions): Promise<void> {
    return this.impl.start(options);
  }

  /**
   * Waits up to `drainTimeoutMs` for work in progress, commits it and leaves the group. It cancels a start in progress,
   * never rejects, and may be called any number of times.
   */
  shutdown(): Promise<void> {
    return this.impl.shutdown();
  }

  /** Shuts down at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.shutdown();
  }

  /** Stops consuming a topic. Its queues are drained and committed in the background. */
  unsubscribe(topic: string): void {
    this.impl.unsubscribe(topic);
  }

  /** Holds back these topics or queues, or all. The consumer keeps its queues, and the pause covers any that it gains. */
  pause(topicsOrQueues?: TopicsOrQueues): void {
    this.impl.setPaused(true, topicsOrQueues);
  }

  /** Undoes `pause` for these topics or queues, or for all. */
  resume(topicsOrQueues?: TopicsOrQueues): void {
    this.impl.setPaused(false, topicsOrQueues);
  }

  /** Adds a test that each message must pass to be delivered. Returning false drops it, as consumed. */
  registerFilterMessageHook(hook: FilterMessageHook): void {
    this.impl.addFilter(hook);
  }

  /** What the consumer is doing and what is wrong, without a request to anyone. */
  status(): ConsumerStatus {
    return this.impl.status();
  }

  /** @internal Prints the status, and keeps a deep inspection away from the options, which hold secrets. */
  [Symbol.for('nodejs.util.inspect.custom')](): ConsumerStatus {
    return this.status();
  }
}
