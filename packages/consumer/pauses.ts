import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { isRetryTopic, queueRule, topicRule } from '../protocol/names';

/** A topic, a queue, or a list of either. */
export type TopicsOrQueues = string | MessageQueue | readonly (string | MessageQueue)[];

/** Which queues are paused. It is kept by name, so it holds for queues that are gained later. */
export class Pauses {
  #all = false;
  /** By topic and by queue key. The most specific entry decides. */
  readonly #overrides = new Map<string, boolean>();

  set(paused: boolean, targets: TopicsOrQueues | undefined): void {
    if (targets === undefined) {
      this.#all = paused;
      this.#overrides.clear();
      return;
    }
    const keys = [targets]
      .flat()
      .map((target) =>
        typeof target === 'string' ? topicRule(target, 'The topic') : queueKey(queueRule(target, 'The queue')),
      );
    // A topic's entry replaces those of its queues.
    const named = new Set(keys);
    for (const key of this.#overrides.keys()) if (named.has(key.replace(/@.*/s, ''))) this.#overrides.delete(key);
    for (const key of keys) this.#overrides.set(key, paused);
  }

  covers(queue: MessageQueue): boolean {
    const own = this.#overrides.get(queueKey(queue)) ?? this.#overrides.get(queue.topic);
    if (own !== undefined || !isRetryTopic(queue.topic)) return own ?? this.#all;
    // The retry queue serves every topic, so it runs as long as any does.
    return this.#all && ![...this.#overrides.values()].includes(false);
  }

  /** Whether a whole topic is paused, which also holds back its retries. */
  coversTopic(topic: string): boolean {
    return this.#overrides.get(topic) ?? this.#all;
  }
}
