import { RequestCode, ResponseCode } from '../../packages/protocol/codes';
import { readFields } from '../../packages/protocol/fields';
import { decodeProperties, encodeProperties, Property } from '../../packages/protocol/properties';
import { Requests } from '../../packages/protocol/requests';
import { quote } from '../../packages/support/errors';
import { expandFields } from '../wire/interceptors';
import type { RequestHandler } from './broker';
import { prepare } from './put';
import { REGION, topicFor } from './send';

/** Passes a reply on to its requester, waits for that to confirm it, and stores it either way. */
export const sendReply: RequestHandler = async (broker, request, peer) => {
  const fields = readFields(Requests.send.fields, expandFields(request));
  const { maxReconsumeTimes, batch, bname, reconsumeTimes = 0, unitMode = false, ...passedOn } = fields;
  topicFor(broker, fields);
  const { body } = request;
  const properties = { ...decodeProperties(fields.properties ?? ''), ...(broker.isV5 && REGION) };
  const requester = (properties as Record<string, string | undefined>)[Property.REPLY_TO_CLIENT] ?? '';
  const target = broker.producers.find(requester);
  const ext = {
    ...{ ...passedOn, unitMode, bornHost: peer.address, storeHost: broker.server.address },
    reconsumeTimes: broker.isV5 ? reconsumeTimes : fields.reconsumeTimes,
    storeTimestamp: broker.clock.now(),
    properties: encodeProperties({ ...properties, PUSH_REPLY_TIME: String(broker.clock.now()) }),
  };
  const answer = target && (await broker.ask(target, { code: RequestCode.PUSH_REPLY_MESSAGE_TO_CLIENT, ext, body }));
  const queueId = Math.max(0, fields.queueId);
  const message = { ...fields, queueId, sysFlag: 0, reconsumeTimes, bornHost: peer.address, body, properties };
  const stored = broker.isMaster ? prepare(broker, message)() : undefined;
  const place = { msgId: stored?.offsetMsgId ?? '0', queueId, queueOffset: stored?.queueOffset ?? 0, ...REGION };
  if (answer?.code === ResponseCode.SUCCESS) return { code: ResponseCode.SUCCESS, ext: place };
  // Clients recognise this refusal by its first words.
  const remark = `push reply message fail: ${quote(requester)} is not connected, or did not confirm it.`;
  return { code: ResponseCode.SYSTEM_ERROR, remark, ext: place };
};
