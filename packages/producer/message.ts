import { isDate, isUint8Array } from 'node:util/types';
import { Property, propertyReader } from '../protocol/properties';
import { refuseReceived } from '../protocol/message-fields';
import { bodyOrJson } from '../protocol/payload/write-json';
import { RESERVED_PROPERTIES } from '../protocol/reserved-properties';
import { checkEpochMs } from '../protocol/timestamp';
import { InvalidArgumentError, LimitExceededError, quote } from '../support/errors';
import { integer, readOptions, refuse } from '../support/options';
import type { CheckedMessage, Delay } from '../sending/pending-send';
import { newMessageId } from '../sending/message-id';

/** A key. A number is stored and hashed as its decimal text, so `7`, `7n` and `'7'` are the same key. */
export type MessageKey = string | number | bigint;

/** What a message carries: `body` or `json`. */
export type MessageContent =
  | {
      /** Text, which is sent as UTF-8, or bytes, which must not change until the send has settled. Not empty. */
      readonly body: string | Uint8Array;
      readonly json?: undefined;
    }
  | {
      /** A value to send as JSON. A bigint or a `Long` is written as a number, with all its digits. */
      readonly json: unknown;
      readonly body?: undefined;
    };

/** A message to send. */
export type Message = MessageFields & MessageContent;

/** The fields of a message to send, apart from its content. */
export interface MessageFields {
  /** Where it goes. */
  readonly topic: string;
  /** One tag, which consumers can filter by. */
  readonly tags?: string | undefined;
  /** A key or several, by which operators can look the message up. None may hold a space. */
  readonly keys?: MessageKey | readonly MessageKey[] | undefined;
  /** Your own properties, which SQL92 selectors can test. They arrive as text; undefined ones are left out. */
  readonly properties?: Readonly<Record<string, string | number | bigint | boolean | undefined>> | undefined;
  /** A 32-bit number of your own. */
  readonly flag?: number | undefined;
  /** Messages with the same key go to one queue in the order of the calls: the queue Java's hash selector picks. */
  readonly shardingKey?: MessageKey | undefined;
  /** Delays it by one of the broker's fixed delays, by default from 1 (1 s) to 18 (2 h). 0 is none. */
  readonly delayLevel?: number | undefined;
  /** Delays it by this many milliseconds. Before RocketMQ 5 that has to be exactly one of the broker's delay levels. */
  readonly delayMs?: number | undefined;
  /** Delays it until this time, a date or epoch milliseconds. Needs RocketMQ 5. */
  readonly deliverAt?: Date | number | undefined;
}

export const FIELD_NAMES = 'topic body json tags keys properties flag shardingKey delayLevel delayMs deliverAt'.split(
  ' ',
);
/** Used only to refuse an unknown field with a suggestion. `checkMessage` checks the values. */
const FIELDS = Object.fromEntries(FIELD_NAMES.map((name) => [name, (value: unknown) => value]));
const FIELD_ADVICE = {
  tag: 'Write tags.',
  key: 'Write keys, or shardingKey to keep messages in order.',
  value: 'Write body.',
  payload: 'Write body, or json.',
  headers: 'Write properties.',
  delay: 'Write delayMs.',
  delayTimeMs: 'Write delayMs.',
  delayTimeLevel: 'Write delayLevel.',
  deliveryTimestamp: 'Write deliverAt.',
  messageGroup: 'Write shardingKey.',
};

/** Properties that a field of the message sets. */
const OWN_FIELDS = new Map<string, keyof Message>([
  [Property.TAGS, 'tags'],
  [Property.KEYS, 'keys'],
  [Property.DELAY, 'delayLevel'],
  [Property.TIMER_DELIVER_MS, 'deliverAt'],
  [Property.TIMER_DELAY_MS, 'delayMs'],
  [Property.TIMER_DELAY_SEC, 'delayMs'],
]);

// eslint-disable-next-line no-control-regex -- these two bytes separate properties on the wire
const UNSENDABLE = /[\u0001\u0002\p{Surrogate}]/u;
/** Epoch seconds of any date up to the year 5000 are below this, and epoch milliseconds since 1973 above. */
const MIN_EPOCH_MS = 1e11;
/** A record holds 32,767. The rest is for what brokers add, without which a message could not be retried. */
const MAX_OWN_PROPERTIES_BYTES = 31_000;
const readShardingKey = propertyReader(Property.SHARDING_KEY);
const flagRule = integer(-(2 ** 31), 2 ** 31 - 1);
const delayLevelRule = integer(0, 2 ** 31 - 1);
const DELAY_PROPERTIES = {
  delayLevel: Property.DELAY,
  delayMs: Property.TIMER_DELAY_MS,
  deliverAt: Property.TIMER_DELIVER_MS,
} as const;

