import { decodeBatch } from '../../packages/protocol/batch';
import { MessageFlag, Permission, ResponseCode } from '../../packages/protocol/codes';
import { readFields, type Values } from '../../packages/protocol/fields';
import {
  deadLetterTopicOf,
  isRetryTopic,
  MAX_TOPIC_LENGTH,
  NAME_PATTERN,
  RETRY_PREFIX,
  retryTopicOf,
} from '../../packages/protocol/names';
import { decodeProperties, type Properties, Property } from '../../packages/protocol/properties';
import { encodeRecallHandle } from '../../packages/protocol/recall-handle';
import { Requests } from '../../packages/protocol/requests';
import type { Command, ExtFields } from '../../packages/remoting/command';
import { quote } from '../../packages/support/errors';
import { randomBelow, randomHex } from '../../packages/support/random';
import { readyToView } from '../messages';
import { expandFields } from '../wire/interceptors';
import { Refusal, replyTo } from '../wire/peer';
import { type Broker, CLUSTER_NAME, type RequestHandler, type TopicConfig } from './broker';
import { checkBodySize, illegal, LEVEL_TOPIC, prepare, slotOf } from './put';
import { notModelled, success } from './replies';
import { storeHalf } from './transactions';

/** Clients from 3.4.9 on may override the group's retry limit. */
const OWN_RETRY_LIMIT_VERSION = 121;
const FIRST_RETRY_LEVEL = 3;

type Send = Values<typeof Requests.send.fields>;

export function checkTopicName(broker: Broker, topic: string): void {
  if (topic.length <= MAX_TOPIC_LENGTH && NAME_PATTERN.test(topic)) return;
  throw broker.invalid(`The topic ${quote(topic)} is too long, or has an illegal character.`);
}

export const REGION = { [Property.REGION]: 'DefaultRegion', [Property.TRACE_ON]: 'true' };

function checkTakesSends({ isV5, isMaster }: Broker): void {
  if (isV5 && !isMaster) throw new Refusal(ResponseCode.SYSTEM_BUSY, 'A slave takes no sends.');
}

/** Serves all three forms of a send. */
export const send: RequestHandler = async (broker, request, peer) => {
  checkTakesSends(broker);
  try {
    const fields = readFields(Requests.send.fields, expandFields(request));
    const ext = { ...store(broker, fields, request, peer.address), ...REGION };
    await readyToView(fields.sysFlag);
    return { code: ResponseCode.SUCCESS, ext };
  } catch (error) {
    return { ...replyTo(error), ext: REGION };
  }
};

function store(broker: Broker, fields: Send, request: Command, bornHost: string): ExtFields {
  const { sysFlag, bornTimestamp, flag, reconsumeTimes = 0 } = fields;
  const { readQueueNums, writeQueueNums } = topicFor(broker, fields);
  if (fields.queueId >= Math.max(readQueueNums, writeQueueNums)) {
    // Clients recognise this refusal by its first words.
    throw broker.invalid(`request queueId[${fields.queueId}] is illegal: ${quote(fields.topic)} has no such queue.`);
  }
  const properties = stamp(broker, decodeProperties(fields.properties ?? ''));
  const isHalf = properties[Property.TRANSACTION_PREPARED] === 'true' && !fields.batch;
  if (fields.batch && sysFlag & MessageFlag.TRANSACTION_ROLLBACK) throw illegal('A batch cannot be a transaction.');
  let place = { topic: fields.topic, queueId: fields.queueId < 0 ? randomBelow(writeQueueNums) : fields.queueId };
  let entries = [{ flag, body: request.body, properties }];
  let transactionId: string | undefined;
  if (fields.batch) {
    entries = batchEntries(broker, fields.topic, request.body, properties);
  } else {
    if (broker.isV5) transactionId = properties[Property.UNIQ_KEY] ??= randomHex(16).toUpperCase();
    else delete properties.WAIT;
    if (isRetryTopic(fields.topic) && isSpent(broker, fields, request.version)) {
      place = deadLetterQueue(broker, fields.topic.slice(RETRY_PREFIX.length));
      // 4.9 leaves the delay in force, so the dead letter shows only when that is over.
      if (broker.isV5) properties[Property.DELAY] = '-1';
    }
  }
  const origin = { sysFlag, bornTimestamp, bornHost, reconsumeTimes };
  const messages = entries.map((entry) => ({ ...place, ...origin, ...entry }));
  // A sender reads its delivery time from Date.now(), which advanceTime does not move. A resent copy has waited already.
  const leadMs = 'TIMER_OUT_MS' in properties ? 0 : broker.clock.leadMs;
  const receipts = isHalf
    ? messages.map((message) => storeHalf(broker, message))
    : messages.map((message) => prepare(broker, message, leadMs)).map((put) => put());
  const msgId = receipts.map(({ offsetMsgId }) => offsetMsgId).join();
  const { queueOffset, timerDueAt } = receipts[0] ?? {};
  const target = { topic: place.topic, brokerName: broker.brokerName, msgId: transactionId ?? '', possibleCopies: [] };
  const isRecallable = timerDueAt !== undefined && !isRetryTopic(place.topic);
  const recallHandle = isRecallable ? encodeRecallHandle({ ...target, dueAt: slotOf(timerDueAt) + 1 }) : undefined;
  return { msgId, queueId: place.queueId, queueOffset, transactionId, recallHandle };
}

