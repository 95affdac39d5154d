import type { PullResult } from '../../client/queue-api';
import type { MessageSelector } from '../../protocol/selector';
import type { Member } from '../group/member';
import type { Budget } from './budget';
import type { ProcessQueue } from './process-queue';
import { PullLoop, type PullLoopOptions } from './pull-loop';
import { isUnknownSubscription } from './pull-refusals';
import { PullWindow } from './pull-window';
import { Stride } from './stride';

/** A 5.x broker that limits the reading of cold data holds a lite pull consumer's pull for 3 to 8 s. */
const COLD_HOLD_MS = 8000;

export interface PullHandlers extends Pick<
  PullLoopOptions,
  'onJump' | 'onPastEnd' | 'onExpired' | 'onUnanswered' | 'onFailure' | 'onRecovery'
> {
  /** What a pull, and the reply to a long poll, have to wait for. If that fails, so does the pull. */
  readonly pendingCheck: () => Promise<void> | undefined;
}

/** Connects a consumer's pull loops to its brokers, and holds what they share. */
export class PullAPIWrapper {
  /** How many messages may wait per queue. */
  #threshold: number;
  /** The most messages that are taken out at once. */
  #demand: number;
  readonly #member: Member;
  readonly #budget: Budget;
  /** By address, since the brokers behind a proxy share one connection. */
  readonly #windows = new Map<string, PullWindow>();

  constructor(member: Member, budget: Budget) {
    this.#member = member;
    this.#budget = budget;
    this.#demand = member.traits.takeSize;
    this.#threshold = member.config.pullThresholdForQueue;
  }

  /** Notes that up to `most` messages are taken at once, and perhaps no fewer than `least`. True if that raises a limit. */
  expect(least: number, most: number): boolean {
    if (least <= this.#threshold && most <= this.#demand) return false;
    this.#threshold = Math.max(this.#threshold, least);
    this.#demand = Math.max(this.#demand, most);
    return true;
  }

  createLoop(queue: ProcessQueue, selector: MessageSelector, handlers: PullHandlers): PullLoop {
    const { instance, config, subscriptions, traits, heartbeats } = this.#member;
    const [budget, isLitePull] = [this.#budget, traits.consumeType === 'CONSUME_ACTIVELY'];
    const { consumerGroup, requestTimeoutMs } = config;
    const inline = config.postSubscriptionWhenPull || subscriptions.assigned !== undefined;
    const address = instance.routes.addressesOf(queue.queue.brokerName)[0] ?? '';
    const window = this.#windows.get(address) ?? new PullWindow();
    this.#windows.set(address, window);
    const stride = new Stride(traits.pullSize, selector.expression !== '*');
    const timeoutFor = (shortMs = Infinity): number => {
      // Only a proxy drops replies. A broker's late reply to a lite pull is worth waiting for.
      const mayBeHeld = isLitePull && (shortMs === Infinity || !instance.transport.isProxy(address));
      return mayBeHeld ? requestTimeoutMs + COLD_HOLD_MS : Math.min(shortMs, requestTimeoutMs);
    };
    const pull: PullLoopOptions['pull'] = ({ offset, maxMessages, holdMs, brokerId, timeoutMs }) =>
      instance.queues.pull({
        consumerGroup,
        queue: queue.queue,
        offset,
        maxMessages,
        holdMs,
        selector,
        subVersion: inline ? undefined : subscriptions.version,
        brokerId,
        timeoutMs: timeoutFor(timeoutMs),
      });
    // A long poll goes on when its topic is deleted, and is then answered from the new topic.
    const checked = (reply: PullResult): PullResult | Promise<PullResult> =>
      (reply.status === 'READ' ? handlers.pendingCheck()?.then(() => reply) : undefined) ?? reply;
    return new PullLoop({
      ...handlers,
      queue,
      budget,
      window,
      stride,
      // A round trip's worth is enough. More would only fall out of the processor's cache while it waits.
      threshold: () =>
        Math.min(
          this.#threshold,
          2 * this.#demand + (window.size * stride.replyMessages) / Math.max(1, budget.holders),
        ),
      pull: (order) => {
        const reply =
          handlers.pendingCheck()?.then(() => {
            queue.stopping.throwIfAborted();
            return pull(order);
          }) ?? pull(order);
        return order.holdMs > 0 ? reply.then(checked) : reply;
      },
      onFailure: (error) => {
        if (isUnknownSubscription(error)) void heartbeats.send();
        handlers.onFailure(error);
      },
    });
  }
}
