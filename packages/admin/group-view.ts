import { AccessDeniedError } from '../client/errors';
import { fanOut } from '../support/fan-out';
import { topicOfPopRetries } from '../protocol/checkpoint';
import type { ConnectionsBody, QueueActivity, SubscriptionData } from '../protocol/bodies';
import { readRunningInfo } from '../protocol/bodies-checked';
import { entriesOf } from '../protocol/json';
import { compareQueues, compareText, type MessageQueue, queueKey } from '../protocol/message-queue';
import { isRetryTopic } from '../protocol/names';
import { Requests } from '../protocol/requests';
import { MessageSelector, splitTags } from '../protocol/selector';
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

/** What a member reports about a queue that it owns, or is handing over. */
export interface QueueClaim {
  readonly clientId: string;
  readonly offset: number;
  /** For a member that `supportsSkip`: everything before this offset is finished, whether or not it is committed yet. */
  readonly finishedUpTo: number;
  /** It is finishing its work on the queue before the next owner gets it. */
  readonly releasing: boolean;
  /** It keeps its offsets itself, and not on the broker. */
  readonly hasOwnStore: boolean;
  readonly supportsSkip: boolean;
  readonly activity: QueueActivity | undefined;
}

/** What a member reports about a queue that it pops. Java gives the id -1 for all the queues of a broker. */
export interface PopClaim {
  readonly clientId: string;
  readonly queue: MessageQueue;
  /** How many messages it has popped and not settled. */
  readonly held: number;
  readonly paused: boolean;
}

interface MemberReport extends Pick<GroupMemberInfo, 'subscriptions' | 'queues' | 'orderly'> {
  readonly postsSubscription: boolean;
  readonly pops: readonly PopClaim[];
  readonly claims: readonly (readonly [key: string, claim: QueueClaim])[];
}

