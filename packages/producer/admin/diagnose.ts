import { AccessDeniedError, BrokerError } from '../../client/errors';
import { fanOut } from '../../client/fan-out';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { isRetryTopic } from '../../protocol/names';
import { MessageSelector, splitTags } from '../../protocol/selector';
import { isOutage, quote, RocketMQError, TlsError } from '../../remoting/errors';
import { sleep } from '../../remoting/time';
import { type AdminContext, listMasters, readQueuesOf } from './admin-context';
import { deadLetterQueues, findWaiting } from './dead-letters';
import { type GroupSubscription, type GroupView, viewGroup } from './group-view';
import { isKnown, measureLag, ownersOf, type QueueLag } from './lag';
import { firstStored, scanStored } from './queue-scan';

/** One thing that `diagnose` found. */
export interface Finding {
  /** A problem keeps messages from the group. A note may explain a surprise. */
  readonly severity: 'problem' | 'note';
  /** Stable across releases. */
  readonly code: string;
  /** What is the case and what to do, in plain sentences. */
  readonly message: string;
}

/** How many of a topic's latest messages a filter is tried on. */
const SAMPLE_SIZE = 2000;
/** A broker checks every permission before it looks at the queue id, so a pull of this queue tests them and reads nothing. */
const NO_SUCH_QUEUE = 2 ** 30;

const problem = (code: string, message: string): Finding => ({ severity: 'problem', code, message });
const note = (code: string, message: string): Finding => ({ severity: 'note', code, message });
const count = (number: number, noun: string): string => `${number} ${noun}${number === 1 ? '' : 's'}`;

function some(names: readonly string[], limit = 5): string {
  const shown = names.slice(0, limit).map((name) => quote(name));
  return shown.join(', ') + (names.length > limit ? ` and ${names.length - limit} more` : '');
}

/** Looks for every reason why a group might not get its messages. It changes nothing. */
export async function diagnose(
  context: AdminContext,
  group: string,
  topic: string | undefined,
  observeMs: number,
): Promise<Finding[]> {
  const findings: Finding[] = [];
  /** What stops one check is a finding, and the other checks go on. */
  const check = async (run: () => Promise<Finding[]>): Promise<void> =>
    void findings.push(...(await run().catch(explain)));

  await check(async () => {
    const reachable = await findReachable(context, group, findings);
    if (reachable.length === 0) return [];
    const view = await viewGroup(context, group, reachable).catch(async (error: unknown) => {
      // A consumer's own account may not look at its group, and still shows whether it may consume.
      if (error instanceof AccessDeniedError && topic) await check(() => checkAccess(context, group, topic, reachable));
      throw error;
    });
    findings.push(...checkMembers(view, topic));
    const topics = new Set(topic === undefined ? view.subscriptions.map((it) => it.topic) : [topic]);
    let lags: QueueLag[] = [];
    await check(async () => {
      lags = await measureLag(context, view, topic);
      return [];
    });
    const known = await isKnown(context, view).catch(() => false);
    for (const name of topics) {
      await check(() => checkAccess(context, group, name, reachable, known));
      await check(() => checkTopic(context, view, name));
    }
    findings.push(
      ...checkOwners(
        view,
        lags.filter((row) => view.subscriptions.some((it) => it.topic === row.topic)),
      ),
    );
    await check(() => checkProgress(context, view, lags, observeMs));
    await check(() => checkDeadLetters(context, view));
    return summarise(view, lags);
  });
  const distinct = [...new Map(findings.map((finding) => [finding.message, finding])).values()];
  return distinct.sort((a, b) => Number(a.severity === 'note') - Number(b.severity === 'note'));
}

function explain(error: unknown): Finding[] {
  if (!(error instanceof RocketMQError) || error.code === 'ILLEGAL_STATE') throw error;
  if (!(error instanceof AccessDeniedError)) return [problem(error.code, error.message)];
  return [problem(error.code, `A check could not be made; it needs an operator's rights. ${error.message}`)];
}

