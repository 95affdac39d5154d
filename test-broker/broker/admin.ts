import { AdminRequests } from '../../packages/protocol/admin-requests';
import type { ClientOffsetsBody, ConsumeStatsBody, ResetBody } from '../../packages/protocol/bodies';
import { RequestCode, ResponseCode } from '../../packages/protocol/codes';
import { readFields } from '../../packages/protocol/fields';
import { entriesOf, parseBody, serializeBody } from '../../packages/protocol/json';
import type { MessageQueue } from '../../packages/protocol/message-queue';
import { Requests } from '../../packages/protocol/requests';
import { quote } from '../../packages/support/errors';
import { text } from '../../packages/support/options';
import { MAX_QUEUES } from '../options';
import { OperatorRequests } from '../requests';
import { Refusal } from '../wire/peer';
import { type Broker, DEFAULT_GROUP_CONFIG, type GroupConfig, type RequestHandler } from './broker';
import { recordAt } from './lookups';
import { onlineGroup } from './membership';
import { offsetAt } from './offsets';
import { notModelled, success } from './replies';
import { checkTopicName } from './send';

const CONSUME_MSG_TIMEOUT = 207;

const failure = (remark: string): Refusal => new Refusal(ResponseCode.SYSTEM_ERROR, remark);

function checkEditable({ isV5, isMaster }: Broker): void {
  if (!isV5 && !isMaster) throw failure('A 4.9 slave takes its topics and groups from its master only.');
}

export const createTopic: RequestHandler = (broker, { ext }) => {
  const fields = readFields(Requests.createTopic.fields, ext);
  const { topic, perm, readQueueNums, writeQueueNums, topicSysFlag = 0, attributes } = fields;
  checkEditable(broker);
  checkTopicName(broker, topic);
  if (Math.max(readQueueNums, writeQueueNums) > MAX_QUEUES) throw notModelled(`more than ${MAX_QUEUES} queues`);
  // A broker stores message.type, but only the proxy acts on it.
  if (broker.isV5 && attributes && !/^\+message\.type=\w+$/.test(attributes)) {
    throw notModelled(`the topic attributes ${quote(attributes)}`);
  }
  broker.topics.set(topic, { perm, readQueueNums, topicSysFlag, writeQueueNums });
  return success();
};

/** 5.x deletes the groups' offsets with the topic, and 4.9 keeps them. */
export function removeTopic(broker: Broker, topic: string): void {
  broker.topics.delete(topic);
  broker.store.deleteTopic(topic);
  if (broker.isV5) broker.offsets.deleteTopic(topic);
}

export const deleteTopic: RequestHandler = (broker, { ext }) => {
  checkEditable(broker);
  removeTopic(broker, readFields(AdminRequests.deleteTopicInBroker.fields, ext).topic);
  return success();
};

export const createGroup: RequestHandler = (broker, { body }) => {
  const { groupName, ...config } = parseBody(body) as Partial<GroupConfig> & { groupName?: string };
  checkEditable(broker);
  broker.groupConfigs.set(text(groupName, 'groupName'), { ...DEFAULT_GROUP_CONFIG, ...config });
  return success();
};

export const consumeStats: RequestHandler = (broker, { ext }) => {
  const { consumerGroup, topic } = readFields(Requests.consumeStats.fields, ext);
  const subscriptions = broker.members.online(consumerGroup)?.subscriptions;
  const isShown = (name: string): boolean => broker.isV5 || !subscriptions?.size || subscriptions.has(name);
  const topics = (topic === undefined ? broker.offsets.topicsOf(consumerGroup) : [topic]).filter(isShown);
  const rows = topics
    .flatMap((name) => broker.queuesOf(name))
    .map((mq) => {
      const queue = broker.store.queue(mq.topic, mq.queueId);
      const consumerOffset = Math.max(0, broker.offsets.get(consumerGroup, mq.topic, mq.queueId) ?? 0);
      const lastTimestamp = queue.positionAt(consumerOffset - 1) < 0 ? 0 : queue.storeTimeAt(consumerOffset - 1);
      return [mq, { brokerOffset: queue.maxOffset, consumerOffset, lastTimestamp }] as const;
    });
  return success({ consumeTps: 0, offsetTable: new Map(rows) } satisfies ConsumeStatsBody);
};

