import { isUint8Array } from 'node:util/types';
import { loadCodec } from '../packages/compression/compression';
import { MessageExt } from '../packages/protocol/message-ext';
import { refuseReceived } from '../packages/protocol/message-fields';
import type { MessageQueue } from '../packages/protocol/message-queue';
import { Namespace, topicRule } from '../packages/protocol/names';
import { bodyOrJson } from '../packages/protocol/payload/write-json';
import { type Properties, Property } from '../packages/protocol/properties';
import { RecordSet } from '../packages/protocol/record-set';
import { encodeHost } from '../packages/protocol/host';
import { IllegalStateError } from '../packages/support/errors';
import {
  integer,
  optional,
  readOptions,
  refuse,
  type Rule,
  type Rules,
  text,
  withDefault,
} from '../packages/support/options';
import { randomHex } from '../packages/support/random';

/** A message for `publish`. */
export interface MockMessage {
  /** Created with 4 queues if it does not exist and `autoCreateTopicEnable` is on. */
  readonly topic: string;
  /** Text is stored as UTF-8. A message has this or `json`. */
  readonly body?: string | Uint8Array;
  /** A value to store as JSON, as the producer writes it. */
  readonly json?: unknown;
  /** Its one tag. */
  readonly tags?: string | undefined;
  /** One key or several. */
  readonly keys?: string | readonly string[];
  /** Properties of your own. */
  readonly properties?: Readonly<Record<string, string | number | boolean>>;
  /** Messages with the same key go to the same queue. Default: the topic's queues in turn. */
  readonly shardingKey?: string | undefined;
  /** The queue to store it in. */
  readonly queueId?: number;
  /** The broker to store it on. With a `queueId`, the default is the first that has that queue. */
  readonly brokerName?: string;
  /** Holds it back for the time of this level. */
  readonly delayLevel?: number;
  /** Holds it back until this time on the cluster's clock. */
  readonly deliverAt?: Date | number;
  /** The sender's 32-bit flag. */
  readonly flag?: number;
  /** How many times it has already failed. */
  readonly reconsumeTimes?: number;
  /** Stored unchecked, so that `body` can be compressed (0x301 is zlib), corrupt, or an inner batch (0xc0). */
  readonly sysFlag?: number;
  /** The producer's address in the record, such as `[::1]:4000`. */
  readonly bornHost?: string;
  /** The broker's address in the record. */
  readonly storeHost?: string;
}

/** Where `publish` put a message. */
export interface PublishedMessage {
  /** The id that consumers will see. */
  readonly msgId: string;
  /** Its queue. */
  readonly messageQueue: MessageQueue;
  /** Its position there. For a delayed message, its position among the waiting ones. */
  readonly queueOffset: number;
}

const int32 = integer(-(2 ** 31), 2 ** 31 - 1);

const bodyRule: Rule<Buffer> = (value, name) => {
  if (typeof value === 'string') return Buffer.from(value);
  return isUint8Array(value)
    ? Buffer.from(value)
    : refuse(name, 'a string or bytes (for an object, write json in place of body)', value);
};

const propertyText: Rule<string> = (value, name) => {
  const string = typeof value === 'number' || typeof value === 'boolean' ? String(value) : value;
  return typeof string === 'string' && !string.includes('\u0001') && !string.includes('\u0002')
    ? string
    : refuse(name, 'text without the characters U+0001 and U+0002', value);
};

const keys: Rule<string> = (value, name) =>
  [value]
    .flat()
    .map((key) => propertyText(key, name))
    .join(' ');

const properties: Rule<Properties> = (value, name) =>
  typeof value === 'object' && value !== null && !(Symbol.iterator in value)
    ? Object.fromEntries(
        Object.entries(value).map(([key, item]) => [propertyText(key, name), propertyText(item, `${name}.${key}`)]),
      )
    : refuse(name, 'a plain object', value);

const time: Rule<number> = (value, name) => integer(0)(typeof value === 'object' ? value?.valueOf() : value, name);

const host: Rule<string> = (value, name) => {
  try {
    encodeHost(text(value, name));
    return value as string;
  } catch {
    return refuse(name, 'an IP address and a port', value);
  }
};

const rules = {
  topic: topicRule,
  body: (value) => value,
  json: (value) => value,
  tags: optional(propertyText),
  keys: optional(keys),
  properties: optional(properties),
  shardingKey: optional(propertyText),
  queueId: optional(integer(0)),
  brokerName: optional(text),
  delayLevel: optional(integer(0)),
  deliverAt: optional(time),
  flag: withDefault(int32, 0),
  reconsumeTimes: withDefault(integer(0, 2 ** 31 - 1), 0),
  sysFlag: withDefault(int32, 0),
  bornHost: withDefault(host, '127.0.0.1:0'),
  storeHost: optional(host),
} satisfies Rules<MockMessage>;

const ID_PREFIX = randomHex(10);
let idCount = 0;

/** A checked message, with everything that is sent as a property among its properties. */
export interface Draft {
  readonly topic: string;
  readonly body: Buffer;
  readonly msgId: string;
  readonly properties: Properties;
  readonly queueId: number | undefined;
  readonly brokerName: string | undefined;
  readonly flag: number;
  readonly reconsumeTimes: number;
  readonly sysFlag: number;
  readonly bornHost: string;
  readonly storeHost: string | undefined;
}

export function toDraft(message: MockMessage): Draft {
  const fields = readOptions('A message', message, rules, { tag: 'Write tags.', key: 'Write keys.' });
  refuseReceived(message);
  const body = bodyRule(bodyOrJson(fields), 'body');
  const all = fields.properties ?? {};
  if (fields.tags) all[Property.TAGS] = fields.tags;
  if (fields.keys) all[Property.KEYS] = fields.keys;
  if (fields.shardingKey) all[Property.SHARDING_KEY] = fields.shardingKey;
  if (fields.delayLevel) all[Property.DELAY] = String(fields.delayLevel);
  if (fields.deliverAt) all[Property.TIMER_DELIVER_MS] = String(fields.deliverAt);
  const msgId = (all[Property.UNIQ_KEY] ??= (ID_PREFIX + (idCount++).toString(16).padStart(12, '0')).toUpperCase());
  const { topic, queueId, brokerName, flag, reconsumeTimes, sysFlag, bornHost, storeHost } = fields;
  return {
    topic,
    body,
    msgId,
    properties: all,
    queueId,
    brokerName,
    flag,
    reconsumeTimes,
    sysFlag,
    bornHost,
    storeHost,
  };
}

const NO_NAMESPACE = new Namespace(undefined);
const MAX_INFLATED_BYTES = 64 * 1024 * 1024;

/** Loads the codec that `viewRecords` needs for such a message. It never rejects. */
export function readyToView(sysFlag: number): Promise<void> | undefined {
  return loadCodec(sysFlag)?.catch(() => undefined);
}

/** Reads stored records as a consumer would get them. A body that cannot be inflated is given as stored. */
export function viewRecords(bytes: Buffer, queue: MessageQueue): MessageExt[] {
  const records = new RecordSet(bytes, { queue, namespace: NO_NAMESPACE, tags: [] });
  return records.positions.map((_, index) => {
    try {
      return MessageExt.decode(records, index, MAX_INFLATED_BYTES);
    } catch (cause) {
      if (cause instanceof IllegalStateError) {
        throw new IllegalStateError('A message needs zstd, which is still loading. Ask again shortly.', { cause });
      }
      return new MessageExt(records, index);
    }
  });
}
