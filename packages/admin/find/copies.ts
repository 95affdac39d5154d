import type { MessageExt } from '../../protocol/message-ext';
import { deadLetterTopicOf, retryTopicOf } from '../../protocol/names';
import { Property } from '../../protocol/properties';

/** Where a broker keeps messages that consumers cannot see yet. REAL_TOPIC says where each is going. */
const WAITING_TOPICS = new Map<string, MessageCopy['kind']>([
  ['SCHEDULE_TOPIC_XXXX', 'delayed'],
  ['rmq_sys_wheel_timer', 'delayed'],
  ['RMQ_SYS_TRANS_HALF_TOPIC', 'half'],
  ['TRANS_CHECK_MAX_TIME_TOPIC', 'abandoned'],
]);

/** One stored record of a message. */
export interface MessageCopy {
  /**
   * `stored`: in the topic. `delayed`: waiting for its time. `recalled`: the record that cancels a delayed message. `half`:
   * sent in a transaction. `abandoned`: a half that the broker has stopped checking. `retry` and `dead`: in a group's retry
   * or dead-letter topic.
   */
  readonly kind: 'stored' | 'delayed' | 'recalled' | 'half' | 'abandoned' | 'retry' | 'dead';
  /** The group, for a retry, a delayed retry or a dead letter. */
  readonly group: string | undefined;
  /** The record. Its `messageQueue` and `queueOffset` say where it is. */
  readonly message: MessageExt;
}

/** Knows every topic in which a copy of a topic's message can be. */
export class CopyPlaces {
  readonly #topic: string;
  readonly #groupTopics = new Map<string, Pick<MessageCopy, 'kind' | 'group'>>();

  constructor(topic: string, groups: readonly string[]) {
    this.#topic = topic;
    for (const group of groups) {
      this.#groupTopics.set(deadLetterTopicOf(group), { kind: 'dead', group });
      this.#groupTopics.set(retryTopicOf(group), { kind: 'retry', group });
    }
  }

  get topics(): string[] {
    return [...new Set([this.#topic, ...WAITING_TOPICS.keys(), ...this.#groupTopics.keys()])];
  }

  /** Undefined for a message of another topic, which may have the same key. */
  classify(message: MessageExt): MessageCopy | undefined {
    const { topic } = message.messageQueue;
    const { properties } = message;
    if (topic === this.#topic) return { kind: 'stored', group: undefined, message };
    const waiting = properties.TIMER_DEL_UNIQKEY ? 'recalled' : WAITING_TOPICS.get(topic);
    const target = waiting ? (properties[Property.REAL_TOPIC] ?? '') : topic;
    if (waiting && target === this.#topic) return { kind: waiting, group: undefined, message };
    const place = this.#groupTopics.get(target);
    if (!place || ![message.topic, properties[Property.RETRY_TOPIC]].includes(this.#topic)) return undefined;
    return { kind: waiting ?? place.kind, group: place.group, message };
  }
}
