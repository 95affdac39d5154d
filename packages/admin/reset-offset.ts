import { readResetBody } from '../client/consumer-requests';
import { fanOut } from '../support/fan-out';
import { ResponseCode } from '../protocol/codes';
import { int } from '../protocol/fields';
import type { MessageQueue } from '../protocol/message-queue';
import { Requests } from '../protocol/requests';
import { quote, RocketMQError } from '../support/errors';
import { type AdminContext, offsetOf, type Position, readQueuesOf } from './admin-context';
import type { GroupView } from './group-view';

/** What a reset does to one queue. */
export interface OffsetChange extends MessageQueue {
  /** The committed offset before, or 0 with none. */
  readonly from: number;
  /** The offset of the next message that the group gets. */
  readonly to: number;
}

const MAX_ATTEMPTS = 10;
const RESET_QUEUE = { ...Requests.resetOffset, fields: { ...Requests.resetOffset.fields, queueId: int, offset: int } };

export async function planReset(
  context: AdminContext,
  view: GroupView,
  topic: string,
  position: Position,
): Promise<OffsetChange[]> {
  return fanOut(await readQueuesOf(context, topic), async (queue) => {
    const { offset: from = 0, exact: isV5 } = await context.instance.queues.committed(view.group, queue);
    if (view.broadcasts && isV5) {
      const problem = `${quote(view.group)} broadcasts, and a 5.x broker would reset just one of its members.`;
      throw new RocketMQError('NOT_SUPPORTED', `${problem} Change the members' own offset stores instead.`);
    }
    return { ...queue, from, to: await offsetOf(context, queue, position) };
  });
}

export async function applyReset(
  context: AdminContext,
  group: string,
  changes: readonly OffsetChange[],
): Promise<void> {
  await fanOut(new Set(changes.map((change) => change.brokerName)), async (brokerName) => {
    const own = changes.filter((change) => change.brokerName === brokerName);
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) if (await resetOn(context, group, own)) return;
    const message = `The members of ${quote(group)} kept committing over the reset on ${quote(brokerName)}.`;
    throw new RocketMQError('RESET_OVERTAKEN', `${message} Try again, or stop them first.`, { retriable: true });
  });
}

/**
 * Stores the offsets, which is all that a stopped group needs, and then has the broker tell the members.
 *
 * A broker that resets on its own side (5.2 and later) takes the queue and offset from the request. Any other ignores
 * both, and its search by time is inexact. Asked for the end, unforced, it announces what is committed on every queue:
 * these very offsets, unless a member has committed in between, and then the result is false.
 */
async function resetOn({ instance }: AdminContext, group: string, changes: readonly OffsetChange[]): Promise<boolean> {
  const offsets = changes.map((change) => ({ queue: change, offset: change.to }));
  await instance.queues.commit(group, offsets);
  const announced = new Map<number, number>();
  for (const { topic, brokerName, queueId, to } of changes) {
    if (announced.has(queueId)) continue;
    const fields = { topic, group, timestamp: -1, isForce: false, queueId, offset: to };
    const reply = await instance.caller.call(brokerName, RESET_QUEUE, fields, {
      accept: [ResponseCode.CONSUMER_NOT_ONLINE],
    });
    if (reply.code === ResponseCode.CONSUMER_NOT_ONLINE) return true;
    for (const [queue, offset] of readResetBody(reply.body)) announced.set(queue.queueId, offset);
  }
  return changes.every(({ queueId, to }) => (announced.get(queueId) ?? to) === to);
}
