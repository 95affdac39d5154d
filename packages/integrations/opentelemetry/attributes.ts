import { isDate } from 'node:util/types';
import type { Attributes } from '@opentelemetry/api';
import type { Message } from '../../producer';
import type { MessageExt } from '../../protocol/message-ext';

// Names are written out because the conventions' package marks them as unstable, and advises against importing them.

export const TOPIC = 'messaging.destination.name';
export const PARTITION = 'messaging.destination.partition.id';
export const MESSAGE_ID = 'messaging.message.id';
export const BATCH_SIZE = 'messaging.batch.message_count';

/** What all of a client's spans and metrics have. */
export function clientAttributes(system: string, consumerGroup?: string, namespace?: string): Attributes {
  return {
    'messaging.system': system,
    ...(consumerGroup && { 'messaging.consumer.group.name': consumerGroup }),
    ...(namespace && { 'messaging.rocketmq.namespace': namespace }),
  };
}

export function operationAttributes(name: string, type: 'send' | 'receive' | 'process'): Attributes {
  return { 'messaging.operation.name': name, 'messaging.operation.type': type };
}

/** A queue id alone names a queue on each of the topic's brokers. */
export function partitionOf({ brokerName, queueId }: { brokerName: string; queueId: number }): string {
  return `${brokerName}#${queueId}`;
}

function keyText(key: unknown): string | undefined {
  return typeof key === 'string' || typeof key === 'number' || typeof key === 'bigint' ? String(key) : undefined;
}

/** The message has not been checked yet. The SDK leaves out values that are undefined or of a wrong type. */
export function outgoingAttributes(message: Message, isTransaction: boolean): Attributes {
  const { tags, keys, shardingKey, delayLevel, delayMs, deliverAt } = message;
  const isDelayed = Boolean(delayLevel) || Boolean(delayMs) || deliverAt !== undefined;
  const plainType = shardingKey === undefined ? 'normal' : 'fifo';
  return {
    'messaging.rocketmq.message.type': isTransaction ? 'transaction' : isDelayed ? 'delay' : plainType,
    'messaging.rocketmq.message.tag': tags,
    'messaging.rocketmq.message.keys':
      keys === undefined ? undefined : [keys].flat().flatMap((key) => keyText(key) ?? []),
    'messaging.rocketmq.message.group': keyText(shardingKey),
    'messaging.rocketmq.message.delay_time_level': delayLevel,
    'messaging.rocketmq.message.delivery_timestamp': isDate(deliverAt) ? deliverAt.getTime() : deliverAt,
  };
}

export function incomingAttributes(message: MessageExt): Attributes {
  const { keys } = message;
  return {
    [MESSAGE_ID]: message.msgId,
    [PARTITION]: partitionOf(message.messageQueue),
    'messaging.rocketmq.message.tag': message.tags,
    'messaging.rocketmq.message.keys': keys.length > 0 ? keys : undefined,
    'messaging.rocketmq.message.group': message.shardingKey,
    'rocketmq.message.reconsume_times': message.reconsumeTimes,
  };
}
