import { ResponseCode } from '../../packages/protocol/codes';
import { readFields } from '../../packages/protocol/fields';
import { Requests } from '../../packages/protocol/requests';
import { Refusal } from '../wire/peer';
import type { Broker, RequestHandler } from './broker';
import type { ConsumeQueue } from './message-store';
import { offsetReply, success } from './replies';

export const queryOffset: RequestHandler = (broker, { ext }) => {
  const { consumerGroup, topic, queueId, setZeroIfNotFound } = readFields(Requests.queryOffset.fields, ext);
  const offset = broker.offsets.get(consumerGroup, topic, queueId) ?? -1;
  if (offset >= 0) return offsetReply(offset);
  // A queue that still has its first message counts as young, and a new group is told to start there.
  const { minOffset, maxOffset } = broker.store.queue(topic, queueId);
  if (minOffset === 0 && (!broker.isV5 || (maxOffset > 0 && setZeroIfNotFound !== false))) return offsetReply(0);
  throw new Refusal(ResponseCode.QUERY_NOT_FOUND, 'The group has no offset on this queue.');
};

export const commitOffset: RequestHandler = (broker, { ext }) => {
  const { consumerGroup, topic, queueId, commitOffset: offset } = readFields(Requests.commitOffset.fields, ext);
  if (broker.isV5) {
    if (!broker.groupConfigs.has(consumerGroup)) throw broker.unknownGroup(consumerGroup);
    broker.topic(topic);
  }
  if (!broker.offsets.hasReset(consumerGroup, topic, queueId)) {
    broker.offsets.commit(consumerGroup, topic, queueId, offset);
  }
  return success();
};

export const maxOffset: RequestHandler = (broker, { ext }) => {
  const { topic, queueId } = readFields(Requests.maxOffset.fields, ext);
  return offsetReply(broker.store.queue(topic, queueId).maxOffset);
};

export const minOffset: RequestHandler = (broker, { ext }) => {
  const { topic, queueId } = readFields(Requests.minOffset.fields, ext);
  return offsetReply(broker.store.queue(topic, queueId).minOffset);
};

export const searchOffset: RequestHandler = (broker, { ext }) => {
  const { topic, queueId, timestamp, boundaryType } = readFields(Requests.searchOffset.fields, ext);
  const queue = broker.store.queue(topic, queueId);
  if (!broker.isV5 || boundaryType?.toUpperCase() !== 'UPPER') return offsetReply(offsetAt(broker, queue, timestamp));
  return offsetReply(Math.max(queue.minOffset, queue.firstAtOrAfter(timestamp + 1) - 1));
};

/** 5.x gives the first message at or after the time. 4.9 gives the nearest, which may be earlier. */
export function offsetAt(broker: Broker, queue: ConsumeQueue, time: number): number {
  const after = queue.firstAtOrAfter(time);
  if (broker.isV5 || after === queue.minOffset) return after;
  if (after === queue.maxOffset) return after - 1;
  return time - queue.storeTimeAt(after - 1) > queue.storeTimeAt(after) - time ? after : after - 1;
}