async function findReachable(context: AdminContext, group: string, findings: Finding[]): Promise<string[]> {
  const { groups, routes } = context.instance;
  const names = await fanOut(await listMasters(context), async ({ brokerName }) => {
    try {
      await groups.connections(brokerName, group);
      return [brokerName];
    } catch (error) {
      if (isOutage(error) || error instanceof TlsError) {
        const what = `The broker ${quote(brokerName)} advertises ${quote(routes.master(brokerName))}, which cannot be reached from here.`;
        const advice =
          'Clients connect to that address whatever namesrvAddr is. If the broker is up, set its brokerIP1 to one they can reach.';
        findings.push(problem('BROKER_UNREACHABLE', `${what} ${advice} ${error.message}`));
        return [];
      }
      return [brokerName];
    }
  });
  return names.flat();
}

function checkMembers({ group, members, subscriptions }: GroupView, topic: string | undefined): Finding[] {
  if (members.length === 0) {
    const advice =
      "Start one, or check that it has this group's name, these name servers and the same namespace. One whose topics do not exist yet has no broker to connect to.";
    return [problem('NO_MEMBERS', `No consumer of ${quote(group)} is connected. ${advice}`)];
  }
  const findings: Finding[] = [];
  const ids = members.map((member) => member.clientId);
  const shared = [...new Set(ids.filter((id, index) => ids[index + 1] === id))];
  if (shared.length > 0) {
    const effect = 'They take the same queues and leave others to nobody. Give each its own instanceName.';
    findings.push(problem('DUPLICATE_CLIENT_ID', `Several consumers share the client id ${some(shared)}. ${effect}`));
  }

  const camps = new Map<string, string[]>();
  for (const { clientId, subscriptions: own } of members) {
    const words = own?.map((it) => `${quote(it.topic)} (${quote(it.expression)})`).join(' and ');
    if (words !== undefined) camps.set(words, [...(camps.get(words) ?? []), clientId]);
  }
  if (camps.size > 1) {
    const sides = [...camps].map(([words, clientIds]) => `${some(clientIds, 2)} to ${words || 'nothing'}`).join('; ');
    const effect =
      'Each skips what the others want, and those messages are lost to the group. Subscribe alike, or use separate groups.';
    findings.push(problem('SUBSCRIPTION_CONFLICT', `The members subscribe differently: ${sides}. ${effect}`));
  }

  const all = [...subscriptions, ...members.flatMap((member) => member.subscriptions ?? [])].map((it) => it.topic);
  if (topic !== undefined && !all.includes(topic)) {
    const instead = `It subscribes to ${some([...new Set(all)]) || 'nothing'}.`;
    findings.push(problem('NOT_SUBSCRIBED', `${quote(group)} does not subscribe to ${quote(topic)}. ${instead}`));
  }
  const silent = members.filter((member) => !member.queues).map((member) => member.clientId);
  if (silent.length > 0) {
    const effect =
      'so queue owners and subscriptions could not all be checked. It may be hung, or a client that never does.';
    findings.push(note('MEMBER_SILENT', `${some(silent)} did not describe itself, ${effect}`));
  }
  return findings;
}

function checkOwners(view: GroupView, lags: readonly QueueLag[]): Finding[] {
  if (view.members.length === 0 || view.members.some((member) => !member.queues)) return [];
  const owners = ownersOf(view);
  const findings: Finding[] = [];
  const unowned = lags.map(queueKey).filter((key) => !owners.has(key));
  if (unowned.length > 0) {
    const causes =
      'If that lasts, the members differ in topics or allocation strategy, share a client id, or wait for the lock of one that crashed.';
    findings.push(problem('UNOWNED_QUEUES', `No member owns ${some(unowned)}. ${causes}`));
  }
  const contested = view.broadcasts ? [] : lags.map(queueKey).filter((key) => (owners.get(key)?.length ?? 0) > 1);
  if (contested.length > 0) {
    const advice = 'If that lasts, give all members the same allocation strategy.';
    findings.push(problem('CONTESTED_QUEUES', `More than one member owns ${some(contested)}. ${advice}`));
  }
  const idle = view.members.filter((member) => member.queues?.every((queue) => isRetryTopic(queue.topic)));
  if (idle.length > 0 && unowned.length === 0 && lags.length > 0) {
    const who = some(idle.map((member) => member.clientId));
    findings.push(
      note('NO_QUEUES_ASSIGNED', `${who} got no queue. A queue has one owner, so add queues to use more members.`),
    );
  }
  return findings;
}

