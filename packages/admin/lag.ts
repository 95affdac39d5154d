import { AccessDeniedError } from '../client/errors';
import { fanOut } from '../support/fan-out';
import { compareQueues, type MessageQueue, queueKey } from '../protocol/message-queue';
import { isRetryTopic } from '../protocol/names';
import { quote, RocketMQError } from '../support/errors';
import { wallClock } from '../support/time';
import { type AdminContext, readQueuesOf } from './admin-context';
import { type GroupView, heldOf, isPopRetries, offsetReached, ownersOf } from './group-view';
import { firstStored } from './queue-scan';

/** How far a group is behind on one queue. */
export interface QueueLag extends MessageQueue {
  /** The offset that the next message will get. */
  readonly brokerOffset: number;
  /** The group's committed offset, or 0 with none. A running member's own store counts; in broadcast, the one furthest behind. */
  readonly consumerOffset: number;
  /** How many stored messages lie between the two, whether or not the group's filter matches them. */
  readonly lag: number;
  /** How long ago the oldest of those was stored. Undefined when there is none, and for POP retries. */
  readonly ageMs: number | undefined;
  /** The client id of the member that owns the queue. In broadcast, of the one that is furthest behind. */
  readonly owner: string | undefined;
  /** Only for a queue that running members pop: how many messages they hold. `lag` does not count those. */
  readonly held?: number;
}

/** As `measureLag`, but it warns or rejects when a topic cannot be measured. */
export async function requireLag(context: AdminContext, view: GroupView, topic?: string): Promise<QueueLag[]> {
  const rows = await measureLag(context, view, topic);
  const expected = topic === undefined ? view.subscriptions.map((it) => it.topic) : [topic];
  const missing = expected.filter((name) => !rows.some((row) => row.topic === name));
  if (rows.some((row) => !isRetryTopic(row.topic)) || (rows.length > 0 && missing.length === 0)) {
    for (const name of missing)
      context.logger.warn({ topic: name }, `The topic ${quote(name)} has no queue that can be read, and is left out.`);
    return rows;
  }
  for (const name of missing) await readQueuesOf(context, name);
  const message = `No queue that ${quote(view.group)} reads is on a broker with a master, so its lag is unknown. Its topics may not exist.`;
  throw new RocketMQError('NO_BROKER', message, { retriable: true });
}

/** Without `topic`: every topic on which the group has an offset or a subscription. */
export async function measureLag(context: AdminContext, view: GroupView, topic?: string): Promise<QueueLag[]> {
  const { groups, routes } = context.instance;
  const asked = topic === undefined ? view.brokerNames : [];
  const stored = (await fanOut(asked, (name) => groups.progress(name, view.group))).flat();
  const topics =
    topic === undefined ? [...stored.map((it) => it.queue), ...view.subscriptions].map((it) => it.topic) : [topic];
  const queues = await fanOut(new Set(topics), async (name) => {
    // The name servers hear of a POP retry topic up to 30 s after its broker has made it.
    const listed = isPopRetries(view, name) ? stored.map((it) => it.queue).filter((it) => it.topic === name) : [];
    return listed.length > 0 ? listed : ((await routes.refresh(name))?.readQueues ?? []);
  });
  const known = new Map(stored.map((progress) => [queueKey(progress.queue), progress]));

  const reachable = queues.flat().filter(({ brokerName }) => view.brokerNames.includes(brokerName));
  const rows = await fanOut(reachable, async (queue) => {
    const [owner] = ownersOf(view, queue);
    const { brokerOffset, consumerOffset: committed } =
      known.get(queueKey(queue)) ?? (await progressOn(context, view, queue));
    const consumerOffset = offsetReached(view, queue, committed);
    const held = heldOf(view, queue);
    const row = { ...queue, brokerOffset, consumerOffset, owner: owner?.clientId, ...(held !== undefined && { held }) };
    if (isPopRetries(view, queue.topic)) {
      // ACL 2.0 lets it be read only under a group name of its own, and reading would create that group.
      const from = Math.max(consumerOffset, await context.instance.queues.minOffset(queue));
      return { ...row, lag: Math.max(0, brokerOffset - from), ageMs: undefined };
    }
    // What has expired is no longer waiting.
    const oldest = await firstStored(context, queue, { from: consumerOffset, to: brokerOffset }).catch(
      (error: unknown) => {
        // A retry topic is read under the group's own name, and the group may be forbidden to consume.
        if (!(error instanceof AccessDeniedError && isRetryTopic(queue.topic))) throw error;
        return { queueOffset: consumerOffset, storeTimestamp: undefined };
      },
    );
    const lag = oldest ? brokerOffset - oldest.queueOffset : 0;
    const ageMs = oldest?.storeTimestamp === undefined ? undefined : Math.max(0, wallClock() - oldest.storeTimestamp);
    return { ...row, lag, ageMs };
  });
  return rows.filter((row) => row.topic === topic || !isUnusedRetryQueue(row)).sort(compareQueues);
}

/** A broker lists the retry topic of every group that keeps notes there, also of one that never reads it. */
function isUnusedRetryQueue({ topic, brokerOffset, owner }: QueueLag): boolean {
  return isRetryTopic(topic) && brokerOffset === 0 && owner === undefined;
}

async function progressOn(
  { instance: { queues } }: AdminContext,
  { group }: GroupView,
  queue: MessageQueue,
): Promise<Pick<QueueLag, 'brokerOffset' | 'consumerOffset'>> {
  const [{ offset = 0 }, brokerOffset] = await Promise.all([queues.committed(group, queue), queues.maxOffset(queue)]);
  return { brokerOffset, consumerOffset: offset };
}
