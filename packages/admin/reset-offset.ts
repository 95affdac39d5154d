import { FinishedNotes } from '../consumer/offsets/finished-notes';
import { GroupNotes } from '../consumer/offsets/group-notes';
import { readResetBody } from '../client/consumer-requests';
import { fanOut } from '../support/fan-out';
import { ResponseCode, VERSION_5 } from '../protocol/codes';
import { int } from '../protocol/fields';
import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { Requests } from '../protocol/requests';
import { InvalidArgumentError, quote, RocketMQError } from '../support/errors';
import { type AdminContext, offsetOf, type Position, selectQueues } from './admin-context';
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

/** The options of `MQAdmin.resetOffset`. */
export interface ResetOptions {
  /** Which queues to move. Default: all. */
  readonly queues?: ((queue: MessageQueue) => boolean) | undefined;
  /** Says what would change, and changes nothing. */
  readonly dryRun?: boolean | undefined;
}

export async function planReset(
  context: AdminContext,
  view: GroupView,
  topic: string,
  position: Position | number,
  wanted: (queue: MessageQueue) => boolean,
): Promise<OffsetChange[]> {
  const queues = await selectQueues(context, topic, wanted);
  if (typeof position === 'number' && queues.length > 1) {
    const message = `An offset belongs to one queue, and ${queues.length} queues of ${quote(topic)} are selected.`;
    throw new InvalidArgumentError(`${message} Name one queue, with its broker.`);
  }
  return fanOut(queues, async (queue) => {
    const { offset: from = 0, exact: isV5 } = await context.instance.queues.committed(view.group, queue);
    if (view.broadcasts && isV5) {
      const problem = `${quote(view.group)} broadcasts, and a 5.x broker would reset just one of its members.`;
      throw new RocketMQError('NOT_SUPPORTED', `${problem} Change the members' own offset stores instead.`);
    }
    if (typeof position !== 'number') return { ...queue, from, to: await offsetOf(context, queue, position) };
    const [min, max] = [await offsetOf(context, queue, 'begin'), await offsetOf(context, queue, 'end')];
    if (position >= min && position <= max) return { ...queue, from, to: position };
    throw new InvalidArgumentError(
      `The offset ${position} is outside ${quote(queueKey(queue))}, which runs from ${min} to ${max}.`,
    );
  });
}

export async function applyReset(
  context: AdminContext,
  view: GroupView,
  changes: readonly OffsetChange[],
): Promise<void> {
  const { group } = view;
  await fanOut(new Set(changes.map((change) => change.brokerName)), async (brokerName) => {
    const own = changes.filter((change) => change.brokerName === brokerName);
    await fanOut(own, (queue) => forgetFinished(context, view.group, queue));
    for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) if (await resetOn(context, view, own)) return;
    const message = `The members of ${quote(group)} kept committing over the reset on ${quote(brokerName)}.`;
    throw new RocketMQError('RESET_OVERTAKEN', `${message} Try again, or stop them first.`, { retriable: true });
  });
}

/** A group that orders by key may have left a list of messages to skip. After a reset they must come again. */
async function forgetFinished({ instance }: AdminContext, group: string, queue: OffsetChange): Promise<void> {
  const notes = new FinishedNotes(new GroupNotes(instance, group), queue);
  if ((await notes.readHeader()) !== 0) await notes.remove();
}

/**
 * Stores the offsets, which is all that a stopped group needs, and then has the broker tell the members.
 *
 * A broker that resets on its own side (5.2 and later) takes the queue and offset from the request. Any other ignores
 * both, and its search by time is inexact. Asked for the end, unforced, it announces what is committed on every queue:
 * these very offsets, unless a member has committed in between, and then the result is false.
 */
async function resetOn(
  { instance }: AdminContext,
  { group, members }: GroupView,
  changes: readonly OffsetChange[],
): Promise<boolean> {
  const offsets = changes.map((change) => ({ queue: change, offset: change.to }));
  await instance.queues.commit(group, offsets);
  // A 4.x broker only tells members, and refuses the request if the group has no offset on one of its queues.
  if (members.length === 0 && changes[0] && (await instance.sender.version(changes[0])) < VERSION_5) return true;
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
