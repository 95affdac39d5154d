import { encodeHandle, ORDERLY_REVIVE_QUEUE, storedTopicOf } from '../../packages/protocol/checkpoint';
import { Permission, ResponseCode } from '../../packages/protocol/codes';
import { readFields, type Values } from '../../packages/protocol/fields';
import { isRetryTopic } from '../../packages/protocol/names';
import { describePopped, type PoppedRecords } from '../../packages/protocol/pop-reply';
import { MAX_POP_MESSAGES, PopRequests } from '../../packages/protocol/pop-requests';
import { encodeProperties } from '../../packages/protocol/properties';
import { encodeRecord } from '../../packages/protocol/record';
import type { Payload } from '../../packages/remoting/command';
import { messageOf, quote } from '../../packages/support/errors';
import { compileSql } from '../sql/compile';
import { type Answer, type Peer, Refusal, replyTo } from '../wire/peer';
import type { Broker, RequestHandler } from './broker';
import { type Filter, filterOf } from './filter';
import { placeKey, type PopPlace, receiptKey } from './pop-table';
import { inlineSelection, scan } from './pull';
import { notModelled } from './replies';

const REVIVE_QUEUES = 8;
/** One pop in this many looks at the retries before the topic. */
const RETRIES_FIRST_EVERY = 5;

type Wait = Values<typeof PopRequests.notification.fields>;
type Pop = Values<typeof PopRequests.pop.fields>;

/** Refuses the request as 4.9 does, which has no POP. */
export function since5(handler: RequestHandler): RequestHandler {
  return (broker, request, peer) => {
    if (broker.isV5) return handler(broker, request, peer);
    throw new Refusal(ResponseCode.REQUEST_CODE_NOT_SUPPORTED, `RocketMQ 4.9 has no request ${request.code}.`);
  };
}

/** Acts as the broker's default engine, except that a message comes back as soon as its invisible time is over. */
export const pop: RequestHandler = (broker, { ext }, peer) => {
  const fields = readFields(PopRequests.pop.fields, ext);
  if (fields.maxMsgNums > MAX_POP_MESSAGES) throw broker.invalid(`A pop takes ${MAX_POP_MESSAGES} messages at most.`);
  if (isRetryTopic(fields.topic)) throw notModelled('pops of a retry topic, which damage a real broker');
  return hold(broker, fields, peer, () => {
    const reply = take(broker, fields, peer);
    return { reply, found: reply.code === ResponseCode.SUCCESS };
  });
};

export const notification: RequestHandler = (broker, { ext }, peer) => {
  const fields = readFields(PopRequests.notification.fields, ext);
  return hold(broker, fields, peer, () => {
    admit(broker, fields);
    const hasMsg = placesOf(broker, fields, 0).some(
      (place) => !isBlocked(broker, place, fields) && restOf(broker, place),
    );
    return { reply: { code: ResponseCode.SUCCESS, ext: { hasMsg, pollingFull: false } }, found: hasMsg };
  });
};

/** Repeats `attempt` whenever a message may have come, until it finds one or `pollTime` is over. */
function hold(
  broker: Broker,
  fields: Wait,
  peer: Peer,
  attempt: () => { reply: Payload; found: boolean },
): Answer | Promise<Answer> {
  const { clock, store, pops, heldPulls } = broker;
  const endsAt = (fields.bornTime || clock.now()) + fields.pollTime;
  const first = attempt();
  if (first.found || clock.now() >= endsAt) return first.reply;
  const retries = store.queue(storedTopicOf(fields.consumerGroup, fields.topic, 1), 0);
  const queues = [retries, ...placesOf(broker, fields, 0).map(({ topic, queueId }) => store.queue(topic, queueId))];
  const lines = [pops.waiters, ...queues.map(({ waiters }) => waiters)];
  return new Promise((resolve) => {
    const end = (answer: Answer): void => {
      cancelTimeout();
      for (const line of lines) line.delete(wake);
      heldPulls.delete(cancel);
      resolve(answer);
    };
    const cancel = (): void => end(undefined);
    const wake = (): void => {
      if (!heldPulls.has(cancel) || peer.socket.destroyed) {
        cancel();
        return;
      }
      try {
        const { reply, found } = attempt();
        if (found || clock.now() >= endsAt) end(reply);
        else for (const line of lines) line.add(wake);
      } catch (error) {
        end(replyTo(error));
      }
    };
    const cancelTimeout = clock.schedule(endsAt, () => void Promise.resolve().then(wake));
    for (const line of lines) line.add(wake);
    heldPulls.add(cancel);
  });
}

