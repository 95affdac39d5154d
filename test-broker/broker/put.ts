import { ResponseCode } from '../../packages/protocol/codes';
import { encodeProperties, MAX_PROPERTIES_BYTES, type Properties, Property } from '../../packages/protocol/properties';
import { Refusal } from '../wire/peer';
import type { Broker } from './broker';
import type { NewRecord } from './commit-log';
import { offsetsTakenBy } from './message-store';

const MAX_BODY_BYTES = 4 * 1024 * 1024;
export const MAX_TIMER_DELAY_MS = 3 * 24 * 3_600_000;
/** Where a delayed message waits on a real broker. A send's reply gives its place there. */
export const LEVEL_TOPIC = 'SCHEDULE_TOPIC_XXXX';
const TIMER_TOPIC = 'rmq_sys_wheel_timer';

/** A message on its way into the store. */
export type Incoming = Omit<NewRecord, 'properties' | 'storeHost'> & { properties: Properties; storeHost?: string };

/** Where a message was stored. */
export interface Receipt {
  readonly offsetMsgId: string;
  readonly queueOffset: number;
  /** For a timed message. */
  readonly timerDueAt: number | undefined;
}

/** The start of the second in which a real broker keeps a timed message. The mock delivers it at its exact time. */
export const slotOf = (dueAt: number): number => Math.ceil(dueAt / 1000 - 1) * 1000;

export const illegal = (remark: string): Refusal => new Refusal(ResponseCode.MESSAGE_ILLEGAL, remark);

export function checkBodySize({ length }: Buffer): void {
  if (length > MAX_BODY_BYTES) throw illegal(`A body of ${length} bytes is over the limit of ${MAX_BODY_BYTES}.`);
}

/**
 * Checks a message, and gives the function that stores it, so that a batch is stored whole or not at all.
 * @param leadMs how far the broker's clock is ahead of the one that the message's delivery time was read from
 */
export function prepare(broker: Broker, message: Incoming, leadMs = 0): () => Receipt {
  if (!broker.isMaster) throw new Refusal(ResponseCode.SERVICE_NOT_AVAILABLE, 'A slave stores no messages.');
  checkBodySize(message.body);
  offsetsTakenBy(message);
  const delay = delayOf(broker, message.properties, leadMs);
  const properties = encodeProperties(
    delay
      ? { ...message.properties, ...delay.properties, REAL_TOPIC: message.topic, REAL_QID: String(message.queueId) }
      : message.properties,
  );
  if (Buffer.byteLength(properties) > MAX_PROPERTIES_BYTES) {
    throw illegal(`A message's properties are over the limit of ${MAX_PROPERTIES_BYTES} bytes.`);
  }
  const { topic, queueId, flag, sysFlag, bornTimestamp, bornHost, reconsumeTimes, body } = message;
  const storeHost = message.storeHost ?? broker.server.address;
  const record = {
    topic,
    queueId,
    flag,
    sysFlag,
    bornTimestamp,
    bornHost,
    storeHost,
    reconsumeTimes,
    body,
    properties,
  };
  const { store } = broker;
  return () => {
    const position = store.append(delay ? { ...record, topic: delay.topic, queueId: delay.queueId } : record);
    if (delay) store.appendAt(delay.dueAt, record);
    return store.log.read(position, (reader, at) => ({
      offsetMsgId: reader.offsetMsgId(at),
      queueOffset: reader.queueOffset(at),
      timerDueAt: delay?.topic === TIMER_TOPIC ? delay.dueAt : undefined,
    }));
  };
}

interface Delay {
  readonly dueAt: number;
  readonly topic: string;
  readonly queueId: number;
  readonly properties: Properties;
}

function delayOf({ settings, clock, isV5 }: Broker, properties: Properties, leadMs: number): Delay | undefined {
  const number = (name: string): number | undefined => {
    const text = properties[name];
    if (text !== undefined && !/^[+-]?\d+$/.test(text)) throw illegal(`The property ${name} is not a whole number.`);
    return text === undefined ? undefined : Number(text);
  };
  const level = Math.min(number(Property.DELAY) ?? 0, settings.delayLevelsMs.length);
  if (level > 0) {
    const dueAt = clock.now() + (settings.delayLevelsMs[level - 1] ?? 0);
    return { dueAt, topic: LEVEL_TOPIC, queueId: level - 1, properties: { [Property.DELAY]: String(level) } };
  }
  // 4.9 knows no timers, and delivers at once.
  if (!isV5) return undefined;
  const seconds = number(Property.TIMER_DELAY_SEC);
  const delayMs = seconds === undefined ? number(Property.TIMER_DELAY_MS) : seconds * 1000;
  const now = clock.now();
  const dueAt = delayMs === undefined ? (number(Property.TIMER_DELIVER_MS) ?? -Infinity) + leadMs : now + delayMs;
  if (dueAt <= now) return undefined;
  if (dueAt - now > MAX_TIMER_DELAY_MS) throw illegal('A message cannot be delayed by more than 3 days.');
  return { dueAt, topic: TIMER_TOPIC, queueId: 0, properties: { TIMER_OUT_MS: String(dueAt) } };
}
