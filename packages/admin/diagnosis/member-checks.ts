import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { isRetryTopic } from '../../protocol/names';
import { quote } from '../../support/errors';
import { addTo, type GroupView, ownersOf, releaserOf } from '../group-view';
import { type Finding, note, problem, listNames } from './finding';

/** Whether the group has members, and whether they agree. */
export function checkMembers({ group, members, subscriptions }: GroupView, topic: string | undefined): Finding[] {
  if (members.length === 0) {
    const advice =
      "Start one, or check that it has this group's name, these name servers and the same namespace. One whose topics do not exist yet has no broker to connect to.";
    return [problem('NO_MEMBERS', `No consumer of ${quote(group)} is connected. ${advice}`)];
  }
  const findings: Finding[] = [];
  const ids = members.map((member) => member.clientId);
  const shared = [...new Set(ids.filter((id, index) => ids[index + 1] === id))];
  if (shared.length > 0) {
    const effect = 'They take the same queues and leave other queues unread. Give each its own instanceName.';
    findings.push(
      problem('DUPLICATE_CLIENT_ID', `Several consumers share the client id ${listNames(shared)}. ${effect}`),
    );
  }

  const idsBySubscription = new Map<string, string[]>();
  for (const { clientId, subscriptions: own } of members) {
    const words = own?.map((it) => `${quote(it.topic)} (${quote(it.expression)})`).join(' and ');
    if (words !== undefined) addTo(idsBySubscription, words, clientId);
  }
  if (idsBySubscription.size > 1) {
    const differences = [...idsBySubscription]
      .map(([words, clientIds]) => `${listNames(clientIds, 2)} to ${words || 'nothing'}`)
      .join('; ');
    const effect =
      'Each skips what the others want, and those messages are lost to the group. Give all members the same subscriptions, or use separate groups.';
    findings.push(problem('SUBSCRIPTION_CONFLICT', `The members subscribe differently: ${differences}. ${effect}`));
  }

  const all = [...subscriptions, ...members.flatMap((member) => member.subscriptions ?? [])].map((it) => it.topic);
  if (topic !== undefined && !all.includes(topic)) {
    const instead = `It subscribes to ${listNames([...new Set(all)]) || 'nothing'}.`;
    findings.push(problem('NOT_SUBSCRIBED', `${quote(group)} does not subscribe to ${quote(topic)}. ${instead}`));
  }
  const silent = members.filter((member) => !member.queues).map((member) => member.clientId);
  if (silent.length > 0) {
    const effect =
      'so queue owners and subscriptions could not all be checked. It may be frozen, have left, or be a client that does not support this request.';
    findings.push(note('MEMBER_SILENT', `${listNames(silent)} did not describe itself, ${effect}`));
  }
  return findings;
}

/** Whether each queue that the group subscribes to has one owner. */
export function checkOwners(view: GroupView, queues: readonly MessageQueue[]): Finding[] {
  if (view.members.length === 0 || view.members.some((member) => !member.queues)) return [];
  const topics = new Set(view.subscriptions.map((it) => it.topic));
  const subscribed = queues.filter((queue) => topics.has(queue.topic));
  const keysWhere = (test: (queue: MessageQueue) => boolean): string[] => subscribed.filter(test).map(queueKey);
  const findings: Finding[] = [];
  const handedOver = keysWhere((queue) => releaserOf(view, queue) !== undefined);
  if (handedOver.length > 0) {
    const who = listNames([...new Set(subscribed.flatMap((queue) => releaserOf(view, queue)?.clientId ?? []))]);
    const effect = 'The next owner gets them when that work has finished, or at the end of drainTimeoutMs.';
    findings.push(note('HANDING_OVER', `${who} is finishing its work on ${listNames(handedOver)}. ${effect}`));
  }
  const unowned = keysWhere((queue) => !view.claims.has(queueKey(queue)));
  if (unowned.length > 0) {
    const causes =
      'If that lasts, the members differ in topics or allocation strategy, share a client id, or wait for the lock of one that crashed.';
    findings.push(problem('UNOWNED_QUEUES', `No member owns ${listNames(unowned)}. ${causes}`));
  }
  const contested = view.broadcasts ? [] : keysWhere((queue) => ownersOf(view, queue).length > 1);
  if (contested.length > 0) {
    const advice = 'If that lasts, give all members the same allocation strategy.';
    findings.push(problem('CONTESTED_QUEUES', `More than one member owns ${listNames(contested)}. ${advice}`));
  }
  const idle = view.members.filter((member) => member.queues?.every((queue) => isRetryTopic(queue.topic)));
  if (idle.length > 0 && unowned.length + handedOver.length === 0 && subscribed.length > 0) {
    const who = listNames(idle.map((member) => member.clientId));
    findings.push(
      note('NO_QUEUES_ASSIGNED', `${who} got no queue. A queue has one owner, so add queues to use more members.`),
    );
  }
  return findings;
}
