import { MASTER_ID, Permission, PullFlag, RequestCode, ResponseCode } from '../../packages/protocol/codes';
import { readFields, type Values } from '../../packages/protocol/fields';
import { Requests } from '../../packages/protocol/requests';
import { javaHash, splitTags } from '../../packages/protocol/selector';
import type { Payload } from '../../packages/remoting/command';
import { quote } from '../../packages/support/errors';
import { type Answer, Refusal, replyTo } from '../wire/peer';
import type { Broker, RequestHandler } from './broker';
import { type Filter, filterOf, type Selection } from './filter';
import type { ConsumeQueue } from './message-store';
import { notModelled } from './replies';

const MAX_REPLY_BYTES = 256 * 1024;
/** A pull looks at this many messages for a match, or at `maxMsgNums` if that is more. */
const MIN_SCAN = 800;
const FORBIDDEN_TYPES = { BROKER: 1, GROUP: 2, TOPIC: 3, BROADCAST: 4, SUBSCRIPTION: 5 };

type Pull = Values<typeof Requests.pull.fields>;

interface Outcome {
  readonly code: number;
  /** The store's status, which a real broker gives as the remark. */
  readonly remark: string;
  readonly next: number;
  readonly body?: Buffer;
}

export const pull: RequestHandler = (broker, request) => {
  if (request.code === RequestCode.LITE_PULL_MESSAGE && !broker.isV5) {
    throw new Refusal(ResponseCode.REQUEST_CODE_NOT_SUPPORTED, 'RocketMQ 4.9 has no request 361.');
  }
  const fields = readFields(Requests.pull.fields, request.ext);
  const { consumerGroup, topic, queueId, sysFlag } = fields;
  const reply = answer(broker, fields);
  if (sysFlag & PullFlag.COMMIT_OFFSET && (broker.isMaster || broker.isV5)) {
    broker.offsets.commit(consumerGroup, topic, queueId, fields.commitOffset);
  }
  return reply.code === ResponseCode.PULL_NOT_FOUND && sysFlag & PullFlag.SUSPEND ? hold(broker, fields) : reply;
};

/** Answers when a message arrives or the time is up. As on a real broker, it runs even if the client has gone. */
function hold(broker: Broker, fields: Pull): Promise<Answer> {
  const { waiters } = broker.store.queue(fields.topic, fields.queueId);
  return new Promise((resolve) => {
    const release = (): boolean => {
      cancelTimeout();
      waiters.delete(wake);
      return broker.heldPulls.delete(cancel);
    };
    const cancel = (): void => {
      release();
      resolve(undefined);
    };
    const wake = (): void => {
      try {
        if (release()) resolve(answer(broker, fields));
      } catch (error) {
        resolve(replyTo(error));
      }
    };
    // By way of a promise, so that messages that fall due in the same jump of the clock are there first.
    const timeOut = (): void => void Promise.resolve().then(wake);
    const cancelTimeout = broker.clock.schedule(broker.clock.now() + fields.suspendTimeoutMillis, timeOut);
    waiters.add(wake);
    broker.heldPulls.add(cancel);
  });
}

function answer(broker: Broker, fields: Pull): Payload {
  const selection = admit(broker, fields);
  const { minOffset, maxOffset } = broker.store.queue(fields.topic, fields.queueId);
  let outcome = read(broker, fields, selection);
  if (outcome.code === ResponseCode.PULL_OFFSET_MOVED && !broker.isMaster) {
    outcome = { ...outcome, code: ResponseCode.PULL_RETRY_IMMEDIATELY, next: fields.queueOffset };
  }
  const { code, remark, next, body } = outcome;
  return { code, remark, body, ext: { nextBeginOffset: next, minOffset, maxOffset, suggestWhichBrokerId: MASTER_ID } };
}

/** Makes a real broker's checks in its order, and gives the subscription to filter by. */
function admit(broker: Broker, fields: Pull): Selection {
  const { consumerGroup, topic, queueId } = fields;
  if (broker.isV5 && !broker.isMaster && !broker.settings.slaveReadEnable) {
    throw new Refusal(ResponseCode.SYSTEM_BUSY, 'This slave serves no pulls: slaveReadEnable is off.');
  }
  if (!(broker.permission & Permission.READ))
    throw forbidden(broker, 'BROKER', `${broker.brokerName} is not readable.`);
  if (!broker.group(consumerGroup).consumeEnable) {
    throw forbidden(broker, 'GROUP', `The group ${quote(consumerGroup)} may not consume.`);
  }
  const { perm, readQueueNums } = broker.topic(topic);
  if (!(perm & Permission.READ)) throw forbidden(broker, 'TOPIC', `${quote(topic)} is not readable.`);
  if (queueId < 0 || queueId >= readQueueNums) throw broker.invalid(`${quote(topic)} has no queue ${queueId}.`);
  if (fields.sysFlag & PullFlag.CLASS_FILTER) throw notModelled('class filters');
  const selection = fields.sysFlag & PullFlag.SUBSCRIPTION ? inlineSelection(fields) : registered(broker, fields);
  if (selection.expressionType !== 'TAG') requireSql(broker);
  return selection;
}

