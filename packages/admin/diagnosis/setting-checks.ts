/** The settings of topics, groups and brokers that keep messages from a consumer. */
import type { TopicSettings } from '../../protocol/admin-requests';
import { Permission } from '../../protocol/codes';
import { deadLetterTopicOf, retryTopicOf } from '../../protocol/names';
import { quote } from '../../support/errors';
import { fanOut } from '../../support/fan-out';
import type { AdminContext } from '../admin-context';
import { configOf, type GroupEntry, groupsOn, topicsOn } from '../broker-tables';
import type { GroupView } from '../group-view';
import { count, type Finding, note, problem } from './finding';

/** What one broker has. */
interface BrokerState {
  readonly brokerName: string;
  readonly config: ReadonlyMap<string, string>;
  readonly topics: ReadonlyMap<string, TopicSettings>;
  readonly group: GroupEntry | undefined;
}

/** Queue ids beyond a topic's present number are probed until this many in a row have never had a message. */
const MAX_EMPTY_QUEUES = 8;

const causedBy = (setting: string, finding: Finding): Finding => ({ ...finding, setting });

/** Checks each broker that has one of the topics. */
export async function checkSettings(
  context: AdminContext,
  view: GroupView,
  topics: readonly string[],
): Promise<Finding[]> {
  const findings = await fanOut(view.brokerNames, async (brokerName) => {
    const [config, table, groups] = await Promise.all([
      configOf(context, brokerName),
      topicsOn(context, brokerName),
      groupsOn(context, brokerName),
    ]);
    const broker = { brokerName, config, topics: table, group: groups.get(view.group) };
    const here = topics.filter((topic) => table.has(topic));
    if (topics.length > 0 && here.length === 0) return [];
    return [
      ...checkBroker(broker, view),
      ...checkGroup(broker, view, here),
      ...checkRetries(broker, view),
      ...here.flatMap((topic) => checkTopic(broker, topic)),
      ...(await fanOut(here, (topic) => checkRemovedQueues(context, broker, view, topic))).flat(),
    ];
  });
  return findings.flat();
}

function checkBroker({ brokerName, config }: BrokerState, view: GroupView): Finding[] {
  const findings: Finding[] = [];
  const add = (setting: string, kind: typeof problem, code: string, effect: string): void => {
    const message = `The broker ${quote(brokerName)} has ${setting}=${config.get(setting) ?? ''}, so ${effect}`;
    findings.push(causedBy(setting, kind(code, message)));
  };
  const is = (setting: string, value: boolean): boolean => config.get(setting) === String(value);
  const permission = Number(config.get('brokerPermission') ?? Permission.READ | Permission.WRITE);
  if (!(permission & Permission.READ))
    add('brokerPermission', problem, 'ACCESS_DENIED', 'nothing can be read from it. Set it to 6.');
  if (!(permission & Permission.WRITE))
    add(
      'brokerPermission',
      note,
      'NOT_WRITABLE',
      'producers send nothing to it, and it refuses messages that are handed back for a retry.',
    );
  if (is('enablePropertyFilter', false) && view.subscriptions.some(({ type }) => type === 'SQL92'))
    add('enablePropertyFilter', problem, 'SELECTOR_REFUSED', "it refuses the group's SQL92 filter. Set it to true.");
  // This library's lite pull consumer does not use the request that this setting turns off.
  if (is('litePullMessageEnable', false) && view.pulls && view.members.some(({ language }) => language === 'JAVA'))
    add(
      'litePullMessageEnable',
      problem,
      'PULLS_REFUSED',
      'it refuses the lite pull consumers of the 5.x Java client. Set it to true.',
    );
  if (is('rejectPullConsumerEnable', true) && view.members.length === 0)
    add(
      'rejectPullConsumerEnable',
      note,
      'PULLS_REFUSED',
      'it refuses consumers that assign their queues instead of subscribing.',
    );
  if (is('coldDataFlowControlEnable', true))
    add(
      'coldDataFlowControlEnable',
      note,
      'FLOW_CONTROLLED',
      'it may slow down a group that reads old messages from its disk.',
    );
  if (is('timerStopEnqueue', true))
    add(
      'timerStopEnqueue',
      problem,
      'TIMERS_STOPPED',
      'messages that wait for a delivery time are not delivered. Set it to false.',
    );
  if (is('notifyConsumerIdsChangedEnable', false))
    add(
      'notifyConsumerIdsChangedEnable',
      note,
      'SLOW_REBALANCE',
      'members notice late that another has joined or left.',
    );
  return findings;
}

