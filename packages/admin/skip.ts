import { AdminRequests } from '../protocol/admin-requests';
import { readDirectResult } from '../protocol/bodies-checked';
import type { MessageExt } from '../protocol/message-ext';
import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { retryTopicOf } from '../protocol/names';
import { deadLetterCopyOf } from '../protocol/retry-copy';
import { quote, RocketMQError, TimeoutError } from '../support/errors';
import { type AdminContext, selectQueues } from './admin-context';
import { type GroupView, heldOf, ownersOf, type QueueClaim, selectorOf } from './group-view';
import { firstStored, inflated } from './queue-scan';
import { applyReset } from './reset-offset';

/** A broker waits 10 s for the member. */
const MEMBER_TIMEOUT_MS = 12_000;

/** What a skip did, or would do. */
export interface SkipResult {
  /** The message that goes to the dead letters. */
  readonly message: MessageExt;
  /** The client id of the running member that skips it. Undefined for a stopped group. */
  readonly member: string | undefined;
}

const refusal = (message: string, retriable = false): RocketMQError =>
  new RocketMQError('SKIP_REFUSED', `${message} Nothing was skipped.`, { retriable });

/**
 * Moves the oldest unfinished message of a queue to the dead letters. A running member has to do that itself: only it
 * knows which later messages have finished, and a reset would repeat those.
 */
export async function skip(
  context: AdminContext,
  view: GroupView,
  queue: MessageQueue,
  offset: number,
  dryRun: boolean,
): Promise<SkipResult> {
  await selectQueues(context, queue.topic, (it) => queueKey(it) === queueKey(queue));
  const member = view.members.length > 0 ? findOwner(view, queue) : undefined;
  const message = await requireOldest(context, view, queue, offset);
  if (!dryRun) await (member ? askMember(context, view, member, message) : skipStopped(context, view, message));
  return { message: await inflated(context, message), member: member?.clientId };
}

function findOwner(view: GroupView, queue: MessageQueue): QueueClaim {
  const group = quote(view.group);
  if (view.broadcasts)
    throw refusal(`${group} broadcasts, so each member has its own offsets. Settle the message in the listener.`);
  if (heldOf(view, queue) !== undefined)
    throw refusal(`${group} uses POP, so no member owns the queue. Settle the message in the listener.`);
  const [owner, other] = ownersOf(view, queue);
  const advice = 'Stop the group, skip the message, and start it again.';
  if (!owner || other) {
    const problem = `${other ? 'More than one' : 'No'} member of ${group} says that it owns ${quote(queueKey(queue))}.`;
    throw refusal(`${problem} If members are joining or leaving, try again. Otherwise: ${advice}`, true);
  }
  if (owner.supportsSkip) return owner;
  throw refusal(
    `${quote(owner.clientId)} owns the queue, and its client cannot skip a message while it runs. ${advice}`,
  );
}

/** The message at `offset`, provided that the group has finished everything before it, and not this one. */
async function requireOldest(
  context: AdminContext,
  view: GroupView,
  queue: MessageQueue,
  offset: number,
): Promise<MessageExt> {
  const { queues, groups } = context.instance;
  const [group, key] = [quote(view.group), quote(queueKey(queue))];
  const stored = (await groups.progress(queue.brokerName, view.group)).find(
    (it) => queueKey(it.queue) === queueKey(queue),
  );
  if (!stored && view.members.length === 0) {
    const advice = 'If it keeps its offsets in a store of its own, skip the message while it is running.';
    throw refusal(`${group} has no offset for ${key} on the broker. ${advice}`);
  }
  const from = ownersOf(view, queue)[0]?.finishedUpTo ?? stored?.consumerOffset ?? 0;
  if (offset < from) throw refusal(`${group} has already passed offset ${offset} of ${key}, and is at ${from}.`);
  const to = Math.min(offset + 1, await queues.maxOffset(queue));
  const oldest = await firstStored(context, queue, { from, to, selector: selectorOf(view, queue.topic) });
  if (oldest?.queueOffset === offset) return oldest;
  if (!oldest) throw refusal(`${key} has no message for ${group} at offset ${offset}.`);
  const advice = 'Only the oldest unfinished message of a queue can be skipped.';
  throw refusal(
    `${group} has not finished offset ${oldest.queueOffset} of ${key}, which is before ${offset}. ${advice}`,
  );
}

async function askMember(
  context: AdminContext,
  view: GroupView,
  { clientId }: QueueClaim,
  message: MessageExt,
): Promise<void> {
  const { topic, brokerName } = message.messageQueue;
  const fields = {
    consumerGroup: view.group,
    clientId,
    topic,
    msgId: message.offsetMsgId,
    skipOffset: message.queueOffset,
  };
  const reply = await context.instance.caller.call(brokerName, AdminRequests.skip, fields, {
    timeoutMs: MEMBER_TIMEOUT_MS,
  });
  const { consumeResult, remark } = readDirectResult(reply.body);
  if (consumeResult === 'CR_THROW_EXCEPTION')
    throw new TimeoutError(
      `${quote(clientId)} has not been able to store the dead letter yet, and keeps trying. See its log.`,
    );
  if (consumeResult !== 'CR_SUCCESS') throw refusal(`${quote(clientId)} refused: ${quote(remark ?? '', 400)}.`, true);
}

/** The dead letter is stored first. If the rest fails, the message is still in its queue, and a second run lists it only once. */
async function skipStopped(context: AdminContext, view: GroupView, message: MessageExt): Promise<void> {
  const { sender, namespace, queues } = context.instance;
  const { messageQueue: queue, queueOffset: from } = message;
  await sender.send({
    ...deadLetterCopyOf(message, namespace, 'skipped'),
    producerGroup: view.group,
    queue: { topic: retryTopicOf(view.group), brokerName: queue.brokerName, queueId: 0 },
  });
  // A member may have started meanwhile, and gone further.
  const { offset: committed = 0 } = await queues.committed(view.group, queue);
  if (committed <= from) await applyReset(context, view, [{ ...queue, from, to: from + 1 }]);
}
