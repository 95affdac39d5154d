import { fanOut } from '../../client/fan-out';
import { compareQueues, type MessageQueue, queueKey } from '../../protocol/message-queue';
import { wallClock } from '../../remoting/time';
import type { AdminContext } from './admin-context';
import type { GroupView } from './group-view';
import { firstStored } from './queue-scan';

/** How far a group is behind on one queue. */
export interface QueueLag extends MessageQueue {
  /** The offset that the next message will get. */
  readonly brokerOffset: number;
  /** The group's committed offset, or 0 with none. In broadcast, that of the member which is furthest behind. */
  readonly consumerOffset: number;
  /** How many stored messages lie between the two, whether or not the group's filter matches them. */
  readonly lag: number;
  /** How long ago the oldest of those was stored. Undefined when there is none. */
  readonly ageMs: number | undefined;
  /** The client id of the member that owns the queue. In broadcast, of the one that is furthest behind. */
  readonly owner: string | undefined;
}

/** For each queue, the members that say they own it, the one that is furthest behind first. */
export function ownersOf({ members }: GroupView): Map<string, { clientId: string; offset: number }[]> {
  const owners = new Map<string, { clientId: string; offset: number }[]>();
  for (const { clientId, queues = [] } of new Map(members.map((member) => [member.clientId, member])).values()) {
    for (const queue of queues) {
      const list = [...(owners.get(queueKey(queue)) ?? []), { clientId, offset: queue.offset }];
      owners.set(
        queueKey(queue),
        list.sort((a, b) => a.offset - b.offset),
      );
    }
  }
  return owners;
}

/** Without `topic`: every topic on which the group has an offset or a subscription. */
export async function measureLag(context: AdminContext, view: GroupView, topic?: string): Promise<QueueLag[]> {
  const { groups, routes } = context.instance;
  const stored = await fanOut(topic === undefined ? view.brokerNames : [], (name) => groups.progress(name, view.group));
  const topics = topic ?? [
    ...stored.flat().map(({ queue }) => queue.topic),
    ...view.subscriptions.map((it) => it.topic),
  ];
  const queues = await fanOut(new Set([topics].flat()), async (name) => (await routes.refresh(name))?.readQueues ?? []);
  const known = new Map(stored.flat().map((progress) => [queueKey(progress.queue), progress]));
  const owners = ownersOf(view);

  const reachable = queues.flat().filter(({ brokerName }) => view.brokerNames.includes(brokerName));
  const rows = await fanOut(reachable, async (queue) => {
    const [owner] = owners.get(queueKey(queue)) ?? [];
    const { brokerOffset, consumerOffset: committed } =
      known.get(queueKey(queue)) ?? (await progressOn(context, view, queue));
    const consumerOffset = Math.max(0, view.broadcasts && owner ? owner.offset : committed);
    // What has expired is no longer waiting.
    const oldest = await firstStored(context, queue, { from: consumerOffset, to: brokerOffset });
    const lag = oldest ? brokerOffset - oldest.queueOffset : 0;
    const ageMs = oldest && Math.max(0, wallClock() - oldest.storeTimestamp);
    return { ...queue, brokerOffset, consumerOffset, lag, ageMs, owner: owner?.clientId };
  });
  return rows.sort(compareQueues);
}

async function progressOn(
  { instance: { queues } }: AdminContext,
  { group }: GroupView,
  queue: MessageQueue,
): Promise<Pick<QueueLag, 'brokerOffset' | 'consumerOffset'>> {
  const [{ offset = 0 }, brokerOffset] = await Promise.all([queues.committed(group, queue), queues.maxOffset(queue)]);
  return { brokerOffset, consumerOffset: offset };
}

/** Whether the brokers have ever heard of the group. Asking creates nothing. */
export async function isKnown({ instance }: AdminContext, view: GroupView): Promise<boolean> {
  if (view.members.length > 0) return true;
  return (await fanOut(view.brokerNames, (name) => instance.groups.progress(name, view.group))).flat().length > 0;
}