function checkGroup({ brokerName, config, group }: BrokerState, view: GroupView, topics: readonly string[]): Finding[] {
  const subject = `The group ${quote(view.group)}`;
  if (!group) {
    if (config.get('autoCreateSubscriptionGroup') !== 'false') return [];
    const message = `${subject} does not exist on ${quote(brokerName)}, which has autoCreateSubscriptionGroup=false. Create it with mqadmin updateSubGroup.`;
    return [causedBy('autoCreateSubscriptionGroup', problem('GROUP_NOT_FOUND', message))];
  }
  const findings: Finding[] = [];
  const add = (setting: string, kind: typeof problem, code: string, effect: string): void =>
    void findings.push(
      causedBy(setting, kind(code, `${subject} has ${setting}=false on ${quote(brokerName)}, so ${effect}`)),
    );
  // A broker applies consumeBroadcastEnable and forbiddenTable only to pulls that do not carry their subscription.
  const [severity, exception] = view.postsSubscriptions
    ? [note, ' The present members are not affected, as they use postSubscriptionWhenPull.']
    : [problem, ''];
  if (group.consumeEnable === false)
    add(
      'consumeEnable',
      problem,
      'ACCESS_DENIED',
      'it may not consume. Turn it on with mqadmin updateSubGroup -s true.',
    );
  if (group.consumeBroadcastEnable === false && view.broadcasts)
    add(
      'consumeBroadcastEnable',
      severity,
      'ACCESS_DENIED',
      `its members may not broadcast. Turn it on with mqadmin updateSubGroup -d true.${exception}`,
    );
  if (group.notifyConsumerIdsChangedEnable === false)
    add(
      'notifyConsumerIdsChangedEnable',
      note,
      'SLOW_REBALANCE',
      'its members notice late that another has joined or left.',
    );
  const relevant = [...topics, retryTopicOf(view.group)];
  for (const topic of group.forbiddenTopics.filter((name) => topics.length === 0 || relevant.includes(name))) {
    const message = `${subject} is forbidden to read ${quote(topic)} on ${quote(brokerName)}. Allow it in the broker's forbiddenTable.${exception}`;
    findings.push(causedBy('forbiddenTable', severity('ACCESS_DENIED', message)));
  }
  return findings;
}

function checkRetries(broker: BrokerState, { group: name, broadcasts, pulls }: GroupView): Finding[] {
  const { brokerName, topics, group } = broker;
  const findings: Finding[] = [];
  const deadLetters = topics.get(deadLetterTopicOf(name));
  if (deadLetters && !(deadLetters.perm & Permission.READ)) {
    const message = `${quote(deadLetterTopicOf(name))} is not readable on ${quote(brokerName)}, so its dead letters cannot be listed or redriven. Run mqadmin updateTopicPerm -p 6.`;
    findings.push(causedBy('perm', note('DEAD_LETTERS_UNREADABLE', message)));
  }
  if (!group || broadcasts || pulls) return findings;
  const topic = retryTopicOf(name);
  const readable = topics.get(topic)?.readQueueNums ?? group.retryQueueNums;
  if (group.retryQueueNums <= 0 || group.retryQueueNums > readable) {
    const facts = `The group has retryQueueNums=${group.retryQueueNums} on ${quote(brokerName)}, and ${quote(topic)} has ${count(readable, 'read queue')} there`;
    const message = `${facts}, so that broker drops failed messages that are handed back to it. Set both numbers to 1.`;
    findings.push(causedBy('retryQueueNums', problem('RETRY_QUEUES_WRONG', message)));
  }
  return [...findings, ...checkTopic(broker, topic)];
}

function checkTopic({ brokerName, topics }: BrokerState, topic: string): Finding[] {
  const settings = topics.get(topic);
  if (!settings) return [];
  const { perm, readQueueNums, writeQueueNums } = settings;
  const has = (what: string): string => `The topic ${quote(topic)} has ${what} on ${quote(brokerName)}`;
  const findings: Finding[] = [];
  if (!(perm & Permission.READ)) {
    const message = `${has(`perm=${perm}`)}, so it is not readable there. Give it the read permission: mqadmin updateTopicPerm -p 6.`;
    findings.push(causedBy('perm', problem('ACCESS_DENIED', message)));
  }
  if (!(perm & Permission.WRITE) || writeQueueNums === 0) {
    const [setting, value] = perm & Permission.WRITE ? ['writeQueueNums', 0] : ['perm', perm];
    findings.push(
      causedBy(setting, note('NOT_WRITABLE', `${has(`${setting}=${value}`)}, so it gets no new messages there.`)),
    );
  }
  if (readQueueNums < writeQueueNums) {
    const message = `${has(`readQueueNums=${readQueueNums} and writeQueueNums=${writeQueueNums}`)}, so producers write to queues that no consumer reads. Run mqadmin updateTopic -r ${writeQueueNums} -w ${writeQueueNums}.`;
    findings.push(causedBy('readQueueNums', problem('UNREAD_QUEUES', message)));
  }
  return findings;
}

/** A topic that was given fewer queues keeps the messages of the others, where no consumer sees them. */
async function checkRemovedQueues(
  { instance: { queues } }: AdminContext,
  { brokerName, topics }: BrokerState,
  { group, broadcasts }: GroupView,
  topic: string,
): Promise<Finding[]> {
  const { readQueueNums = 0, writeQueueNums = 0 } = topics.get(topic) ?? {};
  if (readQueueNums < writeQueueNums || broadcasts) return [];
  let [hidden, needed] = [0, 0];
  for (let queueId = readQueueNums, empty = 0; empty < MAX_EMPTY_QUEUES; queueId++) {
    const queue = { topic, brokerName, queueId };
    const end = await queues.maxOffset(queue);
    empty = end > 0 ? 0 : empty + 1;
    if (end <= 0) continue;
    const left = end - Math.max((await queues.committed(group, queue)).offset ?? 0, await queues.minOffset(queue));
    if (left > 0) [hidden, needed] = [hidden + left, queueId + 1];
  }
  if (hidden === 0) return [];
  const message = `The topic ${quote(topic)} has readQueueNums=${readQueueNums} on ${quote(brokerName)}, and the queues that were removed still hold ${count(hidden, 'message')} for this group. Run mqadmin updateTopic -r ${needed} -w ${writeQueueNums} until they are consumed.`;
  return [causedBy('readQueueNums', problem('UNREAD_QUEUES', message))];
}
