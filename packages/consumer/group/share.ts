import { compareQueues, type MessageQueue, queueKey } from '../../protocol/message-queue';
import type { Assignment } from '../../protocol/pop-requests';
import { allocate, type AllocationRequest } from './allocate';

/** How many of the following members have their queues watched. More than one, since a member may have no queue. */
const WATCHED_PEERS = 4;

/** What a member does about one topic. */
export interface Share {
  /** The queues to own. */
  readonly own: readonly MessageQueue[];
  /** The peers' queues whose offsets it watches. */
  readonly watched: readonly MessageQueue[];
  /** The queues to pop, which no member owns. */
  readonly popped?: readonly MessageQueue[];
}

/**
 * What a member does with the queues that were assigned to it.
 * @param allocated the share that the members would agree on by themselves
 */
export function shareOfAssigned(
  assignments: readonly Assignment[],
  request: AllocationRequest,
  allocated: () => Share,
): Share {
  const queuesIn = (wanted: Assignment['mode']): MessageQueue[] =>
    assignments.flatMap(({ messageQueue, mode }) => (mode === wanted ? messageQueue : [])).sort(compareQueues);
  const [own, popped] = [queuesIn('PULL'), queuesIn('POP')];
  // While the broker agrees with the members, they can take over the queues of one that is absent, as they always do.
  const agrees =
    own.length > 0 && own.map(queueKey).join() === [...allocate(request)].sort(compareQueues).map(queueKey).join();
  return agrees ? allocated() : { own, watched: [], popped };
}

/**
 * This member's allocation, and that of the peers that are absent. Absent peers stay in the allocation, as they do in a
 * Java member's, so every member still agrees on the other queues.
 * @param ring the peers that keep a presence lock, beginning with the one after this member
 * @param absentOn the first few of those, as far as they are absent on a broker
 */
export function shareOf(
  request: AllocationRequest,
  ring: readonly string[],
  absentOn: (brokerName: string) => readonly string[],
): Share {
  const brokerNames = new Set(request.queues.map(({ brokerName }) => brokerName));
  const absent = new Map([...brokerNames].map((name) => [name, absentOn(name)]));
  const mostAbsent = Math.max(0, ...[...absent.values()].map(({ length }) => length));
  const own = new Set(allocate(request));
  const watched = new Set<MessageQueue>();
  for (const clientId of ring.slice(0, mostAbsent + WATCHED_PEERS)) {
    for (const queue of request.clientIds.includes(clientId) ? allocate({ ...request, clientId }) : []) {
      if (absent.get(queue.brokerName)?.includes(clientId)) own.add(queue);
      else if (!own.has(queue)) watched.add(queue);
    }
  }
  return { own: request.queues.filter((queue) => own.has(queue)), watched: [...watched] };
}
