import { compareText, type MessageQueue, queueKey } from '../../protocol/message-queue';
import { quote } from '../../support/errors';
import { implementing, listOf, refuse, text } from '../../support/options';
import type { AllocateMessageQueueStrategy } from './allocate-strategy';

/** `room@name`. Java's split drops empty parts at the end. */
const BROKER_IN_ROOM = /^([^@]*)@[^@]+@*$/;

/** Shares out only the queues of brokers named `room@name` whose room is one of `rooms`. */
export class AllocateMessageQueueByMachineRoom implements AllocateMessageQueueStrategy {
  readonly name = 'MACHINE_ROOM';
  readonly #rooms: ReadonlySet<string | undefined>;

  constructor(rooms: readonly string[] | ReadonlySet<string>) {
    this.#rooms = new Set(listOf(roomName)(rooms, 'rooms'));
    if (this.#rooms.size === 0) refuse('The number of rooms', '1 or more', 0);
  }

  allocate(
    _group: string,
    clientId: string,
    queues: readonly MessageQueue[],
    clientIds: readonly string[],
  ): MessageQueue[] {
    const index = clientIds.indexOf(clientId);
    if (index < 0) return [];
    const eligible = queues.filter(({ brokerName }) => this.#rooms.has(BROKER_IN_ROOM.exec(brokerName)?.[1]));
    const share = Math.floor(eligible.length / clientIds.length);
    const spare = share * clientIds.length + index;
    return [...eligible.slice(index * share, (index + 1) * share), ...eligible.slice(spare, spare + 1)];
  }
}

function roomName(value: unknown, name: string): string {
  const room = text(value, name);
  return room.includes('@') ? refuse(name, 'the part of a broker name before "@"', room) : room;
}

/** Names the room of each broker and member. Every member must get the same answers. */
export interface MachineRoomResolver {
  brokerDeployIn(queue: MessageQueue): string;
  consumerDeployIn(clientId: string): string;
}

/** Shares each room's queues among that room's members by `strategy`; those of a room with no member, among all. */
export class AllocateMachineRoomNearby implements AllocateMessageQueueStrategy {
  readonly name: string;
  readonly #strategy: AllocateMessageQueueStrategy;
  readonly #resolver: MachineRoomResolver;

  constructor(strategy: AllocateMessageQueueStrategy, resolver: MachineRoomResolver) {
    this.#strategy = implementing<AllocateMessageQueueStrategy>('allocate')(strategy, 'strategy');
    this.#resolver = implementing<MachineRoomResolver>('brokerDeployIn', 'consumerDeployIn')(resolver, 'resolver');
    this.name = `MACHINE_ROOM_NEARBY-${strategy.name}`;
  }

  allocate(
    group: string,
    clientId: string,
    queues: readonly MessageQueue[],
    clientIds: readonly string[],
  ): MessageQueue[] {
    if (!clientIds.includes(clientId)) return [];
    const roomOfMember = (id: string): string =>
      text(this.#resolver.consumerDeployIn(id), `The room of member ${quote(id)}`);
    const members = groupBy(clientIds, roomOfMember);
    const rooms = groupBy(queues, (queue) =>
      text(this.#resolver.brokerDeployIn(queue), `The room of queue ${quote(queueKey(queue))}`),
    );
    const home = roomOfMember(clientId);
    const unattended = [...rooms.keys()].filter((room) => !members.has(room)).sort(compareText);
    return [home, ...unattended].flatMap((room) => {
      const inRoom = rooms.get(room);
      return inRoom ? this.#strategy.allocate(group, clientId, inRoom, members.get(room) ?? clientIds) : [];
    });
  }
}

function groupBy<T>(items: readonly T[], keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key) ?? [];
    group.push(item);
    groups.set(key, group);
  }
  return groups;
}
