import { AdminRequests } from '../protocol/admin-requests';
import type { ClientOffsetsBody, ResetBody, RunningInfoBody } from '../protocol/bodies';
import { nameOfCode, RequestCode, ResponseCode } from '../protocol/codes';
import { readFields } from '../protocol/fields';
import { entriesOf, parseBody, serializeBody } from '../protocol/json';
import type { MessageQueue } from '../protocol/message-queue';
import { type Namespace, queueRule } from '../protocol/names';
import { decodeRecords } from '../protocol/record';
import { Requests } from '../protocol/requests';
import type { Command } from '../remoting/command';
import { messageOf, ProtocolError } from '../support/errors';
import { integer } from '../support/options';
import type { BrokerRequests } from './broker-requests';
import type { GroupMember } from './group-member';

type Handler = (member: GroupMember, request: Command, namespace: Namespace) => unknown;

const handlers: Record<number, Handler> = {
  [Requests.membersChanged.code]: (member) => member.membersChanged(),

  [Requests.resetClient.code]: (member, request, namespace) => {
    for (const [queue, offset] of readResetBody(request.body)) member.resetOffset(namespace.unwrapQueue(queue), offset);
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
      ...(info.mqPopTable && { mqPopTable: wrapKeys(entriesOf(info.mqPopTable), namespace) }),
      statusTable: Object.fromEntries(
        Object.entries(info.statusTable).map(([topic, status]) => [namespace.wrap(topic), status]),
      ),
    };
  },

  [Requests.consumeDirectly.code]: (member, { ext, body }, namespace) => {
    const { brokerName = '', skipOffset } = readFields(AdminRequests.skip.fields, ext);
    if (skipOffset === undefined) return member.consumeDirectly(body, brokerName);
    const [record] = decodeRecords(body);
    if (!record) throw new ProtocolError('It holds no message.');
    return member.skip(namespace.unwrapQueue({ ...record, brokerName }), body, skipOffset);
  },
};

/** Registers the handlers of the requests that brokers make of a group's members. */
export function serveConsumers(requests: BrokerRequests, members: Map<string, GroupMember>, names: Namespace): void {
  for (const [code, handler] of Object.entries(handlers)) {
    requests.register(Number(code), async (request) => {
      const member = members.get(names.unwrap(request.ext.consumerGroup ?? request.ext.group ?? ''));
      if (!member) throw new ProtocolError('This client has no consumer of that group');
      try {
        const body = await handler(member, request, names);
        return { code: ResponseCode.SUCCESS, body: body ? serializeBody(body) : undefined };
      } catch (cause) {
        const name = nameOfCode(RequestCode, request.code);
        const error = new ProtocolError(`The broker's request ${name} was ignored. ${messageOf(cause)}`, { cause });
        member.requestFailed(error);
        throw error;
      }
    });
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
