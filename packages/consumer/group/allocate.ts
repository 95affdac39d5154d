import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { type Namespace, retryTopicOf } from '../../protocol/names';
import { toRocketMQError } from '../../support/errors';
import { AllocateMessageQueueAveragely, type AllocateMessageQueueStrategy } from './strategies';

const evenly = new AllocateMessageQueueAveragely();

export interface AllocationRequest {
  readonly strategy: AllocateMessageQueueStrategy;
  readonly namespace: Namespace;
  readonly consumerGroup: string;
  readonly clientId: string;
  /** One topic's queues, sorted. */
  readonly queues: readonly MessageQueue[];
  /** Sorted, with an id once per connection. */
  readonly clientIds: readonly string[];
}

/** This member's share of a topic's queues. Whatever the strategy returns, the result is among `queues`. */
export function allocate(request: AllocationRequest): MessageQueue[] {
  const { consumerGroup, clientId, queues } = request;
  return queues[0]?.topic === retryTopicOf(consumerGroup) ? shareOfRetries(request) : shareOf(clientId, request);
}

/**
 * A retry may be stored on any broker, so each retry queue needs an owner. What the strategy gives to one member stays
 * there, as Java members expect, and what it gives to nobody is shared evenly.
 */
function shareOfRetries(request: AllocationRequest): MessageQueue[] {
  const { consumerGroup, clientId, queues, clientIds } = request;
  const members = [...new Set(clientIds)];
  const shares = members.map((id) => shareOf(id, request));
  const given = new Set(shares.flat());
  // Shares overlap when the strategy knows only this member's list, and so cannot tell what the others take.
  if (given.size < shares.flat().length) return evenly.allocate(consumerGroup, clientId, queues, members);
  const left = queues.filter((queue) => !given.has(queue));
  const mine = new Set(shares[members.indexOf(clientId)]);
  for (const queue of evenly.allocate(consumerGroup, clientId, left, members)) mine.add(queue);
  return queues.filter((queue) => mine.has(queue));
}

function shareOf(clientId: string, request: AllocationRequest): MessageQueue[] {
  const { strategy, namespace, consumerGroup, queues, clientIds } = request;
  // Strategies see names as Java members see them, since some hash the topic.
  const wireQueues = queues.map((queue) => namespace.wrapQueue(queue));
  const ask = (id: string, ids: readonly string[]): string[] => {
    try {
      const share = strategy.allocate(namespace.wrap(consumerGroup), id, [...wireQueues], [...ids]);
      return share.map((queue) => queueKey(namespace.wrapQueue(queue)));
    } catch (error) {
      throw toRocketMQError(error, 'ALLOCATION_FAILED', 'allocateMessageQueueStrategy failed');
    }
  };
  const mine = new Set(ask(clientId, clientIds));

  // A connection that died unnoticed stays listed for two minutes, and nobody else takes the share set aside for it.
  const first = clientIds.indexOf(clientId);
  if (clientIds.lastIndexOf(clientId) > first) {
    const taken = new Set([...new Set(clientIds)].flatMap((id) => ask(id, clientIds)));
    const aliased = clientIds.map((id, index) => (id === clientId && index > first ? `${id}#${index}` : id));
    const ghosts = aliased.filter((id, index) => id !== clientIds[index]);
    for (const key of ghosts.flatMap((id) => ask(id, aliased))) if (!taken.has(key)) mine.add(key);
  }
  return queues.filter((queue) => mine.has(queueKey(namespace.wrapQueue(queue))));
}
