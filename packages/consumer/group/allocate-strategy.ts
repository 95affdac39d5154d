import type { MessageQueue } from '../../protocol/message-queue';

/**
 * Decides which of a topic's queues a member consumes. Each member works out its own share, so all must use the same
 * strategy, and it must give the same answer for the same input.
 */
export interface AllocateMessageQueueStrategy {
  readonly name: string;
  /** The queues of `clientId`. `queues` (one topic's) and `clientIds` (the whole group's) arrive sorted. */
  allocate(
    consumerGroup: string,
    clientId: string,
    queues: readonly MessageQueue[],
    clientIds: readonly string[],
  ): readonly MessageQueue[];
}
