import { AccessDeniedError, BrokerError, isRefusal } from '../client/errors';
import type { MQClientInstance } from '../client/mq-client-instance';
import type { SendReply, SendRequest } from '../client/send-api';
import { type BatchEntry, encodeBatch } from '../protocol/batch';
import { ResponseCode } from '../protocol/codes';
import { compressBody, type CompressionType } from '../compression/compression';
import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { isRetryTopic } from '../protocol/names';
import { isRetriable } from '../support/errors';
import { randomBelow } from '../support/random';
import { Backoff, now } from '../support/time';
import type { KnownBrokers } from './known-brokers';
import { Lane, type Parcels } from './lane';
import type { CheckedMessage } from './message';
import { type Parcel, type SendResult, sendStatusOf } from './parcel';
import { fetchWriteQueues, ShardList } from './publish-route';

/** Requests in flight per queue, for messages in no order. A broker refuses what has waited 200 ms in its own line. */
const UNORDERED_WINDOW = 32;
/**
 * With this many messages unanswered, queues take their turns in runs of up to this length. Otherwise the senders that
 * one reply wakes would be dealt over all the queues, and requests would shrink to a few messages each.
 */
const RUN_LENGTH = 64;

/** The options that decide how messages travel. */
export interface PublishSettings {
  readonly producerGroup: string;
  readonly sendMsgTimeoutMs: number;
  readonly retryTimesWhenSendFailed: number;
  readonly compressMsgBodyOverHowmuch: number;
  readonly compressType: CompressionType;
  readonly autoBatch: boolean;
}

export interface PublisherContext {
  readonly instance: MQClientInstance;
  readonly settings: PublishSettings;
  readonly brokers: KnownBrokers;
  /** Told of each message that is to be traced. */
  readonly onStored: ((message: CheckedMessage, result: SendResult, region: string) => void) | undefined;
  /** Told how many parcels have just been resolved or rejected. */
  readonly onSettled: (count: number) => void;
}

type Payload = Pick<SendRequest, 'body' | 'properties' | 'sysFlag' | 'flag' | 'batch'>;

/** Takes one topic's parcels to its queues: picks the queue, makes the request, and tries again. */
export class TopicPublisher {
  readonly #topic: string;
  readonly #context: PublisherContext;
  readonly #autoBatch: boolean;
  readonly #shards = new ShardList();
  /** One for each queue of the route. Empty until that is known. */
  #unordered: Lane[] = [];
  /** These outlive a change of route, since the order of their parcels must. */
  readonly #ordered = new Map<string, Lane>();
  readonly #orderedByQueue = new WeakMap<MessageQueue, Lane>();
  readonly #awaitingRoute: Parcel[] = [];
  #turn = randomBelow(2 ** 16);
  /** A compacted topic refuses a message without keys, but only when that comes alone. */
  #takesKeyless = false;
  #unanswered = 0;

  constructor(topic: string, context: PublisherContext) {
    this.#topic = topic;
    this.#context = context;
    this.#autoBatch = context.settings.autoBatch && !isRetryTopic(topic);
  }

  /** Whether the topic's queues have been found, or are being looked for. */
  get inUse(): boolean {
    return this.#unordered.length > 0 || this.#awaitingRoute.length > 0;
  }

