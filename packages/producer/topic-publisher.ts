import { AccessDeniedError, BrokerError, isRefusal } from '../client/errors';
import type { MQClientInstance } from '../client/mq-client-instance';
import type { SendReply, SendRequest } from '../client/send-api';
import { encodeBatch } from '../protocol/batch';
import { ResponseCode } from '../protocol/codes';
import { compressBody, type CompressionType } from '../protocol/compression';
import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { DLQ_PREFIX, isRetryTopic } from '../protocol/names';
import { isRetriable } from '../remoting/errors';
import { Backoff } from '../remoting/time';
import type { BrokerHealth } from './broker-health';
import { Lane } from './lane';
import type { CheckedMessage } from './message';
import { type Parcel, type SendResult, sendStatusOf } from './parcel';
import { fetchWriteQueues } from './publish-route';

/** Requests in flight per queue, for messages in no order. A broker refuses what has waited 200 ms in its own line. */
const UNORDERED_WINDOW = 32;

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
  readonly health: BrokerHealth;
  /** Called once for each parcel, just after it has been resolved (with results, unless one-way) or rejected. */
  readonly onSettled: (parcel: Parcel, outcome: SendResult | SendResult[] | undefined) => void;
}

type Payload = Pick<SendRequest, 'body' | 'properties' | 'sysFlag' | 'flag' | 'batch'>;

/** Takes one topic's parcels to its queues: picks the queue, makes the request, and tries again. */
export class TopicPublisher {
  readonly #topic: string;
  readonly #context: PublisherContext;
  readonly #mayShare: boolean;
  #queues: readonly MessageQueue[] | undefined;
  /** One for each of `#queues`. */
  #unordered: Lane[] = [];
  /** These outlive a change of route, since the order of their parcels must. */
  readonly #ordered = new Map<string, Lane>();
  readonly #orderedByQueue = new WeakMap<MessageQueue, Lane>();
  #awaitingRoute: Parcel[] = [];
  #turn = Math.floor(Math.random() * 2 ** 16);

  constructor(topic: string, context: PublisherContext) {
    this.#topic = topic;
    this.#context = context;
    this.#mayShare = context.settings.autoBatch && !isRetryTopic(topic) && !topic.startsWith(DLQ_PREFIX);
  }

  /** Whether the topic's queues have been found, or are being looked for. */
  get inUse(): boolean {
    return this.#queues !== undefined || this.#awaitingRoute.length > 0;
  }

