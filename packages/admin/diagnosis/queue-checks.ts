import { AccessDeniedError, BrokerError } from '../../client/errors';
import { fanOut } from '../../support/fan-out';
import { deadLetterTopicOf } from '../../protocol/names';
import { quote } from '../../support/errors';
import { type AdminContext, readQueuesOf } from '../admin-context';
import { findWaiting } from '../dead-letters';
import { type GroupView, selectorOf } from '../group-view';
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

/** Whether the group's filter matches any of the topic's latest messages. */
export async function checkFilter(context: AdminContext, view: GroupView, topic: string): Promise<Finding[]> {
  const subscription = view.subscriptions.find((it) => it.topic === topic);
  const selector = selectorOf(view, topic);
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

export async function checkDeadLetters(context: AdminContext, { group, brokerNames }: GroupView): Promise<Finding[]> {
  const route = await context.instance.routes.refresh(deadLetterTopicOf(group));
  const queues = route?.readQueues.filter((queue) => brokerNames.includes(queue.brokerName)) ?? [];
  const { length } = (await fanOut(queues, (queue) => findWaiting(context, group, queue))).flat();
  const message = `The group has ${count(length, 'dead letter')}: messages that failed too often, and stay until they are redriven or discarded.`;
  return length === 0 ? [] : [note('DEAD_LETTERS', message)];
}