/** Checks everything but the topic's name, which is checked once per topic. This is on the hot path. */
export function checkMessage(message: Message, maxMessageSize: number, createdAt: number): CheckedMessage {
  if (typeof message !== 'object' || message === null) refuse('A message', 'an object with topic and body', message);
  refuseReceived(message);
  for (const field in message) if (!(field in FIELDS)) readOptions('A message', message, FIELDS, FIELD_ADVICE);
  const { topic, tags, keys, flag } = message;
  const body = toBody(bodyOrJson(message), maxMessageSize);
  const shardingKey = message.shardingKey === undefined ? undefined : keyText(message.shardingKey, 'shardingKey');

  const msgId = newMessageId(createdAt);
  let properties = entry(Property.UNIQ_KEY, msgId);
  if (tags !== undefined && tags !== '') properties += entry(Property.TAGS, checkTag(tags));
  const hasKeys = keys !== undefined && keys !== '' && !(Array.isArray(keys) && keys.length === 0);
  if (hasKeys) properties += entry(Property.KEYS, joinKeys(keys));
  const delay = delayOf(message);
  if (delay) properties += entry(DELAY_PROPERTIES[delay.field], String(delay.value));
  let storesShardingKey = shardingKey !== undefined;
  let neverBatched = delay !== undefined;
  if (message.properties !== undefined) {
    const own = joinProperties(message.properties);
    // RocketMQ's newer features are switched on by properties such as _SYS_MSG_PRIORITY_.
    neverBatched ||= own.startsWith('_') || own.includes('\u0002_');
    storesShardingKey &&= readShardingKey(own) === undefined;
    properties += own;
  }
  if (storesShardingKey) properties += entry(Property.SHARDING_KEY, shardingKey ?? '');
  if (properties.length * 3 > MAX_OWN_PROPERTIES_BYTES && Buffer.byteLength(properties) > MAX_OWN_PROPERTIES_BYTES) {
    throw new LimitExceededError(
      `A message's tag, keys and properties are over ${MAX_OWN_PROPERTIES_BYTES} bytes together. Move some into the body.`,
    );
  }
  const checkedFlag = flag === undefined ? 0 : flagRule(flag, 'flag');
  return {
    topic,
    body,
    properties,
    flag: checkedFlag,
    msgId,
    createdAt,
    shardingKey,
    storesShardingKey,
    delay,
    isHalf: false,
    unansweredAttempts: undefined,
    neverBatched,
    hasKeys,
  };
}

function delayOf({ delayLevel, delayMs, deliverAt }: Message): Delay | undefined {
  if (delayLevel === undefined && delayMs === undefined && deliverAt === undefined) return undefined;
  const delays: Delay[] = [];
  if (delayLevel !== undefined && delayLevelRule(delayLevel, 'delayLevel') > 0) {
    delays.push({ field: 'delayLevel', value: delayLevel });
  }
  if (delayMs !== undefined && delayMs !== 0) {
    if (typeof delayMs !== 'number' || !(delayMs > 0 && delayMs < MIN_EPOCH_MS)) {
      refuse('delayMs', 'a number of milliseconds, 0 or more (for a point in time, use deliverAt)', delayMs);
    }
    delays.push({ field: 'delayMs', value: Math.ceil(delayMs) });
  }
  if (deliverAt !== undefined) delays.push({ field: 'deliverAt', value: toEpochMs(deliverAt, 'deliverAt') });
  const [delay, second] = delays;
  if (delay && second)
    throw new InvalidArgumentError(`A message has both ${delay.field} and ${second.field}. Keep one.`);
  return delay;
}

/** Reads a date or epoch milliseconds. Epoch seconds are refused: they would be read as a day in 1970. */
function toEpochMs(value: unknown, name: string): number {
  const time = isDate(value) ? value.getTime() : value;
  if (typeof time === 'number' && time >= (isDate(value) ? 0 : MIN_EPOCH_MS) && time <= 8.64e15)
    return isDate(value) ? time : checkEpochMs(Math.ceil(time), name);
  return refuse(name, 'a valid Date or epoch milliseconds (not seconds, and not a delay)', time);
}

