import type { MessageQueue } from '../packages/protocol/message-queue';
import { Property } from '../packages/protocol/properties';
import { javaHash } from '../packages/protocol/selector';
import { InvalidArgumentError, quote } from '../packages/support/errors';
import type { Draft } from './messages';

/** Chooses each published message's queue: the one it names, that of its sharding key, or the topic's next. */
export class QueuePicker {
  readonly #turns = new Map<string, number>();

  pick({ topic, brokerName, queueId, properties }: Draft, all: readonly MessageQueue[]): MessageQueue {
    const queues =
      brokerName === undefined && queueId === undefined
        ? all
        : all.filter((mq) => (brokerName ?? mq.brokerName) === mq.brokerName && (queueId ?? mq.queueId) === mq.queueId);
    const queue =
      queues[queueId === undefined ? this.#turn(topic, properties[Property.SHARDING_KEY]) % queues.length : 0];
    if (queue) return queue;
    const where = brokerName === undefined ? '' : ` on ${quote(brokerName)}`;
    throw new InvalidArgumentError(
      `${quote(topic)} has no queue${queueId === undefined ? '' : ` ${queueId}`}${where}.`,
    );
  }

  #turn(topic: string, shardingKey: string | undefined): number {
    if (shardingKey !== undefined) return Math.abs(javaHash(shardingKey));
    const turn = this.#turns.get(topic) ?? 0;
    this.#turns.set(topic, turn + 1);
    return turn;
  }
}
