import type { SubscriptionData } from '../protocol/bodies';
import type { MessageQueue } from '../protocol/message-queue';
import { MessageSelector, toSubscriptionData } from '../protocol/selector';
import { InvalidArgumentError, quote } from '../support/errors';
import { wallClock } from '../support/time';

export function selectsSame(a: MessageSelector, b: MessageSelector): boolean {
  return a.type === b.type && a.expression === b.expression;
}

/** Before the start, a second selector must not replace the first, whose messages would be committed unseen. */
export function secondSubscription(
  topic: string,
  current: MessageSelector,
  added: MessageSelector,
  advice: string,
): InvalidArgumentError {
  return new InvalidArgumentError(
    `The topic ${quote(topic)} is already subscribed with ${quote(current.expression)}, so ${quote(added.expression)} cannot be added. ${advice}`,
  );
}

/** What a consumer has asked for: its topics with their selectors, or its own choice of queues. */
export class Subscriptions {
  /** Set in assign mode, where the consumer does not join its group. */
  assigned: readonly MessageQueue[] | undefined;
  /** A broker keeps, per group and topic, the subscription with the highest version. */
  version = wallClock();
  readonly #selectors = new Map<string, MessageSelector>();
  #retryTopic: string | undefined;

  get topics(): string[] {
    return [...this.#selectors.keys()];
  }

  /** Without the group's retry topic. */
  get userTopics(): string[] {
    return this.topics.filter((topic) => topic !== this.#retryTopic);
  }

  selectorOf(topic: string): MessageSelector | undefined {
    return this.#selectors.get(topic);
  }

  /** An unchanged selector stays the same object, so that its queues are not restarted. */
  set(topic: string, selector: MessageSelector): void {
    const current = this.#selectors.get(topic);
    if (current && selectsSame(current, selector)) return;
    this.#selectors.set(topic, selector);
    this.renew();
  }

  addRetryTopic(topic: string): void {
    this.#retryTopic = topic;
    this.set(topic, MessageSelector.byTag('*'));
  }

  delete(topic: string): void {
    this.#selectors.delete(topic);
  }

  /** Makes this member's subscriptions the newest. */
  renew(): void {
    this.version = Math.max(this.version + 1, wallClock());
  }

  toData(): SubscriptionData[] {
    return [...this.#selectors].map(([topic, selector]) => toSubscriptionData(topic, selector, this.version));
  }
}