function forbidden({ isV5 }: Broker, what: keyof typeof FORBIDDEN_TYPES, remark: string): Refusal {
  return new Refusal(ResponseCode.NO_PERMISSION, remark, isV5 ? { forbiddenType: FORBIDDEN_TYPES[what] } : {});
}

export function requireSql(broker: Broker): void {
  if (broker.config.get('enablePropertyFilter') === 'true') return;
  // Clients recognise this refusal by its wording.
  throw new Refusal(ResponseCode.SYSTEM_ERROR, 'The broker does not support consumer to filter message by SQL92');
}

export function inlineSelection(fields: Pick<Pull, 'subscription' | 'expressionType'>): Selection {
  const { subscription = '', expressionType = 'TAG' } = fields;
  if (expressionType !== 'TAG') return { expressionType, subString: subscription, codeSet: [] };
  if (/^(\|\|)+$/.test(subscription)) throw new Refusal(ResponseCode.SUBSCRIPTION_PARSE_FAILED, 'No tag is named.');
  const subString = subscription || '*';
  return { expressionType, subString, codeSet: splitTags(subString).map(javaHash) };
}

function registered(broker: Broker, { consumerGroup, topic, subVersion }: Pull): Selection {
  const group = broker.members.online(consumerGroup);
  if (group?.data.messageModel === 'BROADCASTING' && !broker.group(consumerGroup).consumeBroadcastEnable) {
    throw forbidden(broker, 'BROADCAST', `The group ${quote(consumerGroup)} may not broadcast.`);
  }
  if (group && broker.forbiddenTopics.get(consumerGroup)?.has(topic)) {
    throw forbidden(broker, 'SUBSCRIPTION', `The group ${quote(consumerGroup)} may not read ${quote(topic)}.`);
  }
  const subscription = group?.subscriptions.get(topic);
  const name = `The subscription of ${quote(consumerGroup)} to ${quote(topic)}`;
  if (!subscription) throw new Refusal(ResponseCode.SUBSCRIPTION_NOT_EXIST, `${name} is in no heartbeat.`);
  if (subscription.subVersion < subVersion) {
    throw new Refusal(ResponseCode.SUBSCRIPTION_NOT_LATEST, `${name} is older than the pull's.`);
  }
  return subscription;
}

function read(broker: Broker, fields: Pull, selection: Selection): Outcome {
  const { consumerGroup, topic, queueId, queueOffset, maxMsgNums } = fields;
  const queue = broker.store.queue(topic, queueId);
  const { minOffset, maxOffset } = queue;
  const moved = (remark: string, next: number): Outcome => ({ code: ResponseCode.PULL_OFFSET_MOVED, remark, next });
  const nothing = (remark: string): Outcome => ({ code: ResponseCode.PULL_NOT_FOUND, remark, next: queueOffset });

  const reset = broker.offsets.takeReset(consumerGroup, topic, queueId);
  if (reset !== undefined) return moved('OFFSET_RESET', reset);
  if (maxOffset === 0) return queueOffset === 0 ? nothing('NO_MESSAGE_IN_QUEUE') : moved('NO_MESSAGE_IN_QUEUE', 0);
  if (queueOffset < minOffset) return moved('OFFSET_TOO_SMALL', minOffset);
  if (queueOffset === maxOffset) return nothing('OFFSET_OVERFLOW_ONE');
  if (queueOffset > maxOffset) return moved('OFFSET_OVERFLOW_BADLY', maxOffset);

  const { records, next } = scan(broker, queue, queueOffset, maxMsgNums, filterOf(selection, broker));
  if (records.length === 0) return { code: ResponseCode.PULL_RETRY_IMMEDIATELY, remark: 'NO_MATCHED_MESSAGE', next };
  return { code: ResponseCode.SUCCESS, remark: 'FOUND', next, body: Buffer.concat(records) };
}

/** The matching records that one pull or pop gets from a queue, with their offsets, and where the next begins. */
export function scan(
  broker: Broker,
  queue: ConsumeQueue,
  from: number,
  wanted: number,
  matches: Filter,
): { records: Buffer[]; offsets: number[]; next: number } {
  const { log } = broker.store;
  const maxCount = Math.min(wanted, broker.settings.maxMessagesPerPull);
  const scanEnd = Math.min(queue.maxOffset, from + Math.max(MIN_SCAN, wanted));
  const records: Buffer[] = [];
  const offsets: number[] = [];
  let [next, bytes] = [from, 0];
  while (next < scanEnd) {
    const position = queue.positionAt(next);
    const record = log.bytes(position);
    if (records.length > 0 && (records.length >= maxCount || bytes + record.length > MAX_REPLY_BYTES)) break;
    if (matches(queue, next)) {
      records.push(record);
      offsets.push(next);
      bytes += record.length;
    }
    while (queue.positionAt(next) === position) next++;
  }
  return { records, offsets, next };
}
