import type { ClientOffsetsBody, ResetBody, RunningInfoBody } from '../protocol/bodies';
import { nameOfCode, RequestCode, ResponseCode } from '../protocol/codes';
import { readFields } from '../protocol/fields';
import { entriesOf, parseBody, serializeBody } from '../protocol/json';
import type { MessageQueue } from '../protocol/message-queue';
import { type Namespace, queueRule } from '../protocol/names';
import { Requests } from '../protocol/requests';
import type { Command, Payload } from '../remoting/command';
import { messageOf, ProtocolError } from '../support/errors';
import { integer } from '../support/options';
import type { GroupMember } from './group-member';

type Handler = (member: GroupMember, request: Command, namespace: Namespace) => Promise<object> | object | undefined;

const handlers: Record<number, Handler> = {
  [Requests.membersChanged.code]: (member) => {
    member.membersChanged();
    return undefined;
  },

  [Requests.resetClient.code]: (member, request, namespace) => {
    for (const [queue, offset] of readResetBody(request.body)) member.resetOffset(namespace.unwrapQueue(queue), offset);
    return undefined;
  },

  [Requests.clientOffsets.code]: (member, request, namespace): ClientOffsetsBody => {
    const { topic } = readFields(Requests.clientOffsets.fields, request.ext);
    return { messageQueueTable: wrapKeys(member.offsetsOf(namespace.unwrap(topic)), namespace) };
  },

  [Requests.runningInfo.code]: (member, _request, namespace): RunningInfoBody => {
    const info = member.runningInfo();
    return {
      properties: info.properties,
      // mqadmin compares versions too, and would warn of different subscriptions among members that agree.
      subscriptionSet: info.subscriptionSet.map((data) => ({
        ...data,
        topic: namespace.wrap(data.topic),
        subVersion: 0,
      })),
      mqTable: wrapKeys(entriesOf(info.mqTable), namespace),
      statusTable: Object.fromEntries(
        Object.entries(info.statusTable).map(([topic, status]) => [namespace.wrap(topic), status]),
      ),
    };
  },

  [Requests.consumeDirectly.code]: (member, request) =>
    member.consumeDirectly(request.body, readFields(Requests.consumeDirectly.fields, request.ext).brokerName ?? ''),
};

/** Serves a request that a broker makes of its clients. It never rejects. */
export async function serveBrokerRequest(
  request: Command,
  members: ReadonlyMap<string, GroupMember>,
  namespace: Namespace,
): Promise<Payload> {
  const handler = handlers[request.code];
  if (!handler)
    return { code: ResponseCode.REQUEST_CODE_NOT_SUPPORTED, remark: 'This client does not serve that request' };
  const member = members.get(namespace.unwrap(request.ext.consumerGroup ?? request.ext.group ?? ''));
  if (!member) return { code: ResponseCode.SYSTEM_ERROR, remark: 'This client has no consumer of that group' };
  try {
    const body = await handler(member, request, namespace);
    return { code: ResponseCode.SUCCESS, body: body && serializeBody(body) };
  } catch (cause) {
    const name = nameOfCode(RequestCode, request.code);
    const error = new ProtocolError(`The broker's request ${name} was ignored. ${messageOf(cause)}`, { cause });
    member.requestFailed(error);
    return { code: ResponseCode.SYSTEM_ERROR, remark: error.message };
  }
}

/** Checks every entry before any is used, so that a malformed body moves nothing. */
export function readResetBody(body: Buffer): [MessageQueue, number][] {
  const table = (parseBody(body) as Partial<ResetBody> | null)?.offsetTable;
  if (typeof table !== 'object' || table === null) throw new ProtocolError('It has no offsetTable.');
  const entries = Array.isArray(table) ? table.map((entry) => [entry, entry.offset] as const) : entriesOf(table);
  return entries.map(([queue, offset]) => [queueRule(queue, 'Each key'), integer(0)(offset, 'Each offset')]);
}

function wrapKeys<V>(table: Iterable<[MessageQueue, V]>, namespace: Namespace): Map<MessageQueue, V> {
  return new Map([...table].map(([queue, value]) => [namespace.wrapQueue(queue), value]));
}