/** Makes a real broker's checks, in its order. */
function admit(broker: Broker, { consumerGroup, topic, queueId }: Wait): void {
  if (!broker.isMaster) throw new Refusal(ResponseCode.SYSTEM_ERROR, 'The mock serves pops on masters only.');
  const { perm, readQueueNums } = broker.topic(topic);
  if (!(perm & Permission.READ)) throw new Refusal(ResponseCode.NO_PERMISSION, `${quote(topic)} is not readable.`);
  if (queueId >= readQueueNums) throw broker.invalid(`${quote(topic)} has no queue ${queueId}.`);
  if (broker.group(consumerGroup).consumeEnable) return;
  throw new Refusal(ResponseCode.NO_PERMISSION, `The group ${quote(consumerGroup)} may not consume.`);
}

function filterFor(broker: Broker, { exp, expType }: Wait): Filter {
  const selection = inlineSelection({ subscription: exp, expressionType: exp === undefined ? 'TAG' : expType });
  try {
    if (selection.expressionType !== 'TAG') compileSql(selection.subString, broker);
  } catch (error) {
    throw new Refusal(ResponseCode.SUBSCRIPTION_PARSE_FAILED, messageOf(error));
  }
  return filterOf(selection, broker);
}

/** The queues that a request looks at, in order. */
function placesOf(broker: Broker, { consumerGroup: group, topic, queueId, order }: Wait, turn: number): PopPlace[] {
  const { length } = broker.queuesOf(topic);
  const ids = queueId < 0 ? Array.from({ length }, (_, index) => (turn + index) % length) : [queueId];
  const own = ids.map((id) => ({ group, topic, queueId: id }));
  const retries = { group, topic: storedTopicOf(group, topic, 1), queueId: 0 };
  if (order || !broker.topics.has(retries.topic)) return own;
  return turn % RETRIES_FIRST_EVERY === 0 ? [retries, ...own] : [...own, retries];
}

function isBlocked({ pops }: Broker, place: PopPlace, { order, attemptId }: Wait): boolean {
  const batch = order ? pops.batches.get(placeKey(place)) : undefined;
  return batch !== undefined && batch.blocking.size > 0 && (attemptId === undefined || attemptId !== batch.attemptId);
}

/** Where the next pop of a queue begins. */
function cursorOf({ offsets, store }: Broker, { group, topic, queueId }: PopPlace): number {
  const { minOffset, maxOffset } = store.queue(topic, queueId);
  return Math.min(maxOffset, Math.max(minOffset, offsets.get(group, topic, queueId) ?? 0));
}

function restOf(broker: Broker, place: PopPlace): number {
  return broker.store.queue(place.topic, place.queueId).maxOffset - cursorOf(broker, place);
}

