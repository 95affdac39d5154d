import {
  type Checkpoint,
  decodeHandle,
  decodeOffsetBits,
  ORDERLY_REVIVE_QUEUE,
  readRetryKind,
  storedTopicOf,
} from '../../packages/protocol/checkpoint';
import { ResponseCode } from '../../packages/protocol/codes';
import { readFields, type Values } from '../../packages/protocol/fields';
import { parseBody } from '../../packages/protocol/json';
import { type BatchAckBody, PopRequests } from '../../packages/protocol/pop-requests';
import { quote } from '../../packages/support/errors';
import { Refusal } from '../wire/peer';
import type { Broker, RequestHandler } from './broker';
import { placeKey, type PopPlace, receiptKey } from './pop-table';
import { illegal, MAX_TIMER_DELAY_MS } from './put';
import { success } from './replies';

/** Like a real broker, it does not say whether the handle matched a message. */
function acknowledge(
  broker: Broker,
  place: PopPlace,
  checkpoint: Checkpoint,
  brokerName: string,
  offset: number,
): void {
  const { pops, offsets } = broker;
  if (checkpoint.reviveQid !== ORDERLY_REVIVE_QUEUE) {
    pops.forget(receiptKey(place, checkpoint, brokerName, offset));
    return;
  }
  const { group, topic, queueId } = place;
  const batch = pops.batches.get(placeKey(place));
  if (batch?.popTime !== checkpoint.popTime || offset < (offsets.get(group, topic, queueId) ?? 0)) return;
  if (!batch.offsets.includes(offset)) throw illegal(`The offset ${offset} is not in the last orderly pop.`);
  batch.acked.add(offset);
  const next = batch.offsets.find((other) => !batch.acked.has(other)) ?? Math.max(...batch.offsets) + 1;
  if (!offsets.hasReset(group, topic, queueId)) offsets.commit(group, topic, queueId, next);
  pops.forget(batch.blocking.get(offset) ?? '');
}

function placeOf(broker: Broker, fields: Values<typeof PopRequests.ack.fields>, beyondEnd: number): PopPlace {
  const { consumerGroup: group, topic, queueId, offset } = fields;
  if (queueId < 0 || queueId >= broker.topic(topic).readQueueNums)
    throw illegal(`${quote(topic)} has no queue ${queueId}.`);
  const { minOffset, maxOffset } = broker.store.queue(topic, queueId);
  if (offset >= minOffset && offset < maxOffset + beyondEnd) return { group, topic, queueId };
  throw new Refusal(ResponseCode.NO_MESSAGE, `The offset ${offset} is outside the queue.`);
}

export const ack: RequestHandler = (broker, { ext }) => {
  const fields = readFields(PopRequests.ack.fields, ext);
  const place = placeOf(broker, fields, 1);
  const handle = decodeHandle(fields.extraInfo);
  acknowledge(broker, place, handle, handle.brokerName, fields.offset);
  return success();
};

export const batchAck: RequestHandler = (broker, { body }) => {
  const { brokerName = '', acks = [] } = (body.length > 0 ? parseBody(body) : {}) as Partial<BatchAckBody>;
  if (acks.length === 0) throw new Refusal(ResponseCode.NO_MESSAGE, 'The request acknowledges nothing.');
  for (const { c: group, t, r, so, q: queueId, rq, pt, it, b } of acks) {
    const retryKind = readRetryKind(r, r);
    const place = { group, topic: storedTopicOf(group, t, retryKind), queueId };
    const checkpoint = { retryKind, queueId, startOffset: so, popTime: pt, invisibleTime: it, reviveQid: rq };
    const { minOffset, maxOffset } = broker.store.queue(place.topic, queueId);
    for (const offset of decodeOffsetBits(so, b)) {
      if (offset >= minOffset && offset <= maxOffset) acknowledge(broker, place, checkpoint, brokerName, offset);
    }
  }
  return success();
};

/** Like a real broker, it makes a new checkpoint even if the old one is gone, so the message then comes once more. */
export const changeInvisibleTime: RequestHandler = (broker, { ext }, peer) => {
  const fields = readFields(PopRequests.changeInvisibleTime.fields, ext);
  const { offset, invisibleTime, suspend = false, autoRenew = false } = fields;
  const { pops, clock } = broker;
  const place = placeOf(broker, fields, 0);
  const { brokerName, ...old } = decodeHandle(fields.extraInfo);
  const orderly = old.reviveQid === ORDERLY_REVIVE_QUEUE;
  const now = clock.now();
  const popTime = orderly ? old.popTime : now;
  const dueAt = now + invisibleTime;
  const changed = { popTime, invisibleTime: dueAt - popTime, reviveQid: old.reviveQid };
  const key = receiptKey(place, { ...old, ...changed, startOffset: offset }, brokerName, offset);
  const use = { countsAsAttempt: !suspend, isDelayed: !autoRenew, renewer: autoRenew ? peer : undefined };
  const message = { ...place, ...use, offset, popTime, dueAt, orderly };
  const batch = pops.batches.get(placeKey(place));
  if (!orderly) {
    if (invisibleTime > MAX_TIMER_DELAY_MS) throw new Refusal(ResponseCode.SYSTEM_ERROR, 'The time is over 3 days.');
    pops.forget(receiptKey(place, old, brokerName, offset));
    pops.hide(key, message);
  } else if (batch?.popTime === popTime && batch.offsets.includes(offset) && !batch.acked.has(offset)) {
    const blockingKey = batch.blocking.get(offset) ?? key;
    batch.blocking.set(offset, blockingKey);
    pops.hide(blockingKey, message);
  }
  return { code: ResponseCode.SUCCESS, ext: changed };
};
