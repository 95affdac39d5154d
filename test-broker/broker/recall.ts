import { ResponseCode } from '../../packages/protocol/codes';
import { readFields } from '../../packages/protocol/fields';
import { ProducerRequests } from '../../packages/protocol/producer-requests';
import { Property, propertyReader } from '../../packages/protocol/properties';
import { decodeRecallHandle } from '../../packages/protocol/recall-handle';
import { Refusal, replyTo } from '../wire/peer';
import type { Broker, RequestHandler } from './broker';
import { slotOf } from './put';

const readMsgId = propertyReader(Property.UNIQ_KEY);

export const recall: RequestHandler = (broker, { code, ext }) => {
  if (!broker.isV5) throw new Refusal(ResponseCode.REQUEST_CODE_NOT_SUPPORTED, `RocketMQ 4.9 has no request ${code}.`);
  const region = { [Property.REGION]: 'DefaultRegion' };
  try {
    const { topic, recallHandle } = readFields(ProducerRequests.recall.fields, ext);
    return { code: ResponseCode.SUCCESS, ext: { msgId: cancel(broker, topic, recallHandle), ...region } };
  } catch (error) {
    return { ...replyTo(error), ext: region };
  }
};

/** Succeeds also when no such message waits. Clients recognise two of these refusals by their wording. */
function cancel(broker: Broker, topic: string, recallHandle: string): string {
  const illegal = (why: string): Refusal => new Refusal(ResponseCode.ILLEGAL_OPERATION, `recall failed, ${why}`);
  if (!broker.settings.recallMessageEnable) {
    throw new Refusal(ResponseCode.NO_PERMISSION, 'recall failed, operation is forbidden');
  }
  if (!broker.isMaster) throw new Refusal(ResponseCode.SLAVE_NOT_AVAILABLE, 'A slave recalls no messages.');
  broker.topic(topic);
  const target = decodeRecallHandle(recallHandle);
  if (target?.topic !== topic || target.brokerName !== broker.brokerName) throw illegal('the handle does not match');
  if (target.dueAt <= broker.clock.now()) throw illegal('timestamp invalid');
  for (const { record, dueAt, cancel: drop } of broker.store.delayed) {
    const isSame = record.topic === topic && readMsgId(record.properties) === target.msgId;
    if (isSame && slotOf(dueAt) === slotOf(target.dueAt)) drop();
  }
  return target.msgId;
}
