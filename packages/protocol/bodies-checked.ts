/** Reads reply bodies. Each is checked for the fields that this library uses, so that no caller meets a missing one. */
import { ProtocolError } from '../support/errors';
import type * as Admin from './admin-requests';
import type * as Body from './bodies';
import { parseBody } from './json';
import type { AssignmentBody } from './pop-requests';

type Shape = (value: unknown) => boolean;

const text: Shape = (value) => typeof value === 'string';
const whole: Shape = (value) => Number.isSafeInteger(value);
const count: Shape = (value) => whole(value) && (value as number) >= 0;

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !(value instanceof Map);
}

/** Java leaves out a field that is null. */
function optional(shape: Shape): Shape {
  return (value) => value === undefined || value === null || shape(value);
}

function list(item: Shape): Shape {
  return (value) => Array.isArray(value) && value.every(item);
}

function table(item: Shape): Shape {
  return (value) => isObject(value) && Object.values(value).every(item);
}

function object(fields: Record<string, Shape>): Shape {
  const entries = Object.entries(fields);
  return (value) => isObject(value) && entries.every(([name, shape]) => shape(value[name]));
}

const queue = object({ topic: text, brokerName: text, queueId: whole });
const broker = object({ brokerName: text, cluster: optional(text), brokerAddrs: table(text) });
const subscription = object({ topic: text, subString: optional(text) });

function queueTable(item: Shape): Shape {
  const empty = table(() => false);
  return (value) =>
    value instanceof Map ? [...value].every(([key, entry]) => queue(key) && item(entry)) : empty(value);
}

function reader<T>(what: string, fields: Partial<Record<keyof T & string, Shape>>): (body: Buffer) => T {
  return (body) => {
    const value = parseBody(body);
    const malformed = (why: string): ProtocolError => new ProtocolError(`A server sent a malformed ${what}: ${why}.`);
    if (!isObject(value)) throw malformed('it is not an object');
    for (const [name, shape] of Object.entries(fields as Record<string, Shape>))
      if (!shape(value[name])) throw malformed(`its ${name} is missing or has the wrong form`);
    return value as T;
  };
}

export const readRoute = reader<Body.TopicRouteBody>('route', {
  brokerDatas: list(broker),
  orderTopicConf: optional(text),
  queueDatas: list(object({ brokerName: text, readQueueNums: count, writeQueueNums: count, perm: whole })),
});

export const readClusterInfo = reader<Body.ClusterInfoBody>('broker list', {
  brokerAddrTable: table(broker),
  clusterAddrTable: table(list(text)),
});

export const readMembers = reader<Body.MembersBody>('member list', { consumerIdList: list(text) });

export const readConnections = reader<Body.ConnectionsBody>('connection list', {
  connectionSet: list(object({ clientId: text, clientAddr: optional(text), language: optional(text) })),
  subscriptionTable: table(subscription),
  messageModel: optional(text),
});

export const readLockReply = reader<Body.LockReplyBody>('lock list', { lockOKMQSet: list(queue) });

export const readAssignments = reader<AssignmentBody>('assignment', {
  messageQueueAssignments: optional(
    list(object({ messageQueue: queue, mode: (value) => value === 'PULL' || value === 'POP' })),
  ),
});

export const readConsumeStats = reader<Body.ConsumeStatsBody>('offset table', {
  offsetTable: queueTable(object({ brokerOffset: whole, consumerOffset: whole })),
});

export const readTopicTable = reader<Admin.TopicTableBody>('topic list', {
  topicConfigTable: table(object({ readQueueNums: whole, writeQueueNums: whole, perm: whole })),
});

export const readGroupTable = reader<Admin.GroupTableBody>('group list', {
  subscriptionGroupTable: table(object({ retryQueueNums: whole })),
  forbiddenTable: optional(table(table(whole))),
});

export const readTopicStats = reader<Admin.TopicStatsBody>('queue table', {
  offsetTable: queueTable(object({ minOffset: whole, maxOffset: whole, lastUpdateTimestamp: whole })),
});

export const readGroupList = reader<Admin.GroupListBody>('group list', { groupList: list(text) });

export const readDirectResult = reader<Body.ConsumeDirectlyBody>('result of a member', {
  consumeResult: text,
  remark: optional(text),
});

export const readRunningInfo = reader<Body.RunningInfoBody>('account of a member', {
  properties: isObject,
  subscriptionSet: list(subscription),
  mqTable: optional(queueTable(object({ commitOffset: whole }))),
  mqPopTable: optional(queueTable(object({ waitAckCount: whole }))),
});
