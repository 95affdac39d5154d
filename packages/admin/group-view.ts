import { AccessDeniedError } from '../client/errors';
import { fanOut } from '../support/fan-out';
import type { ConnectionsBody, SubscriptionData } from '../protocol/bodies';
import { readRunningInfo } from '../protocol/bodies-checked';
import { entriesOf } from '../protocol/json';
import { compareQueues, compareText, type MessageQueue, queueKey } from '../protocol/message-queue';
import { isRetryTopic } from '../protocol/names';
import { Requests } from '../protocol/requests';
import { splitTags } from '../protocol/selector';
import type { AdminContext } from './admin-context';

/** What a consumer takes from one topic. */
export interface GroupSubscription {
  /** The topic. */
  readonly topic: string;
  /** The kind of expression. */
  readonly type: 'TAG' | 'SQL92';
  /** The tags, sorted and joined by `||`, or `*`, or the SQL92 condition. */
  readonly expression: string;
}

/** A running consumer. The last three fields are reported by the consumer itself, and undefined if it did not answer. */
export interface GroupMemberInfo {
  /** Its id, by which the members share out the queues. */
  readonly clientId: string;
  /** Where it connects from, as a broker sees it. */
  readonly address: string;
  /** The client's language. This library reports `OTHER`. */
  readonly language: string;
  /** What it subscribes to. */
  readonly subscriptions: readonly GroupSubscription[] | undefined;
  /** The queues that it owns, each with the next offset it would commit. */
  readonly queues: readonly (MessageQueue & { readonly offset: number })[] | undefined;
  /** Whether it consumes in order. */
  readonly orderly: boolean | undefined;
}

/** A group as its brokers and members describe it. */
export interface GroupView {
  readonly group: string;
  readonly brokerNames: readonly string[];
  /** One for each connection, so an id that two processes share is there twice. */
  readonly members: readonly GroupMemberInfo[];
  /** The brokers' one table for the whole group. */
  readonly subscriptions: readonly GroupSubscription[];
  readonly broadcasts: boolean;
  /** Whether its members are pull consumers. */
  readonly pulls: boolean;
}

/** A broker gives a member 10 s. An operator should not have to wait that long. */
const MEMBER_TIMEOUT_MS = 3000;

export async function viewGroup(
  context: AdminContext,
  group: string,
  brokerNames: readonly string[],
): Promise<GroupView> {
  const answers = await fanOut(brokerNames, async (brokerName) => {
    const body = await context.instance.groups.connections(brokerName, group);
    return body ? [{ brokerName, ...body }] : [];
  });
  const online = answers.flat();
  // A member connects to each broker from another port, so each id is taken from the broker that has it most often.
  const byId = new Map<string, { brokerName: string; connections: ConnectionsBody['connectionSet'] }>();
  for (const { brokerName, connectionSet } of online) {
    const here = new Map<string, ConnectionsBody['connectionSet']>();
    for (const connection of connectionSet) addTo(here, connection.clientId, connection);
    for (const [clientId, connections] of here) {
      if (connections.length > (byId.get(clientId)?.connections.length ?? 0))
        byId.set(clientId, { brokerName, connections });
    }
  }
  const members = await fanOut(byId, async ([clientId, { brokerName, connections }]) => {
    const report = await askMember(context, brokerName, group, clientId);
    return connections.map(({ clientAddr, language }) => ({ clientId, address: clientAddr, language, ...report }));
  });
  const table = new Map(online.flatMap((body) => Object.entries(body.subscriptionTable)));
  return {
    group,
    brokerNames,
    members: members.flat().sort((a, b) => compareText(a.clientId, b.clientId)),
    subscriptions: toSubscriptions(context, [...table.values()]),
    broadcasts: online.some((body) => body.messageModel === 'BROADCASTING'),
    pulls: online.some((body) => body.consumeType === 'CONSUME_ACTIVELY'),
  };
}

/** Whether the brokers have ever heard of the group. Asking creates nothing. */
export async function isKnown({ instance }: AdminContext, view: GroupView): Promise<boolean> {
  if (view.members.length > 0) return true;
  return (await fanOut(view.brokerNames, (name) => instance.groups.progress(name, view.group))).flat().length > 0;
}

/** For each queue, the members that say they own it, the one that is furthest behind first. */
export function ownersOf({ members }: GroupView): Map<string, { clientId: string; offset: number }[]> {
  const owners = new Map<string, { clientId: string; offset: number }[]>();
  for (const { clientId, queues = [] } of new Map(members.map((member) => [member.clientId, member])).values()) {
    for (const queue of queues) addTo(owners, queueKey(queue), { clientId, offset: queue.offset });
  }
  for (const list of owners.values()) list.sort((a, b) => a.offset - b.offset);
  return owners;
}

/** Adds an item to the list that a map has under `key`. */
export function addTo<T>(lists: Map<string, T[]>, key: string, item: T): void {
  if (!lists.get(key)?.push(item)) lists.set(key, [item]);
}

async function askMember(
  context: AdminContext,
  brokerName: string,
  consumerGroup: string,
  clientId: string,
): Promise<Pick<GroupMemberInfo, 'subscriptions' | 'queues' | 'orderly'>> {
  const { caller, namespace } = context.instance;
  try {
    const fields = { consumerGroup, clientId, jstackEnable: false };
    const reply = await caller.call(brokerName, Requests.runningInfo, fields, { timeoutMs: MEMBER_TIMEOUT_MS });
    const { subscriptionSet, mqTable, properties } = readRunningInfo(reply.body);
    const queues = entriesOf(mqTable)
      .filter(([, info]) => !info.droped)
      .map(([queue, info]) => ({ ...namespace.unwrapQueue(queue), offset: info.commitOffset }));
    const orderly = properties.PROP_CONSUMEORDERLY === 'true';
    return { subscriptions: toSubscriptions(context, subscriptionSet), queues: queues.sort(compareQueues), orderly };
  } catch (err) {
    // Many clients do not serve this request, and a member may have left since it was listed.
    const level = err instanceof AccessDeniedError ? 'warn' : 'debug';
    context.logger[level]({ err, clientId }, 'A member could not be asked about itself.');
    return { subscriptions: undefined, queues: undefined, orderly: undefined };
  }
}

function toSubscriptions({ instance }: AdminContext, list: readonly SubscriptionData[]): GroupSubscription[] {
  return list
    .filter(({ topic }) => !isRetryTopic(topic))
    .map(({ topic, expressionType: type, subString }): GroupSubscription => ({
      topic: instance.namespace.unwrap(topic),
      // Old clients send no type, and some no expression.
      type: type === 'SQL92' ? type : 'TAG',
      expression: type === 'SQL92' ? subString || '' : sortTags(subString || '*'),
    }))
    .sort((a, b) => compareText(a.topic, b.topic));
}

const sortTags = (expression: string): string => splitTags(expression).sort().join(' || ') || '*';