  /** Never throws: the parcel is settled, and `onSettled` told. */
  submit(parcel: Parcel): void {
    if (!this.#queues) {
      if (this.#awaitingRoute.push(parcel) === 1) void this.#findRoute();
      return;
    }
    try {
      (parcel.pin ? this.#orderedLane(parcel.pin(this.#queues)) : this.#nextLane()).add(parcel);
    } catch (error) {
      this.#reject([parcel], error);
    }
  }

  /** Fetches the route again. While that fails, the queues last known stay in use. */
  async refresh(): Promise<void> {
    if (this.#queues) await this.#fetchRoute().catch(() => undefined);
  }

  async #findRoute(): Promise<void> {
    try {
      const queues = await fetchWriteQueues(this.#context.instance.routes, this.#topic);
      // In one step, so that no later parcel can overtake those that have waited.
      this.#use(queues);
      for (const parcel of this.#awaitingRoute.splice(0)) this.submit(parcel);
    } catch (error) {
      this.#reject(this.#awaitingRoute.splice(0), error);
    }
  }

  async #fetchRoute(): Promise<void> {
    this.#use(await fetchWriteQueues(this.#context.instance.routes, this.#topic));
  }

  #use(queues: readonly MessageQueue[]): void {
    const known = new Map(this.#unordered.map((lane) => [queueKey(lane.queue), lane]));
    this.#queues = Object.freeze([...queues]);
    this.#unordered = queues.map((queue) => known.get(queueKey(queue)) ?? this.#newLane(queue, UNORDERED_WINDOW));
  }

  #newLane(queue: MessageQueue, window: number): Lane {
    const { compressMsgBodyOverHowmuch } = this.#context.settings;
    const lane: Lane = new Lane(queue, {
      window,
      mayShare: ({ kind, first }) =>
        this.#mayShare && kind === 'SINGLE' && !first.alone && first.body.length < compressMsgBodyOverHowmuch,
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

  /** The next queue in turn whose broker is well; failing that, one that is not on the broker that has just failed. */
  #nextLane(failedBroker?: string): Lane {
    const lanes = this.#unordered;
    let fallback: Lane | undefined;
    for (let left = lanes.length; left > 0; left--) {
      this.#turn = (this.#turn + 1) % lanes.length;
      const lane = lanes[this.#turn] as Lane;
      if (!this.#context.health.avoids(lane.queue)) return lane;
      if (!fallback || fallback.queue.brokerName === failedBroker) fallback = lane;
    }
    this.#turn++;
    return fallback as Lane;
  }

  /** Sends parcels in one request, and settles them. It never rejects. */
  async #deliver(lane: Lane, parcels: [Parcel, ...Parcel[]]): Promise<void> {
    try {
      const { queue, reply } = await this.#request(lane.queue, parcels);
      this.#resolve(parcels, queue, reply);
    } catch (error) {
      if (parcels.length > 1 && error instanceof BrokerError && !isOverload(error)) {
        // Nothing was stored, and one message may be to blame. Each gets the answer that it would have had alone.
        return lane.putBack(parcels);
      }
      // In an outage, those behind would each wait out the same timeouts, or be stored after a gap in their order.
      const behind = isRetriable(error) && (!(error instanceof BrokerError) || isOverload(error)) ? lane.clear() : [];
      this.#reject([...parcels, ...behind], error);
    }
  }

  async #request(
    first: MessageQueue,
    parcels: [Parcel, ...Parcel[]],
  ): Promise<{ queue: MessageQueue; reply: SendReply | undefined }> {
    const { instance, settings, health } = this.#context;
    const [{ kind, pin, first: message, batch }] = parcels;
    const messages = batch ?? (parcels.length > 1 ? parcels.map((parcel) => parcel.first) : undefined);
    const payload = messages ? batchPayload(messages) : await singlePayload(message, settings);
    let queue = !pin && health.avoids(first) ? this.#nextLane().queue : first;
    let backoff: Backoff | undefined;
    for (let retries = settings.retryTimesWhenSendFailed; ; retries--) {
      const { brokerName } = queue;
      try {
        if (message.delay === 'TIMER') await health.requireTimers(queue);
        const { producerGroup } = settings;
        const request = { producerGroup, queue, bornTimestamp: message.bornTimestamp, ...payload };
        if (kind === 'ONE_WAY')
          return await instance.sender.sendOneWay(request).then(() => ({ queue, reply: undefined }));
        const reply = await instance.sender.send(request, settings.sendMsgTimeoutMs);
        health.answered(brokerName);
        return { queue, reply };
      } catch (error) {
        // A broker that is being drained denies writes, and leaves the route at the same time.
        const drained = error instanceof AccessDeniedError && !pin;
        if (!isRetriable(error) && !drained) throw error;
        health.failed(brokerName);
        const refreshed = this.refresh();
        if (retries === 0) throw error;
        if (!pin) queue = this.#nextLane(brokerName).queue;
        if (queue.brokerName !== brokerName) continue;
        if (drained) throw error;
        // The same broker again: give it a moment, in which a new master or queue count may turn up.
        await (backoff ??= new Backoff(100, 1000)).wait();
        if (error instanceof BrokerError) await refreshed;
        if (!pin) queue = this.#nextLane(brokerName).queue;
      }
    }
  }

  #resolve(parcels: readonly Parcel[], messageQueue: MessageQueue, reply: SendReply | undefined): void {
    const offsetMsgIds = reply?.offsetMsgId.split(',') ?? [];
    const sendStatus = sendStatusOf(reply?.code ?? ResponseCode.SUCCESS);
    const resultOf = ({ msgId }: CheckedMessage, index: number): SendResult => ({
      sendStatus,
      msgId,
      offsetMsgId: offsetMsgIds[index] ?? offsetMsgIds[0] ?? '',
      messageQueue,
      queueOffset: (reply?.queueOffset ?? 0) + index,
    });
    parcels.forEach((parcel, index) => {
      const outcome = reply && (parcel.batch ? parcel.batch.map(resultOf) : resultOf(parcel.first, index));
      parcel.resolve(outcome);
      this.#context.onSettled(parcel, outcome);
    });
  }

  #reject(parcels: readonly Parcel[], error: unknown): void {
    for (const parcel of parcels) {
      parcel.reject(error);
      this.#context.onSettled(parcel, undefined);
    }
  }
}

function isOverload(error: unknown): boolean {
  return isRefusal(error, ResponseCode.SYSTEM_BUSY, ResponseCode.SERVICE_NOT_AVAILABLE);
}

function batchPayload(messages: readonly CheckedMessage[]): Payload {
  return { body: encodeBatch(messages), properties: '', sysFlag: 0, flag: 0, batch: true };
}

async function singlePayload({ body, properties, flag }: CheckedMessage, settings: PublishSettings): Promise<Payload> {
  if (body.length >= settings.compressMsgBodyOverHowmuch) {
    const compressed = await compressBody(body, settings.compressType);
    // A body that grew could pass the broker's limit, and would cost every consumer the inflating.
    if (compressed.body.length < body.length) return { ...compressed, properties, flag };
  }
  return { body, properties, sysFlag: 0, flag };
}