/** A group as its brokers and members describe it. */
export interface GroupView {
  readonly group: string;
  readonly brokerNames: readonly string[];
  /** One for each connection, so an id that two processes share is there twice. */
  readonly members: readonly GroupMemberInfo[];
  /** By queue key. The member that is furthest behind is first. */
  readonly claims: ReadonlyMap<string, readonly QueueClaim[]>;
  readonly pops: readonly PopClaim[];
  /** The brokers' one table for the whole group. */
  readonly subscriptions: readonly GroupSubscription[];
  readonly broadcasts: boolean;
  /** Whether its members are pull consumers. */
  readonly pulls: boolean;
  /** Whether every member sends its subscription with each pull. A broker then skips some of its checks. */
  readonly postsSubscriptions: boolean;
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
  const claims = new Map<string, QueueClaim[]>();
  const pops: PopClaim[] = [];
  let postsSubscriptions = byId.size > 0;
  const members = await fanOut(byId, async ([clientId, { brokerName, connections }]) => {
    const answer = await askMember(context, brokerName, group, clientId);
    const { claims: own, pops: popped, postsSubscription, ...report } = answer;
    pops.push(...popped);
    postsSubscriptions &&= postsSubscription;
    for (const [key, claim] of own) addTo(claims, key, claim);
    return connections.map(({ clientAddr, language }) => ({ clientId, address: clientAddr, language, ...report }));
  });
  for (const list of claims.values()) list.sort((a, b) => a.offset - b.offset);
  const table = new Map(online.flatMap((body) => Object.entries(body.subscriptionTable)));
  return {
    group,
    brokerNames,
    claims,
    pops,
    postsSubscriptions,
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

/** The members that say they own a queue, the one that is furthest behind first. */
export function ownersOf({ claims }: GroupView, queue: MessageQueue): QueueClaim[] {
  return claims.get(queueKey(queue))?.filter((claim) => !claim.releasing) ?? [];
}

/** The member that is finishing its work on a queue before it hands the queue over. */
export function releaserOf({ claims }: GroupView, queue: MessageQueue): QueueClaim | undefined {
  return claims.get(queueKey(queue))?.find((claim) => claim.releasing);
}

/** Whether a topic holds the group's messages that were popped and have come back. */
export function isPopRetries({ group }: GroupView, topic: string): boolean {
  return topicOfPopRetries(group, topic) !== undefined;
}

/** How many messages of a queue the members hold. Undefined unless a running member pops it. */
export function heldOf(view: GroupView, queue: MessageQueue): number | undefined {
  const isPopped = view.pops.some((it) => it.queue.topic === queue.topic || isPopRetries(view, queue.topic));
  if (!isPopped) return undefined;
  // What Java holds of a whole broker is shown on its first queue.
  const isHere = (it: MessageQueue): boolean =>
    queueKey({ ...it, queueId: Math.max(0, it.queueId) }) === queueKey(queue);
  return view.pops.reduce((sum, it) => sum + (isHere(it.queue) ? it.held : 0), 0);
}

/** The offset that the group has reached. A member that keeps its own offsets knows it, and the broker does not. */
export function offsetReached(view: GroupView, queue: MessageQueue, committed: number): number {
  const claim = view.claims.get(queueKey(queue))?.find(({ offset }) => offset >= 0);
  // Other clients do not say where they keep their offsets.
  const isOwn = claim && (view.broadcasts || claim.hasOwnStore || (committed <= 0 && claim.offset > 0));
  return Math.max(0, isOwn ? claim.offset : committed);
}

/** The filter that a running group has on a topic. Undefined if it takes every message, or is not running. */
export function selectorOf({ subscriptions }: GroupView, topic: string): MessageSelector | undefined {
  const { type, expression = '*' } = subscriptions.find((it) => it.topic === topic) ?? {};
  if (expression === '*') return undefined;
  return type === 'TAG'
    ? MessageSelector.byTag(splitTags(expression).filter((tag) => tag !== '*'))
    : MessageSelector.bySql(expression);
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
): Promise<MemberReport> {
  const { caller, namespace } = context.instance;
  try {
    const fields = { consumerGroup, clientId, jstackEnable: false };
    const reply = await caller.call(brokerName, Requests.runningInfo, fields, { timeoutMs: MEMBER_TIMEOUT_MS });
    const { subscriptionSet, mqTable, mqPopTable, properties } = readRunningInfo(reply.body);
    const queues = entriesOf(mqTable)
      .filter(([, info]) => !info.droped)
      .map(([queue, info]) => ({ ...namespace.unwrapQueue(queue), offset: info.commitOffset }));
    const orderly = properties.PROP_CONSUMEORDERLY === 'true';
    const traits = {
      clientId,
      hasOwnStore: properties.offsetStore === 'own',
      supportsSkip: properties.supportsSkip === 'true',
    };
    const claims = entriesOf(mqTable).map(
      ([queue, { commitOffset: offset, cachedMsgMinOffset: finishedUpTo, droped, activity }]) => {
        return [
          queueKey(namespace.unwrapQueue(queue)),
          { ...traits, offset, finishedUpTo, releasing: droped, activity },
        ] as const;
      },
    );
    return {
      subscriptions: toSubscriptions(context, subscriptionSet),
      queues: queues.sort(compareQueues),
      orderly,
      claims,
      pops: (mqPopTable ? entriesOf(mqPopTable) : []).map(([queue, { waitAckCount, paused }]) => {
        return { clientId, queue: namespace.unwrapQueue(queue), held: waitAckCount, paused: paused === true };
      }),
      postsSubscription: properties.postSubscriptionWhenPull === 'true',
    };
  } catch (err) {
    // Many clients do not serve this request, and a member may have left since it was listed.
    const level = err instanceof AccessDeniedError ? 'warn' : 'debug';
    context.logger[level]({ err, clientId }, 'A member could not be asked about itself.');
    return {
      subscriptions: undefined,
      queues: undefined,
      orderly: undefined,
      claims: [],
      pops: [],
      postsSubscription: false,
    };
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
