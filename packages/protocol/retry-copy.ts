/** Builds the copies of a stored message that are sent to a group's retry topic. Each keeps the message's id. */
import { MessageFlag } from './codes';
import { MessageExt } from './message-ext';
import { isDeadLetterTopic, isRetryTopic, type Namespace } from './names';
import { packProperties } from './packed-properties';
import { decodeProperties, encodeProperties, Property } from './properties';
import type { StoredRecord } from './record';

/** Properties that would make the copy seem delayed, half of a transaction, popped, or damaged. */
const STALE_PROPERTY = /^(DELAY|REAL_TOPIC|REAL_QID|TRAN_MSG|POP_CK|WAIT|TIMER_\w+|__CRC32#)$/;
const MAX_REASON_LENGTH = 500;

/** The fields of a send that come from the message. */
export type RetryCopy = Pick<StoredRecord, 'body' | 'flag' | 'sysFlag' | 'bornTimestamp' | 'properties'>;

function copyOf(message: MessageExt, changes: Record<string, string | undefined>): RetryCopy {
  const { body, flag, sysFlag, bornTimestamp, bornHost, properties } = MessageExt.storedForm(message);
  const kept = Object.entries(decodeProperties(properties)).filter(([name]) => !STALE_PROPERTY.test(name));
  const copied = encodeProperties({
    // The entries of an inner batch share one offsetMsgId.
    [Property.ORIGIN_MESSAGE_ID]: MessageExt.isOfInnerBatch(message) ? message.msgId : message.offsetMsgId,
    [Property.UNIQ_KEY]: message.msgId,
    [Property.ORIGIN_BORN_HOST]: bornHost,
    ...Object.fromEntries(kept),
    ...changes,
  });
  const compression = sysFlag & (MessageFlag.COMPRESSED | MessageFlag.CODEC);
  return { body, flag, bornTimestamp, sysFlag: compression, properties: copied };
}

/** RETRY_TOPIC picks the listener of a retry, so it must name the topic that the group read the message from. */
function topicProperties(message: MessageExt, namespace: Namespace): Record<string, string> {
  const origin = isDeadLetterTopic(message.topic) ? message.properties[Property.RETRY_TOPIC] : undefined;
  return {
    [Property.RETRY_TOPIC]: namespace.wrap(message.topic),
    ...(origin !== undefined && { [Property.DLQ_ORIGIN_TOPIC]: namespace.wrap(origin) }),
  };
}

/**
 * Whether a broker's own copy would do for a retry. It keeps an old RETRY_TOPIC and a dead letter's count, and gives
 * a message without a UNIQ_KEY no id that it can be looked up by.
 */
export function brokerCanCopy(message: MessageExt): boolean {
  const { [Property.RETRY_TOPIC]: retryTopic, [Property.UNIQ_KEY]: id } = message.properties;
  const { topic } = message.messageQueue;
  const hasOldTopic = !isRetryTopic(topic) && (retryTopic ?? message.topic) !== message.topic;
  return id !== undefined && !hasOldTopic && !isDeadLetterTopic(topic);
}

/** For another attempt. It is never packed, because a member in another language could get it. */
export function retryCopyOf(message: MessageExt, namespace: Namespace, delayLevel = 0): RetryCopy {
  const delay = delayLevel > 0 ? String(delayLevel) : undefined;
  return copyOf(message, { ...topicProperties(message, namespace), [Property.DELAY]: delay });
}

/** A broker stores it as a dead letter, because its count is over its limit. */
export function deadLetterCopyOf(
  message: MessageExt,
  namespace: Namespace,
  reason: string,
): RetryCopy & { reconsumeTimes: number; maxReconsumeTimes: number } {
  const text = reason.slice(0, MAX_REASON_LENGTH).replace(/[\p{Cc}\p{Surrogate}]/gu, ' ');
  const copy = copyOf(message, { ...topicProperties(message, namespace), [Property.DEAD_LETTER_REASON]: text });
  return { ...packProperties(copy), reconsumeTimes: MessageExt.failuresOf(message) + 1, maxReconsumeTimes: 0 };
}

/** For a dead letter that goes back to its own group, under the topic that the group read it from. */
export function redriveCopyOf(letter: MessageExt): RetryCopy {
  return packProperties(copyOf(letter, { [Property.DEAD_LETTER_REASON]: undefined }));
}
