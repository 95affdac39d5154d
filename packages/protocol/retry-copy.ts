import { MessageFlag } from './codes';
import { MessageExt } from './message-ext';
import type { Namespace } from './names';
import { decodeProperties, encodeProperties, Property } from './properties';
import type { StoredRecord } from './record';

/** Properties that would make the copy seem delayed, half of a transaction, popped, or damaged. */
const STALE_PROPERTY = /^(DELAY|REAL_TOPIC|REAL_QID|TRAN_MSG|POP_CK|WAIT|TIMER_\w+|__CRC32#)$/;

/** The fields of a send that come from the message. */
export type RetryCopy = Pick<StoredRecord, 'body' | 'flag' | 'sysFlag' | 'bornTimestamp' | 'properties'>;

/** Builds the copy of a stored message that is sent to a group's retry topic. It keeps the message's id and topic. */
export function retryCopyOf(message: MessageExt, namespace: Namespace, delayLevel = 0): RetryCopy {
  const { body, flag, sysFlag, bornTimestamp, properties } = MessageExt.storedForm(message);
  const kept = Object.entries(decodeProperties(properties)).filter(([name]) => !STALE_PROPERTY.test(name));
  const copied = encodeProperties({
    [Property.RETRY_TOPIC]: namespace.wrap(message.topic),
    // The entries of an inner batch share one offsetMsgId.
    [Property.ORIGIN_MESSAGE_ID]: MessageExt.isOfInnerBatch(message) ? message.msgId : message.offsetMsgId,
    [Property.UNIQ_KEY]: message.msgId,
    ...Object.fromEntries(kept),
    [Property.DELAY]: delayLevel > 0 ? String(delayLevel) : undefined,
  });
  const compression = sysFlag & (MessageFlag.COMPRESSED | MessageFlag.CODEC);
  return { body, flag, bornTimestamp, sysFlag: compression, properties: copied };
}