function entry(name: string, value: string): string {
  return name + '\u0001' + value + '\u0002';
}

function toBody(given: unknown, maxMessageSize: number): Buffer {
  if (typeof given !== 'string' && !isUint8Array(given)) {
    refuse('body', 'a string or a Uint8Array (for an object, write json in place of body)', given);
  }
  if (given.length === 0) throw new InvalidArgumentError('body is empty, and RocketMQ takes no empty messages.');
  if (given.length <= maxMessageSize) {
    const body = toBuffer(given);
    if (body.length <= maxMessageSize) return body;
  }
  throw new LimitExceededError(
    `A body of ${Buffer.byteLength(given)} bytes is over maxMessageSize, ${maxMessageSize}. Send less, or raise the limit here and on the brokers.`,
  );
}

function toBuffer(body: string | Uint8Array): Buffer {
  if (typeof body !== 'string')
    return Buffer.isBuffer(body) ? body : Buffer.from(body.buffer, body.byteOffset, body.length);
  if (/\p{Surrogate}/u.test(body)) {
    throw new InvalidArgumentError('body holds half of a surrogate pair, which UTF-8 cannot carry. Was it cut short?');
  }
  return Buffer.from(body);
}

function checkText(text: unknown, name: string): string {
  if (typeof text !== 'string' || text === '') refuse(name, 'a string that is not empty', text);
  if (!UNSENDABLE.test(text)) return text;
  const why = /\p{Surrogate}/u.test(text)
    ? 'half of a surrogate pair, which UTF-8 cannot carry'
    : 'U+0001 or U+0002, which separate properties on the wire';
  throw new InvalidArgumentError(`${name} holds ${why}. Remove or encode it.`);
}

function checkTag(given: unknown): string {
  const tag = checkText(given, 'tags');
  if (tag.includes('||')) refuse('tags', 'one tag (|| joins tags in a subscription, not in a message)', tag);
  // Java trims every character below U+0021 from a subscription, so no subscription could name such a tag.
  if (tag.trim() !== tag || tag.charCodeAt(0) < 0x21 || tag.charCodeAt(tag.length - 1) < 0x21) {
    refuse('tags', 'free of spaces at either end, or no subscription could match it', tag);
  }
  return tag;
}

function joinKeys(keys: unknown): string {
  if (!Array.isArray(keys)) return checkKey(keys);
  let text = checkKey(keys[0]);
  for (let index = 1; index < keys.length; index++) text += ' ' + checkKey(keys[index]);
  return text;
}

function keyText(given: unknown, name: string): string {
  if (typeof given === 'bigint') return String(given);
  if (typeof given !== 'number') return checkText(given, name);
  if (Math.abs(given) <= Number.MAX_SAFE_INTEGER) return String(given);
  return refuse(name, 'a finite number up to 2^53 (a larger one has lost digits, so pass a bigint or a string)', given);
}

function checkKey(given: unknown): string {
  const key = keyText(given, 'A key');
  return key.includes(' ')
    ? refuse('A key', 'free of spaces, which separate keys (for several, pass an array)', key)
    : key;
}

function joinProperties(properties: unknown): string {
  if (typeof properties !== 'object' || properties === null || Symbol.iterator in properties) {
    refuse('properties', 'a plain object', properties);
  }
  let text = '';
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined) continue;
    if (RESERVED_PROPERTIES.has(checkText(name, 'The name of a property'))) {
      const field = OWN_FIELDS.get(name);
      const advice = field ? `Set the message's ${field} instead.` : 'Choose another name.';
      const forCopies = "To pass on a received message's properties, use its userProperties or copyTo(topic).";
      const isReceived = Property.UNIQ_KEY in properties;
      throw new InvalidArgumentError(
        `RocketMQ reserves the property ${quote(name)}. ${isReceived ? forCopies : advice}`,
      );
    }
    const isScalar = typeof value === 'number' || typeof value === 'bigint' || typeof value === 'boolean';
    const word: unknown = isScalar ? String(value) : value;
    const fine = typeof word === 'string' && word !== '' && !UNSENDABLE.test(word);
    text += entry(name, fine ? word : checkText(word, `The property ${quote(name)}`));
  }
  return text;
}
