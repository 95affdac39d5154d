import type { ChannelModel, Message } from 'amqplib';

/** What a quorum queue compares with its delivery limit. Before RabbitMQ 4.3, every earlier delivery counts. */
export const DELIVERY_COUNT = 'x-delivery-count';
/** Since RabbitMQ 4.3, every earlier delivery, including those that do not count towards the limit. */
export const ACQUIRED_COUNT = 'x-acquired-count';

/** On a first delivery, such a header can only have come from the publisher. */
function countIn({ fields, properties }: Message, header: string): number {
  const count: unknown = fields.redelivered ? properties.headers?.[header] : 0;
  return Number.isSafeInteger(count) ? (count as number) : 0;
}

/** How often a message was delivered before. Quorum queues count this. Classic ones only say whether it ever was. */
export function earlierDeliveries(message: Message): number {
  if (!message.fields.redelivered) return 0;
  return Math.max(1, countIn(message, DELIVERY_COUNT), countIn(message, ACQUIRED_COUNT));
}

/** How long to hold a redelivered message before it is requeued again. */
export function requeueDelayOf(
  message: Message,
  config: { requeueDelayMs: number; maxRequeueDelayMs: number },
): number {
  return Math.min(config.maxRequeueDelayMs, config.requeueDelayMs * 2 ** (earlierDeliveries(message) - 1));
}

/** The delivery limit that this broker gives a quorum queue which sets none. */
export function defaultDeliveryLimit({ connection }: ChannelModel): number {
  return Number.parseInt(connection.serverProperties.version, 10) >= 4 ? 20 : Infinity;
}

/**
 * Whether a message has used up three fifths of its deliveries. The rest are a reserve: when many containers die
 * together, the broker hands a message from one to the next, and uses up deliveries that none of them sees.
 */
export function isNearLimit(message: Message, deliveryLimit: number): boolean {
  return countIn(message, DELIVERY_COUNT) >= Math.max(1, Math.floor((deliveryLimit * 3) / 5));
}
