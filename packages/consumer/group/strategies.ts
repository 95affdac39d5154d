/** The built-in strategies. Each gives what the Java class of its name gives, so a group can mix both clients. */
import type { MessageQueue } from '../../protocol/message-queue';
import { queueRule } from '../../protocol/names';
import { listOf } from '../../support/options';
import type { AllocateMessageQueueStrategy } from './allocate-strategy';

export type { AllocateMessageQueueStrategy } from './allocate-strategy';
export { AllocateMessageQueueConsistentHash, type HashFunction } from './consistent-hash';
export { AllocateMachineRoomNearby, AllocateMessageQueueByMachineRoom, type MachineRoomResolver } from './machine-room';

/** The default: each member takes one run of neighbouring queues, and the first members take what is left over. */
export class AllocateMessageQueueAveragely implements AllocateMessageQueueStrategy {
  readonly name = 'AVG';

  allocate(
    _group: string,
    clientId: string,
    queues: readonly MessageQueue[],
    clientIds: readonly string[],
  ): MessageQueue[] {
    const index = clientIds.indexOf(clientId);
    if (index < 0) return [];
    const share = Math.floor(queues.length / clientIds.length);
    const startOf = (member: number): number => member * share + Math.min(member, queues.length % clientIds.length);
    return queues.slice(startOf(index), startOf(index + 1));
  }
}

/** Deals the queues out in turn, which spreads each member over the brokers. */
export class AllocateMessageQueueAveragelyByCircle implements AllocateMessageQueueStrategy {
  readonly name = 'AVG_BY_CIRCLE';

  allocate(
    _group: string,
    clientId: string,
    queues: readonly MessageQueue[],
    clientIds: readonly string[],
  ): MessageQueue[] {
    const index = clientIds.indexOf(clientId);
    return queues.filter((_, position) => position % clientIds.length === index);
  }
}

/** Takes the given queues whoever else is in the group. Nobody consumes a queue that no member lists. */
export class AllocateMessageQueueByConfig implements AllocateMessageQueueStrategy {
  readonly name = 'CONFIG';
  readonly #queues: readonly MessageQueue[];

  constructor(queues: Iterable<MessageQueue>) {
    this.#queues = listOf(queueRule)(queues, 'queues');
  }

  allocate(): MessageQueue[] {
    return [...this.#queues];
  }
}