/** 5.x stores the new offsets and tells the next pull. 4.9 stores nothing and tells the members. */
export const resetOffset: RequestHandler = (broker, { ext }) => {
  const { topic, group, timestamp, isForce = false, ...only } = readFields(OperatorRequests.resetOffset.fields, ext);
  const offsetTable = new Map<MessageQueue, number>();
  for (const mq of broker.queuesOf(topic)) {
    const queue = broker.store.queue(topic, mq.queueId);
    offsetTable.set(mq, timestamp < 0 ? queue.maxOffset : offsetAt(broker, queue, timestamp));
  }
  if (broker.isV5) {
    if (!broker.isMaster) throw failure('A slave cannot reset offsets.');
    broker.topic(topic);
    if (!broker.groupConfigs.has(group)) throw broker.unknownGroup(group);
    if ((only.queueId ?? -1) >= 0) narrow(broker, offsetTable, only);
    for (const [{ queueId }, offset] of offsetTable) broker.offsets.reset(group, topic, queueId, offset);
    return success({ offsetTable } satisfies ResetBody);
  }
  if (!broker.topics.has(topic)) throw failure(`The topic ${quote(topic)} does not exist on ${broker.brokerName}.`);
  for (const [mq, offset] of offsetTable) {
    const committed = broker.offsets.get(group, topic, mq.queueId);
    if (committed === undefined) throw failure(`The group ${quote(group)} has no offset on queue ${mq.queueId}.`);
    if (!isForce) offsetTable.set(mq, Math.min(offset, committed));
  }
  broker.tell(onlineGroup(broker, group), {
    code: RequestCode.RESET_CONSUMER_CLIENT_OFFSET,
    // A real broker does not pass isForce on.
    ext: { topic, group, timestamp, isForce: false },
    body: serializeBody({ offsetTable } satisfies ResetBody),
  });
  return success({ offsetTable } satisfies ResetBody);
};

/** Limits a reset to one queue, and to a given offset if there is one. */
function narrow(
  broker: Broker,
  table: Map<MessageQueue, number>,
  { queueId, offset = -1 }: { queueId?: number | undefined; offset?: number | undefined },
): void {
  for (const mq of table.keys()) {
    if (mq.queueId !== queueId) {
      table.delete(mq);
    } else if (offset !== -1) {
      const { minOffset, maxOffset } = broker.store.queue(mq.topic, mq.queueId);
      if (offset < minOffset || offset > maxOffset + 1) throw failure(`The offset ${offset} is outside the queue.`);
      table.set(mq, offset);
    }
  }
}

/** Passes the request on to the member it names. */
export const runningInfo: RequestHandler = async (broker, request) => {
  const { consumerGroup, clientId } = readFields(Requests.runningInfo.fields, request.ext);
  const { members } = onlineGroup(broker, consumerGroup, ResponseCode.SYSTEM_ERROR);
  const [peer] = [...members].find(([, member]) => member.clientId === clientId) ?? [];
  if (!peer) throw failure(`${quote(clientId)} is not a member of ${quote(consumerGroup)}.`);
  if (peer.socket.destroyed) throw failure(`The connection to ${quote(clientId)} is closed.`);
  return (await broker.ask(peer, request)) ?? { code: CONSUME_MSG_TIMEOUT, remark: 'The member did not answer.' };
};

/** Passes the request on to the member it names, with the record that `msgId` names. */
export const consumeDirectly: RequestHandler = (broker, request, peer) => {
  const { msgId = '' } = readFields(Requests.consumeDirectly.fields, request.ext);
  if (!/^[\dA-F]{32,}$/i.test(msgId)) throw failure(`${quote(msgId)} is not an offsetMsgId.`);
  const body = recordAt(broker, BigInt(`0x${msgId.slice(-16)}`).toString());
  return runningInfo(broker, { ...request, ext: { ...request.ext, brokerName: broker.brokerName }, body }, peer);
};

/** Asks every member where it is in a topic. The result is undefined for one that does not say. */
export async function askOffsets(
  broker: Broker,
  group: string,
  topic: string,
): Promise<[clientId: string, offsets: Map<MessageQueue, number> | undefined][]> {
  const request = { code: RequestCode.GET_CONSUMER_STATUS_FROM_CLIENT, ext: { topic, group } };
  return Promise.all(
    [...(broker.members.online(group)?.members ?? [])].map(async ([peer, { clientId }]) => {
      const reply = await broker.ask(peer, request);
      if (reply?.code !== ResponseCode.SUCCESS || !reply.body?.length) return [clientId, undefined];
      return [clientId, new Map(entriesOf((parseBody(reply.body) as ClientOffsetsBody).messageQueueTable))];
    }),
  );
}

export const memberOffsets: RequestHandler = async (broker, { ext }) => {
  const { topic, group } = readFields(OperatorRequests.memberOffsets.fields, ext);
  onlineGroup(broker, group, ResponseCode.SYSTEM_ERROR);
  return success({ consumerTable: Object.fromEntries(await askOffsets(broker, group, topic)), messageQueueTable: {} });
};
