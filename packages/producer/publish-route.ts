import { AccessDeniedError, TopicNotFoundError } from '../client/errors';
import type { Routes } from '../client/routes';
import { AUTO_CREATE_QUEUES } from '../client/send-api';
import type { MessageQueue } from '../protocol/message-queue';
import { AUTO_CREATE_TOPIC } from '../protocol/names';
import { quote, RocketMQError } from '../remoting/errors';

/** The queues that take a topic's messages. For a topic that does not exist, those that a first send would create. */
export async function fetchWriteQueues(routes: Routes, topic: string): Promise<readonly MessageQueue[]> {
  const route = await routes.refresh(topic);
  if (route?.writeQueues.length === 0) {
    const message = `The topic ${quote(topic)} has no queue to write to: it is read-only, or its masters are down.`;
    throw new RocketMQError('NO_WRITABLE_QUEUE', message, { retriable: true });
  }
  if (route) return route.writeQueues;
  const template = await routes.refresh(AUTO_CREATE_TOPIC).catch((error: unknown) => {
    if (!(error instanceof AccessDeniedError)) throw error;
  });
  const queues = template?.writeQueues.filter(({ queueId }) => queueId < AUTO_CREATE_QUEUES) ?? [];
  if (queues.length === 0) throw new TopicNotFoundError(topic);
  return queues.map((queue) => Object.freeze({ ...queue, topic }));
}
