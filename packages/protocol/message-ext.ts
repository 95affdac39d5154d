import { isUtf8 } from 'node:buffer';
import { isPromise } from 'node:util/types';
import type Long from 'long';
import { InvalidArgumentError, ProtocolError } from '../support/errors';
import { MessageFlag } from './codes';
import { inflateBody, loadCodec } from '../compression/compression';
import { FIELDS, lazyFields } from './message-fields';
import type { MessageQueue } from './message-queue';
import { isDeadLetterTopic } from './names';
import { type JsonOptions, jsonReader } from './payload/read-json';
import type { StandardSchema } from './payload/schema';
import { decodeProperties, type Properties, Property, propertyReader } from './properties';
import type { StoredRecord } from './record';
import type { RecordSet } from './record-set';
import { userPropertiesOf } from './reserved-properties';

const readTag = propertyReader(Property.TAGS);
const readKeys = propertyReader(Property.KEYS);
const readOriginId = propertyReader(Property.ORIGIN_MESSAGE_ID);
const readOriginHost = propertyReader(Property.ORIGIN_BORN_HOST);
const readUniqueKey = propertyReader(Property.UNIQ_KEY);
const readShardingKey = propertyReader(Property.SHARDING_KEY);
const readPlainShardingKey = propertyReader(Property.PLAIN_SHARDING_KEY);
/** Where brokers note a topic's wire name, on a message that was delayed, retried or dead-lettered. */
const TOPIC_PROPERTIES = [Property.RETRY_TOPIC, Property.REAL_TOPIC, Property.DLQ_ORIGIN_TOPIC];

const readJson = jsonReader('json()', {});
const fieldsOf = lazyFields(summarize);

/** What `copyTo` gives: a plain message to send. */
export interface MessageCopy {
  topic: string;
  body: Buffer;
  tags: string | undefined;
  keys: string[];
  shardingKey: string | undefined;
  flag: number;
  properties: Record<string, string>;
}

/** A received message. Fields other than `topic` and `body` are decoded when they are first read. */
export class MessageExt {
  /** The topic it was sent to, also when it comes back as a retry. */
  readonly topic: string;
  /** The body, inflated. It may be a view of a whole pull reply: copy it (`Buffer.from`) to keep it for long. */
  readonly body: Buffer;
  /** @internal */
  readonly [FIELDS]: object = fieldsOf(this);
  readonly #records: RecordSet;
  readonly #index: number;
  readonly #at: number;
  #localRetries = 0;
  #propertyText: string | undefined;
  #properties: Properties | undefined;

  /** @internal Pass `body` to use it instead of the stored one. */
  constructor(records: RecordSet, index: number, body?: Buffer) {
    const at = records.positions[index] ?? 0;
    this.topic = records.topicAt(at);
    this.body = body ?? records.reader.body(at);
    this.#records = records;
    this.#index = index;
    this.#at = at;
  }

  /** @internal Decodes a record, inflating its body. The codec must have been loaded. Throws if it cannot be inflated. */
  static decode(records: RecordSet, index: number, maxBodyBytes: number): MessageExt {
    const at = records.positions[index] ?? 0;
    const sysFlag = records.reader.sysFlag(at);
    if ((sysFlag & MessageFlag.COMPRESSED) === 0) return new MessageExt(records, index);
    if (sysFlag & MessageFlag.NEED_UNWRAP) throw new ProtocolError('Compressed inner batches are not supported.');
    return new MessageExt(records, index, inflateBody(records.reader.body(at), sysFlag, maxBodyBytes));
  }

