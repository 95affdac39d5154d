import { AccessDeniedError, BrokerError } from '../../client/errors';
import { fanOut } from '../../support/fan-out';
import { queueKey } from '../../protocol/message-queue';
import { MessageSelector, splitTags } from '../../protocol/selector';
import { quote } from '../../support/errors';
import { sleep } from '../../support/time';
import { type AdminContext, readQueuesOf } from '../admin-context';
import { deadLetterQueues, findWaiting } from '../dead-letters';
import { type GroupSubscription, type GroupView, viewGroup } from '../group-view';
import { measureLag, type QueueLag } from '../lag';
import { firstStored, scanRange } from '../queue-scan';
import { count, type Finding, note, problem, listNames } from './finding';

/** How many of a topic's latest messages a filter is tried on. */
const SAMPLE_SIZE = 2000;
/** A broker checks every permission before it looks at the queue id, so a pull of this queue tests them and reads nothing. */
const NO_SUCH_QUEUE = 2 ** 30;

/** Whether these credentials, and the permissions of topic and group, let the group consume. */
export async function checkAccess(
  context: AdminContext,
  consumerGroup: string,
  topic: string,
  brokerNames: readonly string[],
  known = false,
): Promise<Finding[]> {
  const { queues, groups } = context.instance;
  const holders = new Set((await readQueuesOf(context, topic)).map((queue) => queue.brokerName));
  const denials = await fanOut(
    brokerNames.filter((name) => holders.has(name)),
    async (brokerName) => {
      try {
        const queue = { topic, brokerName, queueId: NO_SUCH_QUEUE };
        // A pull would create the group even if its name is misspelt. ACL guards these two queries as well.
        if (known) await queues.pull({ consumerGroup, queue, offset: 0, maxMessages: 1 });
        else await queues.committed(consumerGroup, queue).then(() => groups.members(brokerName, consumerGroup));
      } catch (error) {
        if (error instanceof AccessDeniedError)
          return [problem(error.code, `The group may not consume. ${error.message}`)];
        if (!(error instanceof BrokerError)) throw error;
      }
      return [];
    },
  );
  return denials.flat().slice(0, 1);
}

function selectorOf(subscription: GroupSubscription | undefined): MessageSelector | undefined {
  if (!subscription || subscription.expression === '*') return undefined;
  const { type, expression } = subscription;
  return type === 'TAG'
    ? MessageSelector.byTag(splitTags(expression).filter((tag) => tag !== '*'))
    : MessageSelector.bySql(expression);
}

/** Whether the group's filter matches any of the topic's latest messages. */
export async function checkFilter(context: AdminContext, view: GroupView, topic: string): Promise<Finding[]> {
  const subscription = view.subscriptions.find((it) => it.topic === topic);
  const selector = selectorOf(subscription);
  if (!subscription || !selector) return [];
  const queues = (await readQueuesOf(context, topic)).filter((queue) => view.brokerNames.includes(queue.brokerName));
  const tags = new Set<string>();
  let sampled = 0;
  const matches = await fanOut(queues, async (queue) => {
    const to = await context.instance.queues.maxOffset(queue);
    const from = Math.max(0, to - Math.ceil(SAMPLE_SIZE / queues.length));
    if (await firstStored(context, queue, { from, to, selector })) return true;
    for await (const message of scanRange(context, queue, { from, to })) {
      sampled++;
      if (message.tags !== undefined) tags.add(message.tags);
    }
    return false;
  });
  if (sampled === 0 || matches.includes(true)) return [];
  const what = `The filter ${quote(subscription.expression)} matches none of the latest ${count(sampled, 'message')} of ${quote(subscription.topic)}.`;
  const seen =
    tags.size === 0 ? 'They have no tags.' : `Their tags are ${listNames([...tags].sort(), 10)}; letter case matters.`;
  return [problem('FILTER_MATCHES_NOTHING', selector.type === 'TAG' ? `${what} ${seen}` : what)];
}

/** Whether offsets move on the queues where messages wait for a member. */
export async function checkProgress(
  context: AdminContext,
  view: GroupView,
  lags: readonly QueueLag[],
  observeMs: number,
): Promise<Finding[]> {
  const silent = view.members.filter((member) => !member.queues).map((member) => member.clientId);
  const waiting = await fanOut(lags, async (row) => {
    const subscription = view.subscriptions.find((it) => it.topic === row.topic);
    if (row.lag === 0 || (row.owner === undefined && !(silent.length > 0 && subscription))) return [];
    // Messages that the filter skips are committed late, which is normal.
    const to = Math.min(row.brokerOffset, row.brokerOffset - row.lag + SAMPLE_SIZE);
    const next = await firstStored(context, row, { from: row.consumerOffset, to, selector: selectorOf(subscription) });
    return next ? [{ row, msgId: next.msgId }] : [];
  });
  if (waiting.flat().length === 0) return [];
  await sleep(observeMs, context.signal);
  const later = await measureLag(context, await viewGroup(context, view.group, view.brokerNames));
  const offsets = new Map(later.map((row) => [queueKey(row), row.consumerOffset]));
  const stuck = waiting.flat().filter(({ row }) => offsets.get(queueKey(row)) === row.consumerOffset);
  const [worst] = stuck.sort((a, b) => (b.row.ageMs ?? 0) - (a.row.ageMs ?? 0));
  if (!worst) return [];
  const { row, msgId } = worst;
  const what = `The offset has not moved in ${observeMs / 1000} s on ${listNames(stuck.map((it) => queueKey(it.row)))}.`;
  const where = `The oldest message waiting is ${quote(msgId)}, from offset ${row.consumerOffset} of ${quote(queueKey(row))}`;
  const cause =
    row.owner === undefined
      ? `No member that answers owns it, and ${listNames(silent)} did not answer. Such a member may be frozen, or have left although the broker lists it for up to 2 minutes more. If it is a client that never answers, check its listener.`
      : 'A listener is slow, hangs or keeps failing on it, or the consumer is paused or does not commit.';
  return [problem('STUCK_OFFSET', `${what} ${where}${row.owner ? `, which ${quote(row.owner)} owns` : ''}. ${cause}`)];
}

export async function checkDeadLetters(context: AdminContext, { group, brokerNames }: GroupView): Promise<Finding[]> {
  const queues = (await deadLetterQueues(context, group)).filter((queue) => brokerNames.includes(queue.brokerName));
  const { length } = (await fanOut(queues, (queue) => findWaiting(context, group, queue))).flat();
  const message = `The group has ${count(length, 'dead letter')}: messages that failed too often, and stay until they are redriven.`;
  return length === 0 ? [] : [note('DEAD_LETTERS', message)];
}