/** Whether these credentials, and the permissions of topic and group, let the group consume. */
async function checkAccess(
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
        // A pull would create a group that is only a slip of the finger. ACL guards these two queries as well.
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

async function checkTopic(context: AdminContext, view: GroupView, topic: string): Promise<Finding[]> {
  const queues = (await readQueuesOf(context, topic)).filter((queue) => view.brokerNames.includes(queue.brokerName));
  return checkFilter(
    context,
    queues,
    view.subscriptions.find((it) => it.topic === topic),
  );
}

function selectorOf(subscription: GroupSubscription | undefined): MessageSelector | undefined {
  if (!subscription || subscription.expression === '*') return undefined;
  const { type, expression } = subscription;
  return type === 'TAG'
    ? MessageSelector.byTag(splitTags(expression).filter((tag) => tag !== '*'))
    : MessageSelector.bySql(expression);
}

async function checkFilter(
  context: AdminContext,
  queues: readonly MessageQueue[],
  subscription: GroupSubscription | undefined,
): Promise<Finding[]> {
  const selector = selectorOf(subscription);
  if (!subscription || !selector) return [];
  const tags = new Set<string>();
  let sampled = 0;
  const matches = await fanOut(queues, async (queue) => {
    const to = await context.instance.queues.maxOffset(queue);
    const from = Math.max(0, to - Math.ceil(SAMPLE_SIZE / queues.length));
    if (await firstStored(context, queue, { from, to, selector })) return true;
    for await (const message of scanStored(context, queue, { from, to })) {
      sampled++;
      if (message.tags !== undefined) tags.add(message.tags);
    }
    return false;
  });
  if (sampled === 0 || matches.includes(true)) return [];
  const what = `The filter ${quote(subscription.expression)} matches none of the latest ${count(sampled, 'message')} of ${quote(subscription.topic)}.`;
  const seen =
    tags.size === 0 ? 'They have no tags.' : `Their tags are ${some([...tags].sort(), 10)}; letter case matters.`;
  return [problem('FILTER_MATCHES_NOTHING', selector.type === 'TAG' ? `${what} ${seen}` : what)];
}

async function checkProgress(
  context: AdminContext,
  view: GroupView,
  lags: readonly QueueLag[],
  observeMs: number,
): Promise<Finding[]> {
  const blind = view.members.some((member) => !member.queues);
  const waiting = await fanOut(lags, async (row) => {
    const subscription = view.subscriptions.find((it) => it.topic === row.topic);
    if (row.lag === 0 || (row.owner === undefined && !(blind && subscription))) return [];
    // Messages that the filter passes over are committed late, and are no sign of trouble.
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
  const what = `The offset has not moved in ${observeMs / 1000} s on ${some(stuck.map((it) => queueKey(it.row)))}.`;
  const where = `The oldest message waiting is ${quote(msgId)}, from offset ${row.consumerOffset} of ${quote(queueKey(row))}`;
  const causes = 'A listener is slow, hangs or keeps failing on it, or the consumer is paused or does not commit.';
  return [problem('STUCK_OFFSET', `${what} ${where}${row.owner ? `, which ${quote(row.owner)} owns` : ''}. ${causes}`)];
}

async function checkDeadLetters(context: AdminContext, { group, brokerNames }: GroupView): Promise<Finding[]> {
  const queues = (await deadLetterQueues(context, group)).filter((queue) => brokerNames.includes(queue.brokerName));
  const { length } = (await fanOut(queues, (queue) => findWaiting(context, group, queue))).flat();
  const message = `The group has ${count(length, 'dead letter')}: messages that failed too often, and stay until they are redriven.`;
  return length === 0 ? [] : [note('DEAD_LETTERS', message)];
}

function summarise({ members }: GroupView, lags: readonly QueueLag[]): Finding[] {
  if (lags.length === 0) return [];
  if (lags.every((row) => row.brokerOffset === 0)) {
    const topics = some([...new Set(lags.map((row) => row.topic))]);
    return [note('TOPIC_EMPTY', `Nothing has been sent to ${topics}. Check the producer's topic and namespace.`)];
  }
  const lag = lags.reduce((sum, row) => sum + row.lag, 0);
  return [
    note(
      'SUMMARY',
      `${count(members.length, 'member')}, ${count(lags.length, 'queue')}, ${count(lag, 'message')} waiting.`,
    ),
  ];
}
