import { AccessDeniedError } from '../client/errors';
import type { Routes, TopicRoute } from '../client/routes';
import { AUTO_CREATE_QUEUES } from '../client/send-api';
import { compareQueues, type MessageQueue } from '../protocol/message-queue';
import { AUTO_CREATE_TOPIC } from '../protocol/names';
import { quote, RocketMQError } from '../support/errors';

/** What a producer needs of a topic's route. `writeQueues` is empty if the topic is read-only. */
export type PublishRoute = Pick<TopicRoute, 'writeQueues' | 'readOnlyBrokers' | 'orderedQueues'>;

/** For a topic that does not exist, it has the queues that a first send would create. */
export async function fetchPublishRoute(routes: Routes, topic: string): Promise<PublishRoute> {
  const route = await routes.lookUp(topic);
  if (route?.writeQueues.length === 0 && route.readOnlyBrokers.length < route.queueCounts.length) {
    const message = `The topic ${quote(topic)} has no queue to write to, because its masters are down.`;
    throw new RocketMQError('NO_WRITABLE_QUEUE', message, { retriable: true });
  }
  if (route) return route;
  const template = await routes.lookUp(AUTO_CREATE_TOPIC).catch((error: unknown) => {
    if (!(error instanceof AccessDeniedError)) throw error;
  });
  const queues = template?.writeQueues.filter(({ queueId }) => queueId < AUTO_CREATE_QUEUES) ?? [];
  if (queues.length === 0) throw await routes.explainMissing(topic);
  const writeQueues = queues.map((queue) => Object.freeze({ ...queue, topic }));
  return { writeQueues, readOnlyBrokers: [], orderedQueues: undefined };
}

/** Brokers accept a send to a read-only topic. Only clients enforce the permission. */
export function readOnlyError(topic: string, brokerName?: string): RocketMQError {
  const where = brokerName === undefined ? '' : ` on ${quote(brokerName)}`;
  const message = `The topic ${quote(topic)} is read-only${where}. Check its perm, and the broker's brokerPermission.`;
  return new RocketMQError('NO_WRITABLE_QUEUE', message, { retriable: true });
}

/** Long enough for a broker to restart, and short enough to follow one that has left for good. */
const ABSENCE_MS = 5 * 60_000;

/**
 * The list that sharding keys and selectors choose from. A broker that drops out of the route keeps its queues in the
 * list for a while: a shorter list would send nearly every key to another queue, ahead of its earlier messages.
 */
export class ShardList {
  #queues: readonly MessageQueue[] = [];
  readonly #absentSince = new Map<string, number>();

  get queues(): readonly MessageQueue[] {
    return this.#queues;
  }

  update(live: readonly MessageQueue[], time: number): void {
    const present = new Set(live.map((queue) => queue.brokerName));
    for (const brokerName of present) this.#absentSince.delete(brokerName);
    const kept = this.#queues.filter(({ brokerName }) => {
      if (present.has(brokerName)) return false;
      const since = this.#absentSince.get(brokerName) ?? time;
      this.#absentSince.set(brokerName, since);
      return time - since < ABSENCE_MS;
    });
    this.#queues = Object.freeze([...live, ...kept].sort(compareQueues));
  }
}
