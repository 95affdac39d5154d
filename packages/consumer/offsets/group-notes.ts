import { createHash } from 'node:crypto';
import { BrokerError, isRefusal } from '../../client/errors';
import type { MQClientInstance } from '../../client/mq-client-instance';
import { ResponseCode } from '../../protocol/codes';
import type { MessageQueue } from '../../protocol/message-queue';
import { retryTopicOf } from '../../protocol/names';
import { Requests } from '../../protocol/requests';

/** Far above any real queue id. The highest id that is made from it still fits in 31 bits. */
const FIRST_ID = 2 ** 29;
const ID_RANGE = 2 ** 30;

/** Which note: a topic has many, and `index` tells them apart. */
export interface NoteKey {
  readonly brokerName: string;
  readonly topic: string;
  readonly index: number;
}

/**
 * Numbers that a group keeps on a broker about its topics.
 *
 * Each is stored as an offset of the group's retry topic, under a queue id that does not exist. A broker does not check
 * the id, its tools list only real queues, and an ACL treats the retry topic as the group. So a note needs no further
 * right, outlives the topic that it is about, and is deleted together with the group's offsets.
 */
export class GroupNotes {
  readonly retryTopic: string;
  readonly #instance: MQClientInstance;
  readonly #consumerGroup: string;

  constructor(instance: MQClientInstance, consumerGroup: string) {
    this.retryTopic = retryTopicOf(consumerGroup);
    this.#instance = instance;
    this.#consumerGroup = consumerGroup;
  }

  /** 0 if there is none, which is also how 4.x answers. A server that always refuses such requests holds no notes. */
  async read(key: NoteKey): Promise<number> {
    try {
      return (await this.#instance.queues.committed(this.#consumerGroup, this.#placeOf(key))).offset ?? 0;
    } catch (error) {
      const isLasting = error instanceof BrokerError && !error.retriable;
      if (isLasting || isRefusal(error, ResponseCode.TOPIC_NOT_EXIST)) return 0;
      throw error;
    }
  }

  async write(key: NoteKey, value: number): Promise<void> {
    const store = (): Promise<void> =>
      this.#instance.queues.commit(this.#consumerGroup, [{ queue: this.#placeOf(key), offset: value }]);
    try {
      await store();
    } catch (error) {
      if (!isRefusal(error, ResponseCode.TOPIC_NOT_EXIST)) throw error;
      await this.createRetryTopic(key.brokerName);
      await store();
    }
  }

  /**
   * For a broker that gets no heartbeat of the group. On a send-back, a broker creates the group and its retry topic before
   * it looks for the message. So a send-back with an invalid offset does only that.
   */
  async createRetryTopic(brokerName: string): Promise<void> {
    const fields = { offset: '-1', group: this.#consumerGroup, delayLevel: 0, unitMode: false };
    await this.#instance.caller.call(brokerName, Requests.sendBack, fields, { accept: [ResponseCode.SYSTEM_ERROR] });
  }

  #placeOf({ brokerName, topic, index }: NoteKey): MessageQueue {
    const hash = createHash('sha256').update(topic).digest().readUInt32BE(0);
    return { topic: this.retryTopic, brokerName, queueId: FIRST_ID + (hash % ID_RANGE) + index };
  }
}
