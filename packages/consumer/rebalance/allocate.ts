import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import type { Namespace } from '../../protocol/names';
import { toRocketMQError } from '../../remoting/errors';
import type { AllocateMessageQueueStrategy } from './strategies';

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
export function allocate({
  strategy,
  namespace,
  consumerGroup,
  clientId,
  queues,
  clientIds,
}: AllocationRequest): MessageQueue[] {
  // Strategies see names as Java members see them, since some hash the topic.
  const wireQueues = queues.map((queue) => namespace.wrapQueue(queue));
  const shareOf = (id: string, ids: readonly string[]): string[] => {
    try {
      const share = strategy.allocate(namespace.wrap(consumerGroup), id, [...wireQueues], [...ids]);
      return share.map((queue) => queueKey(namespace.wrapQueue(queue)));
    } catch (error) {
      throw toRocketMQError(error, 'ALLOCATION_FAILED', 'allocateMessageQueueStrategy failed');
    }
  };
  const mine = new Set(shareOf(clientId, clientIds));

  // A connection of ours that died unnoticed stays listed for two minutes, and nobody else takes the share set aside for it.
  const first = clientIds.indexOf(clientId);
  if (clientIds.lastIndexOf(clientId) > first) {
    const taken = new Set([...new Set(clientIds)].flatMap((id) => shareOf(id, clientIds)));
    const aliased = clientIds.map((id, index) => (id === clientId && index > first ? `${id}#${index}` : id));
    const ghosts = aliased.filter((id, index) => id !== clientIds[index]);
    for (const key of ghosts.flatMap((id) => shareOf(id, aliased))) if (!taken.has(key)) mine.add(key);
  }
  return queues.filter((queue) => mine.has(queueKey(namespace.wrapQueue(queue))));
}