function take(broker: Broker, fields: Pop, peer: Peer): Payload {
  admit(broker, fields);
  const matches = filterFor(broker, fields);
  const turn = broker.pops.turn++;
  const reviveQid = fields.order ? ORDERLY_REVIVE_QUEUE : turn % REVIVE_QUEUES;
  const times = { popTime: broker.clock.now(), invisibleTime: fields.invisibleTime, reviveQid };
  const parts: PoppedRecords[] = [];
  let [room, restNum] = [fields.maxMsgNums, 0];
  for (const place of placesOf(broker, fields, turn)) {
    const startOffset = start(broker, place, fields);
    if (isBlocked(broker, place, fields)) continue;
    const queue = broker.store.queue(place.topic, place.queueId);
    if (room <= 0) {
      restNum += queue.maxOffset - startOffset;
      continue;
    }
    const { offsets, next } = scan(broker, queue, startOffset, room, matches);
    // An orderly pop moves the offset only when its messages are acknowledged.
    broker.offsets.commit(
      place.group,
      place.topic,
      place.queueId,
      fields.order && offsets.length > 0 ? startOffset : next,
    );
    restNum += queue.maxOffset - next;
    room -= offsets.length;
    if (offsets.length === 0) continue;
    const retryKind = place.topic === fields.topic ? 0 : 1;
    const part = { checkpoint: { retryKind, queueId: place.queueId, startOffset, ...times }, offsets } as const;
    const earlierPops = hide(broker, place, part, fields, peer);
    parts.push({ ...part, earlierPops, records: recordsOf(broker, place, part, fields.topic) });
  }
  const ext = { ...times, restNum, ...describePopped(parts) };
  if (parts.length === 0) return { code: ResponseCode.POLLING_TIMEOUT, remark: 'NO_MESSAGE_IN_QUEUE', ext };
  return { code: ResponseCode.SUCCESS, remark: 'FOUND', ext, body: Buffer.concat(parts.map(({ records }) => records)) };
}

/** Applies a waiting reset, or the `initMode` on a queue that has no offset. Gives where the pop begins. */
function start(broker: Broker, place: PopPlace, { initMode }: Pop): number {
  const { group, topic, queueId } = place;
  if (broker.offsets.takeReset(group, topic, queueId) !== undefined) broker.pops.dropBatch(place);
  const { minOffset, maxOffset } = broker.store.queue(topic, queueId);
  if (broker.offsets.get(group, topic, queueId) === undefined) {
    const fromEnd = initMode !== 0 && minOffset > 0 && !isRetryTopic(topic);
    broker.offsets.commit(group, topic, queueId, fromEnd ? Math.max(minOffset, maxOffset - 1) : minOffset);
  }
  return cursorOf(broker, place);
}

type Part = Pick<PoppedRecords, 'checkpoint' | 'offsets'>;

/** Makes the messages invisible. For an orderly pop, gives how often each was popped before. */
function hide(broker: Broker, place: PopPlace, part: Part, fields: Pop, peer: Peer): number[] | undefined {
  const { pops, brokerName } = broker;
  const { checkpoint, offsets } = part;
  const { popTime, invisibleTime } = checkpoint;
  const { order: orderly = false, attemptId } = fields;
  const keys = new Map(offsets.map((offset) => [offset, receiptKey(place, checkpoint, brokerName, offset)]));
  let earlierPops: number[] | undefined;
  if (orderly) {
    const last = pops.batches.get(placeKey(place));
    const added = Number(attemptId === undefined || attemptId !== last?.attemptId);
    earlierPops = offsets.map((offset) => (last?.earlierPops[last.offsets.indexOf(offset)] ?? -added) + added);
    pops.dropBatch(place);
    pops.batches.set(placeKey(place), { attemptId, popTime, offsets, earlierPops, acked: new Set(), blocking: keys });
  }
  const state = { popTime, dueAt: popTime + invisibleTime, orderly, countsAsAttempt: true, isDelayed: false };
  const renewer = fields.autoRenew ? peer : undefined;
  for (const [offset, key] of keys) pops.hide(key, { ...place, ...state, offset, renewer });
  return earlierPops;
}

/** A retry shows the subscribed topic, and carries its handle. */
function recordsOf(
  { store, brokerName }: Broker,
  place: PopPlace,
  { checkpoint, offsets }: Part,
  topic: string,
): Buffer {
  const queue = store.queue(place.topic, place.queueId);
  const records = offsets.map((offset) => {
    if (checkpoint.retryKind === 0) return store.log.bytes(queue.positionAt(offset));
    const record = store.log.read(queue.positionAt(offset), (reader, at) => reader.record(at));
    const handle = encodeProperties({ POP_CK: encodeHandle(checkpoint, brokerName, offset) });
    return encodeRecord({ ...record, topic, properties: record.properties + handle });
  });
  return Buffer.concat(records);
}