  /** Never throws: the parcel is settled, and `onSettled` told. */
  submit(parcel: Parcel): void {
    if (this.#unordered.length === 0) {
      if (this.#awaitingRoute.push(parcel) > 1) return;
      this.fetchQueues().catch((error: unknown) => this.#reject(this.#awaitingRoute.splice(0), error));
      return;
    }
    try {
      (parcel.pin ? this.#orderedLane(parcel.pin(this.#shards.queues)) : this.#laneFor(parcel)).add(parcel);
    } catch (error) {
      this.#reject([parcel], error);
    }
  }

  /** Fetches the route, and uses it from now on. */
  async fetchQueues(): Promise<readonly MessageQueue[]> {
    const queues = await fetchWriteQueues(this.#context.instance.routes, this.#topic);
    const known = new Map(this.#unordered.map((lane) => [queueKey(lane.queue), lane]));
    this.#unordered = queues.map((queue) => known.get(queueKey(queue)) ?? this.#newLane(queue, UNORDERED_WINDOW));
    this.#shards.update(queues, now());
    // In the same step, so that no later parcel can overtake those that have waited.
    for (const parcel of this.#awaitingRoute.splice(0)) this.submit(parcel);
    return queues;
  }

  /** Fetches the route again. While that fails, the queues last known stay in use. */
  async refresh(): Promise<void> {
    await this.fetchQueues().catch(() => undefined);
  }

  #newLane(queue: MessageQueue, window: number): Lane {
    const { settings, brokers } = this.#context;
    const lane: Lane = new Lane(queue, {
      window,
      mayShare: ({ kind, first }) =>
        this.#autoBatch &&
        kind === 'SINGLE' &&
        !first.alone &&
        first.body.length < settings.compressMsgBodyOverHowmuch &&
        (first.hasKeys || this.#takesKeyless) &&
        brokers.stampOf(queue.brokerName) !== undefined,
      deliver: (parcels) => this.#deliver(lane, parcels),
    });
    return lane;
  }

  #orderedLane(queue: MessageQueue): Lane {
    let lane = this.#orderedByQueue.get(queue);
    if (!lane) {
      lane = this.#ordered.get(queueKey(queue)) ?? this.#newLane(queue, 1);
      this.#ordered.set(queueKey(queue), lane);
      this.#orderedByQueue.set(queue, lane);
    }
    return lane;
  }

  #laneFor(parcel: Parcel): Lane {
    const current = this.#unanswered >= RUN_LENGTH ? this.#unordered[this.#turn] : undefined;
    return current?.isGathering(parcel, RUN_LENGTH) ? current : this.#nextLane();
  }

  /** The next queue in turn whose broker is well; failing that, one that is not on the broker that has just failed. */
  #nextLane(failedBroker?: string): Lane {
    const lanes = this.#unordered;
    let fallback: Lane | undefined;
    for (let left = lanes.length; left > 0; left--) {
      this.#turn = (this.#turn + 1) % lanes.length;
      const lane = lanes[this.#turn] as Lane;
      if (!this.#context.brokers.avoids(lane.queue) && lane.queue.brokerName !== failedBroker) return lane;
      if (!fallback || fallback.queue.brokerName === failedBroker) fallback = lane;
    }
    this.#turn++;
    return fallback as Lane;
  }

  /** Sends parcels in one request, and settles them. It never rejects. */
  async #deliver(lane: Lane, parcels: Parcels): Promise<void> {
    this.#unanswered += parcels.length;
    try {
      await this.#request(lane.queue, parcels);
      this.#context.onSettled(parcels.length);
    } catch (error) {
      if (mayBlameOne(parcels, error)) {
        lane.putBack(parcels);
        return;
      }
      // Those behind would be stored after a gap in their order, or each wait out the same outage.
      const failsRest = isRetriable(error) && (parcels[0].pin !== undefined || !(error instanceof BrokerError));
      this.#reject([...parcels, ...(failsRest ? lane.clear() : [])], error);
    } finally {
      this.#unanswered -= parcels.length;
    }
  }

  async #request(chosen: MessageQueue, parcels: Parcels): Promise<void> {
    const { instance, settings, brokers } = this.#context;
    const [{ kind, pin, first, batch, resolve }] = parcels;
    let payload: Payload;
    if (batch) payload = batchPayload(batch);
    else if (parcels.length > 1) payload = sharedPayload(parcels, brokers.stampOf(chosen.brokerName) ?? '');
    else payload = await singlePayload(first, settings);

    let queue = !pin && brokers.avoids(chosen) ? this.#nextLane().queue : chosen;
    let backoff: Backoff | undefined;
    for (let retries = settings.retryTimesWhenSendFailed; ; retries--) {
      const { brokerName } = queue;
      try {
        if (first.delay === 'TIMER') await brokers.requireTimers(queue);
        const request = { producerGroup: settings.producerGroup, queue, ...payload };
        if (kind === 'ONE_WAY') await instance.sender.sendOneWay(request).then(() => resolve(undefined));
        else this.#resolve(parcels, queue, await instance.sender.send(request, settings.sendMsgTimeoutMs));
        return;
      } catch (error) {
        // A broker that is being drained denies writes, and leaves the route at the same time.
        const denied = error instanceof AccessDeniedError;
        if (mayBlameOne(parcels, error) || !(denied || isRetriable(error))) throw error;
        if (!denied) brokers.failed(brokerName);
        const refreshed = this.refresh();
        if (retries === 0) throw error;
        if (!pin) queue = this.#nextLane(brokerName).queue;
        if (queue.brokerName !== brokerName) continue;
        if (denied) throw error;
        // The same broker again: give it a moment, in which a new master or queue count may turn up.
        await (backoff ??= new Backoff(100, 1000)).wait();
        if (error instanceof BrokerError) await refreshed;
        if (!pin) queue = this.#nextLane(brokerName).queue;
      }
    }
  }

  #resolve(parcels: Parcels, messageQueue: MessageQueue, reply: SendReply): void {
    const { brokers, onStored } = this.#context;
    const [{ first, batch, resolve }] = parcels;
    brokers.answered(messageQueue, reply);
    this.#takesKeyless ||= !batch && !first.hasKeys;
    const region = onStored && brokers.traceRegionOf(messageQueue.brokerName);
    const offsetMsgIds = reply.offsetMsgId.split(',');
    const sendStatus = sendStatusOf(reply.code);
    const resultOf = (message: CheckedMessage, index: number): SendResult => {
      const offsetMsgId = offsetMsgIds[index] ?? '';
      const queueOffset = reply.queueOffset + index;
      const result = { sendStatus, msgId: message.msgId, offsetMsgId, messageQueue, queueOffset };
      if (region !== undefined) onStored?.(message, result, region);
      return result;
    };
    if (batch) resolve(batch.map(resultOf));
    else parcels.forEach((parcel, index) => parcel.resolve(resultOf(parcel.first, index)));
  }

  #reject(parcels: readonly Parcel[], error: unknown): void {
    for (const parcel of parcels) parcel.reject(error);
    this.#context.onSettled(parcels.length);
  }
}

/** Whether a shared request was refused for what may be one message's fault. Each then gets an answer of its own. */
function mayBlameOne(parcels: Parcels, error: unknown): boolean {
  const overloaded = isRefusal(error, ResponseCode.SYSTEM_BUSY, ResponseCode.SERVICE_NOT_AVAILABLE);
  return parcels.length > 1 && error instanceof BrokerError && !overloaded;
}

/** The header has no id of its own: with one, some topics would store the batch as a single record. */
function batchPayload(entries: readonly BatchEntry[]): Payload {
  return { body: encodeBatch(entries), properties: '', sysFlag: 0, flag: 0, batch: true };
}

function sharedPayload(parcels: Parcels, stamp: string): Payload {
  return batchPayload(
    parcels.map(({ first: { flag, body, properties } }) => ({ flag, body, properties: properties + stamp })),
  );
}

async function singlePayload({ body, properties, flag }: CheckedMessage, settings: PublishSettings): Promise<Payload> {
  if (body.length >= settings.compressMsgBodyOverHowmuch) {
    const compressed = await compressBody(body, settings.compressType);
    // A body that grew could pass the broker's limit, and would cost every consumer the inflating.
    if (compressed.body.length < body.length) return { ...compressed, properties, flag };
  }
  return { body, properties, sysFlag: 0, flag };
}