/** Adds, in place, the properties that a broker adds to whatever it is sent. */
export function stamp(broker: Broker, properties: Properties): Properties {
  return Object.assign(properties, broker.isV5 && REGION, { CLUSTER: CLUSTER_NAME });
}

export function topicFor(broker: Broker, { topic, defaultTopic, defaultTopicQueueNums }: Send): TopicConfig {
  checkTopicName(broker, topic);
  if (topic === LEVEL_TOPIC) throw new Refusal(ResponseCode.NO_PERMISSION, `${topic} takes no sends.`);
  const model = broker.topics.get(defaultTopic);
  if (model && model.perm & Permission.INHERIT) {
    const queues = Math.max(0, Math.min(defaultTopicQueueNums, model.writeQueueNums));
    return broker.ensureTopic(topic, queues, model.perm & ~Permission.INHERIT);
  }
  return isRetryTopic(topic) ? broker.ensureTopic(topic, 1) : broker.topic(topic);
}

function batchEntries(
  broker: Broker,
  topic: string,
  body: Buffer,
  shared: Properties,
): { flag: number; body: Buffer; properties: Properties }[] {
  if (broker.isV5 && isRetryTopic(topic)) throw illegal('A batch cannot be sent to a retry topic.');
  if (Number(shared[Property.DELAY]) > 0) throw illegal('A batch cannot be delayed.');
  checkBodySize(body);
  return decodeBatch(body).map((entry) => {
    const properties = decodeProperties(entry.properties);
    if (Object.keys(properties).some((name) => name === Property.DELAY || name.startsWith('TIMER_DEL'))) {
      throw notModelled('delays inside a batch, which real brokers ignore');
    }
    return { ...entry, properties: broker.isV5 ? properties : { ...properties, ...shared } };
  });
}

function retryLimit(broker: Broker, group: string, asked: number | undefined, clientVersion: number): number {
  const { retryMaxTimes } = broker.group(group);
  return clientVersion >= OWN_RETRY_LIMIT_VERSION ? (asked ?? retryMaxTimes) : retryMaxTimes;
}

/** Whether a message sent to a retry topic goes to the dead letters instead. */
function isSpent(broker: Broker, { topic, reconsumeTimes = 0, maxReconsumeTimes }: Send, version: number): boolean {
  const group = topic.slice(RETRY_PREFIX.length);
  const limit = retryLimit(broker, group, maxReconsumeTimes, version);
  return broker.isV5 ? reconsumeTimes > limit || broker.locks.live(group).length > 0 : reconsumeTimes >= limit;
}

function deadLetterQueue(broker: Broker, group: string): { topic: string; queueId: number } {
  const topic = deadLetterTopicOf(group);
  broker.ensureTopic(topic, 1);
  return { topic, queueId: 0 };
}

/** Copies a stored message to its group's retry topic, or to the dead letters. */
export const sendBack: RequestHandler = (broker, request) => {
  checkTakesSends(broker);
  const fields = readFields(Requests.sendBack.fields, request.ext);
  const { group, delayLevel } = fields;
  const { retryQueueNums } = broker.group(group);
  if (!(broker.permission & Permission.WRITE))
    throw new Refusal(ResponseCode.NO_PERMISSION, 'The broker is not writable.');
  if (retryQueueNums <= 0) return success();
  const { perm } = broker.ensureTopic(retryTopicOf(group), retryQueueNums);
  if (!(perm & Permission.WRITE)) throw new Refusal(ResponseCode.NO_PERMISSION, 'The retry topic is not writable.');
  const record = broker.store.find(fields.offset);
  if (!record || !broker.isMaster) {
    throw new Refusal(ResponseCode.SYSTEM_ERROR, `${broker.server.name} cannot copy ${quote(fields.offset)}.`);
  }
  const properties = decodeProperties(record.properties);
  properties[Property.RETRY_TOPIC] ??= record.topic;
  properties[Property.ORIGIN_MESSAGE_ID] ??= record.offsetMsgId;
  properties[Property.WAIT] = 'false';
  const isDead =
    delayLevel < 0 || record.reconsumeTimes >= retryLimit(broker, group, fields.maxReconsumeTimes, request.version);
  if (isDead && broker.isV5 && fields.originTopic === undefined) {
    throw new Refusal(ResponseCode.SYSTEM_ERROR, 'RocketMQ 5.5.1 cannot dead-letter without originTopic.');
  }
  properties[Property.DELAY] = String(isDead ? 0 : delayLevel || FIRST_RETRY_LEVEL + record.reconsumeTimes);
  const place = isDead
    ? deadLetterQueue(broker, group)
    : { topic: retryTopicOf(group), queueId: randomBelow(retryQueueNums) };
  const copy = { ...record, ...place, properties, storeHost: broker.server.address };
  prepare(broker, { ...copy, reconsumeTimes: record.reconsumeTimes + 1 })();
  return success();
};
