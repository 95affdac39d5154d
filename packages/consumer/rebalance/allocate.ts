import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { type Namespace, retryTopicOf } from '../../protocol/names';
import { toRocketMQError } from '../../remoting/errors';
import {
  AllocateMessageQueueAveragely,
  AllocateMessageQueueByConfig,
  AllocateMessageQueueByMachineRoom,
  type AllocateMessageQueueStrategy,
} from './strategies';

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
  const chosen = queues[0]?.topic === retryTopicOf(consumerGroup) ? forRetries(strategy) : strategy;
  const shareOf = (id: string, ids: readonly string[]): string[] => {
    try {
      const share = chosen.allocate(namespace.wrap(consumerGroup), id, [...wireQueues], [...ids]);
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

/** Two strategies can leave queues to nobody. A retry may be stored on any broker, so each retry queue needs an owner. */
function forRetries(strategy: AllocateMessageQueueStrategy): AllocateMessageQueueStrategy {
  // A member knows only its own list, so it cannot tell which retry queues the others have listed.
  if (strategy instanceof AllocateMessageQueueByConfig) return evenly;
  if (!(strategy instanceof AllocateMessageQueueByMachineRoom)) return strategy;
  return {
    name: strategy.name,
    allocate(group, clientId, queues, clientIds) {
      const inRooms = new Set(strategy.allocate(group, clientId, queues, [clientId]));
      const outside = queues.filter((queue) => !inRooms.has(queue));
      return [
        ...strategy.allocate(group, clientId, queues, clientIds),
        ...evenly.allocate(group, clientId, outside, clientIds),
      ];
    },
  };
}
