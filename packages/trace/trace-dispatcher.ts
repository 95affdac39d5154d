import type { MQClientInstance } from '../client/mq-client-instance';
import type { MessageExt } from '../protocol/message-ext';
import { encodeProperties, Property, propertyReader } from '../protocol/properties';
import type { Logger } from '../support/logger';
import { now, wallClock, within } from '../support/time';
import { clearTimeout, setTimeout } from '../support/timers';
import { DEFAULT_REGION } from '../sending/known-brokers';
import { newMessageId } from '../sending/message-id';
import { type CheckedMessage, newSend, type SendResult } from '../sending/pending-send';
import { Publisher } from '../sending/publisher';

const FLUSH_MS = 500;
/** In UTF-16 units, of up to 3 bytes each. A trace message's keys must fit the 32 KiB of its properties. */
const MAX_KEYS_LENGTH = 10_000;
const FLUSH_KEYS_LENGTH = 8000;
const MAX_RECORDS_LENGTH = 128 * 1024;
/** While this many trace messages are in flight, records are dropped. */
const MAX_IN_FLIGHT = 32;
const CLOSE_WAIT_MS = 1000;
const WARNING_GAP_MS = 60_000;

const OUTCOME_CODES = { SUCCESS: 0, TIME_OUT: 1, EXCEPTION: 2, FAILED: 4 } as const;
const MESSAGE_TYPES = { NORMAL: 0, HALF: 1, DELAYED: 3 } as const;

const readTag = propertyReader(Property.TAGS);
const readKeys = propertyReader(Property.KEYS);

export interface TraceDispatcherOptions {
  readonly instance: MQClientInstance;
  /** The producer's or consumer's group. */
  readonly group: string;
  readonly traceTopic: string;
  readonly logger: Logger;
}

/** Gathers trace records and publishes them in the background. It never throws, and drops records instead of waiting. */
export class TraceDispatcher {
  readonly #options: TraceDispatcherOptions;
  readonly #publisher: Publisher;
  #records = '';
  /** What the records can be looked up by: each message's id and keys. */
  readonly #keys = new Set<string>();
  #keysLength = 0;
  #timer: NodeJS.Timeout | undefined;
  #inFlight = 0;
  #warnedAt = -Infinity;
  #closing: Promise<void> | undefined;

  constructor(options: TraceDispatcherOptions) {
    this.#options = options;
    this.#publisher = new Publisher(options.instance, {
      producerGroup: '_INNER_TRACE_PRODUCER',
      sendMsgTimeoutMs: 3000,
      retryTimesWhenSendFailed: 1,
      compressMsgBodyOverHowmuch: 4096,
      compressType: 'ZLIB',
      autoBatch: false,
      maxPendingMessages: Infinity,
      maxPendingBytes: Infinity,
    });
  }

  /** Records that a listener call begins. Call the result when it has ended. */
  consuming(messages: readonly MessageExt[]): (outcome: keyof typeof OUTCOME_CODES) => void {
    const { group } = this.#options;
    const [startedAt, time] = [now(), wallClock()];
    const requestId = newMessageId(time);
    const traced = messages.filter((message) => message.properties[Property.TRACE_ON] !== 'false');
    const subjects = traced.map(({ msgId, properties, reconsumeTimes }) => {
      const { [Property.KEYS]: keys, [Property.REGION]: region = DEFAULT_REGION } = properties;
      this.#add(msgId, keys, ['SubBefore', time, region, group, requestId, msgId, reconsumeTimes, keys]);
      return { msgId, keys };
    });
    return (outcome) => {
      const cost = Math.round((now() - startedAt) / messages.length);
      const [success, code] = [outcome === 'SUCCESS', OUTCOME_CODES[outcome]];
      for (const { msgId, keys } of subjects) {
        this.#add(msgId, keys, ['SubAfter', requestId, msgId, cost, success, keys, code, wallClock(), group]);
      }
    };
  }

  /** Records a send that a broker has answered. */
  sent(message: CheckedMessage, { sendStatus, offsetMsgId, messageQueue }: SendResult, region: string): void {
    const { group, instance, traceTopic } = this.#options;
    const { topic, msgId, properties, createdAt, body } = message;
    if (topic === traceTopic) return;
    const keys = readKeys(properties);
    const storeHost = instance.routes.knownMaster(messageQueue.brokerName);
    const cost = Math.max(0, wallClock() - createdAt);
    const type = MESSAGE_TYPES[message.isHalf ? 'HALF' : message.delay ? 'DELAYED' : 'NORMAL'];
    const what = [topic, msgId, readTag(properties), keys, storeHost, body.length];
    const how = [cost, type, offsetMsgId, sendStatus === 'SEND_OK'];
    this.#add(msgId, keys, ['Pub', createdAt, region, group, ...what, ...how]);
  }

  /** Publishes what is left, waiting a second at most. */
  close(): Promise<void> {
    if (!this.#closing) this.#flush();
    return (this.#closing ??= within(CLOSE_WAIT_MS, this.#publisher.close()).then(() => undefined));
  }

  #add(msgId: string, keys: string | undefined, fields: (string | number | boolean | undefined)[]): void {
    if (this.#closing) return;
    // Another client's text may hold the byte that separates fields.
    this.#records += fields.map((field) => String(field ?? null).replaceAll('\u0001', ' ')).join('\u0001') + '\u0002';
    for (const key of [msgId, ...(keys?.split(' ') ?? [])]) {
      if (this.#keys.has(key) || this.#keysLength + key.length > MAX_KEYS_LENGTH) continue;
      this.#keys.add(key);
      this.#keysLength += key.length + 1;
    }
    if (this.#keysLength >= FLUSH_KEYS_LENGTH || this.#records.length >= MAX_RECORDS_LENGTH) this.#flush();
    else this.#timer ??= setTimeout(() => this.#flush(), FLUSH_MS).unref();
  }

  #flush(): void {
    clearTimeout(this.#timer);
    const [records, keys] = [this.#records, [...this.#keys].join(' ')];
    this.#timer = undefined;
    this.#records = '';
    this.#keys.clear();
    this.#keysLength = 0;
    if (records === '') return;
    if (this.#inFlight >= MAX_IN_FLIGHT) {
      this.#warn(undefined);
      return;
    }
    this.#inFlight++;
    const createdAt = wallClock();
    const msgId = newMessageId(createdAt);
    const first: CheckedMessage = {
      topic: this.#options.traceTopic,
      body: Buffer.from(records),
      properties: encodeProperties({ [Property.UNIQ_KEY]: msgId, [Property.KEYS]: keys }),
      flag: 0,
      msgId,
      createdAt,
      shardingKey: undefined,
      storesShardingKey: false,
      delay: undefined,
      isHalf: false,
      unansweredAttempts: undefined,
      neverBatched: true,
      hasKeys: true,
    };
    new Promise((resolve, reject) => this.#publisher.submit(newSend('SINGLE', [first], undefined, resolve, reject)))
      .catch((error: unknown) => this.#warn(error))
      .finally(() => this.#inFlight--);
  }

  #warn(err: unknown): void {
    if (now() - this.#warnedAt < WARNING_GAP_MS) return;
    this.#warnedAt = now();
    const { logger, traceTopic, group } = this.#options;
    const why = err === undefined ? 'the brokers store them too slowly' : 'they could not be sent';
    logger.warn({ err, traceTopic, group }, `Trace records were dropped, because ${why}. Messages are not affected.`);
  }
}