  /** @internal Inflates a message that was read as stored. If that fails, it gives the message as it is. */
  static async inflated(
    stored: MessageExt,
    maxBodyBytes: number,
    onFailure?: (error: unknown) => void,
  ): Promise<MessageExt> {
    try {
      await loadCodec(stored.#records.reader.sysFlag(stored.#at));
      return MessageExt.decode(stored.#records, stored.#index, maxBodyBytes);
    } catch (error) {
      onFailure?.(error);
      return stored;
    }
  }

  /** @internal */
  static recordsOf(message: MessageExt): RecordSet {
    return message.#records;
  }

  /** @internal */
  static indexOf(message: MessageExt): number {
    return message.#index;
  }

  /** @internal The message as the broker holds it. */
  static storedForm(message: MessageExt): StoredRecord {
    return message.#records.reader.record(message.#at);
  }

  /** @internal Whether it shares one stored record with other messages. */
  static isOfInnerBatch(message: MessageExt): boolean {
    return (message.#records.reader.sysFlag(message.#at) & MessageFlag.INNER_BATCH) !== 0;
  }

  /** @internal Counts retries that the stored record does not show. */
  static countLocalRetry(message: MessageExt, count = 1): void {
    message.#localRetries += count;
  }

  /** @internal How often it has failed in the group that reads it. The count on a dead letter is from its earlier life. */
  static failuresOf(message: MessageExt): number {
    return isDeadLetterTopic(message.messageQueue.topic) ? message.#localRetries : message.reconsumeTimes;
  }

  /** The message's one tag, if it has one. */
  get tags(): string | undefined {
    return readTag(this.#text());
  }

  /** The keys it can be looked up by. */
  get keys(): string[] {
    const keys = readKeys(this.#text());
    if (keys === undefined) return [];
    return keys.includes(' ') ? keys.split(' ').filter((key) => key !== '') : [keys];
  }

  /** The sharding key, or message group, that it was sent with. Java's remoting client stores none. */
  get shardingKey(): string | undefined {
    return readShardingKey(this.#text()) ?? readPlainShardingKey(this.#text());
  }

  /** The sender's properties, and RocketMQ's own, whose names are in capitals. */
  get properties(): Readonly<Properties> {
    if (this.#properties) return this.#properties;
    const properties = decodeProperties(this.#text());
    const { namespace } = this.#records.source;
    for (const name of namespace.isSet ? TOPIC_PROPERTIES : []) {
      const topic = properties[name];
      if (topic) properties[name] = namespace.unwrap(topic);
    }
    // The retry of a dead letter shows what the letter itself showed: the topic that the message was first sent to.
    const origin = properties[Property.DLQ_ORIGIN_TOPIC];
    if (origin && properties[Property.RETRY_TOPIC] === this.topic && isDeadLetterTopic(this.topic))
      properties[Property.RETRY_TOPIC] = origin;
    return (this.#properties = properties);
  }

  /** The sender's own properties, without RocketMQ's. They can be sent again as they are. */
  get userProperties(): Properties {
    return userPropertiesOf(this.properties);
  }

  /** The id that the producer gave it, or else its first `offsetMsgId`. It stays the same through retries and redrives. */
  get msgId(): string {
    return readUniqueKey(this.#text()) ?? readOriginId(this.#text()) ?? this.offsetMsgId;
  }

  /** The id of this stored copy: the broker's address and the commit log offset. */
  get offsetMsgId(): string {
    return this.#records.reader.offsetMsgId(this.#at);
  }

  /** The queue it was read from. For a retry, that is a queue of the group's retry topic. */
  get messageQueue(): MessageQueue {
    return this.#records.source.queue;
  }

  /** Its position in `messageQueue`. */
  get queueOffset(): number {
    return this.#records.reader.queueOffset(this.#at);
  }

  /** Its position in the broker's commit log. */
  get commitLogOffset(): Long {
    return this.#records.reader.commitLogOffset(this.#at);
  }

  /** How many times it has failed before. */
  get reconsumeTimes(): number {
    return this.#records.reader.reconsumeTimes(this.#at) + this.#localRetries;
  }

  /** A 32-bit number that the sender is free to use. */
  get flag(): number {
    return this.#records.reader.flag(this.#at);
  }

  /** When it was sent, in epoch milliseconds by the producer's clock. */
  get bornTimestamp(): number {
    return this.#records.reader.bornTimestamp(this.#at);
  }

  /** The producer's `host:port`. */
  get bornHost(): string {
    return readOriginHost(this.#text()) ?? this.#records.reader.bornHost(this.#at);
  }

  /** When it was stored, in epoch milliseconds by the broker's clock. */
  get storeTimestamp(): number {
    return this.#records.reader.storeTimestamp(this.#at);
  }

  /** The broker's `host:port`. */
  get storeHost(): string {
    return this.#records.reader.storeHost(this.#at);
  }

  /** @internal Keeps Vitest from printing a clone, which has no private fields for the getters to read. */
  get [Symbol.toStringTag](): string {
    return 'MessageExt';
  }

  /**
   * The body parsed as UTF-8 JSON, anew at each call. An integer past 2^53 is a bigint. With a schema, it throws an
   * `InvalidPayloadError` unless the payload matches. Without one, `T` is not checked.
   */
  json<T = unknown>(schemaOrOptions?: StandardSchema<T> | JsonOptions<T>): T {
    if (schemaOrOptions === undefined) return readJson(this.body) as T;
    const payload = jsonReader('json()', schemaOrOptions)(this.body);
    if (!isPromise(payload)) return payload as T;
    payload.catch(() => undefined);
    throw new InvalidArgumentError('json() cannot wait for an async schema. Give that schema the result of json().');
  }

  /** A message for `send`, with this one's body, tags, keys, sharding key, flag and user properties. */
  copyTo(topic: string): MessageCopy {
    const { body, tags, keys, shardingKey, flag, userProperties: properties } = this;
    return { topic, body, tags, keys, shardingKey, flag, properties };
  }

  /** Every field, with the body as text, or as base64 when it is not UTF-8. */
  toJSON(): Record<string, unknown> {
    const bodyEncoding = isUtf8(this.body) ? 'utf8' : 'base64';
    return { ...summarize(this), bodyEncoding, body: this.body.toString(bodyEncoding) };
  }

  /** @internal */
  [Symbol.for('nodejs.util.inspect.custom')](): object {
    return { ...summarize(this), body: this.body };
  }

  #text(): string {
    return (this.#propertyText ??= this.#records.reader.properties(this.#at));
  }
}

/** Reads public fields only, so that it also works on the copy that Jest prints. */
function summarize(message: MessageExt): Record<string, unknown> {
  const { topic, tags, keys, msgId, offsetMsgId, messageQueue, queueOffset, reconsumeTimes, flag } = message;
  const { bornTimestamp, bornHost, storeTimestamp, storeHost, properties } = message;
  const place = { offsetMsgId, messageQueue, queueOffset, commitLogOffset: message.commitLogOffset.toString() };
  const origin = { bornTimestamp, bornHost, storeTimestamp, storeHost };
  return { topic, tags, keys, msgId, ...place, reconsumeTimes, flag, ...origin, properties };
}
