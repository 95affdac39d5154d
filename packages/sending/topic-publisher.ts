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
import { QueueBatcher, type Sends } from './queue-batcher';
import { type CheckedMessage, type PendingSend, type SendResult, sendStatusOf } from './pending-send';
import { fetchWriteQueues, ShardList } from './publish-route';

/** Requests in flight per queue, for messages in no order. A broker refuses a send that has waited 200 ms in its queue. */
const UNORDERED_WINDOW = 32;
/**
 * With this many messages unanswered, queues take their turns in runs of up to this length. Otherwise the next sends
 * after each reply would be spread over all the queues, and batches would shrink to a few messages each.
 */
const RUN_LENGTH = 64;

/** The options that decide how messages are sent. */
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
  /** Told how many sends have just been resolved or rejected. */
  readonly onSettled: (count: number) => void;
}

type Payload = Pick<SendRequest, 'body' | 'properties' | 'sysFlag' | 'flag' | 'batch'>;

/** Sends the messages of one topic: picks the queue, makes the request, and tries again. */
export class TopicPublisher {
  readonly #topic: string;
  readonly #context: PublisherContext;
  readonly #autoBatch: boolean;
  readonly #shards = new ShardList();
  /** One for each queue of the route. Empty until that is known. */
  #unordered: QueueBatcher[] = [];
  /** These outlive a change of route, since the order of their sends must. */
  readonly #ordered = new Map<string, QueueBatcher>();
  readonly #orderedByQueue = new WeakMap<MessageQueue, QueueBatcher>();
  readonly #awaitingRoute: PendingSend[] = [];
  #turn = randomBelow(2 ** 16);
  /** A compacted topic refuses a message without keys, but does not check inside a batch. */
  #acceptsKeyless = false;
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

  /** Never throws: the send is settled, and `onSettled` told. */
  submit(send: PendingSend): void {
    if (this.#unordered.length === 0) {
      if (this.#awaitingRoute.push(send) > 1) return;
      this.fetchQueues().catch((error: unknown) => this.#reject(this.#awaitingRoute.splice(0), error));
      return;
    }
    try {
      (send.pickQueue ? this.#orderedBatcher(send.pickQueue(this.#shards.queues)) : this.#batcherFor(send)).add(send);
    } catch (error) {
      this.#reject([send], error);
    }
  }

  /** Fetches the route, and uses it from now on. */
  async fetchQueues(): Promise<readonly MessageQueue[]> {
    const queues = await fetchWriteQueues(this.#context.instance.routes, this.#topic);
    const known = new Map(this.#unordered.map((batcher) => [queueKey(batcher.queue), batcher]));
    this.#unordered = queues.map((queue) => known.get(queueKey(queue)) ?? this.#newBatcher(queue, UNORDERED_WINDOW));
    this.#shards.update(queues, now());
    // In the same step, so that no later send can overtake those that have waited.
    for (const send of this.#awaitingRoute.splice(0)) this.submit(send);
    return queues;
  }

  /** Fetches the route again. While that fails, the queues last known stay in use. */
  async refresh(): Promise<void> {
    await this.fetchQueues().catch(() => undefined);
  }

  #newBatcher(queue: MessageQueue, window: number): QueueBatcher {
    const { settings, brokers } = this.#context;
    const batcher: QueueBatcher = new QueueBatcher(queue, {
      window,
      canBatch: ({ kind, first }) =>
        this.#autoBatch &&
        kind === 'SINGLE' &&
        !first.neverBatched &&
        first.body.length < settings.compressMsgBodyOverHowmuch &&
        (first.hasKeys || this.#acceptsKeyless) &&
        brokers.addedPropertiesOf(queue.brokerName) !== undefined,
      deliver: (sends) => this.#deliver(batcher, sends),
    });
    return batcher;
  }

  #orderedBatcher(queue: MessageQueue): QueueBatcher {
    let batcher = this.#orderedByQueue.get(queue);
    if (!batcher) {
      batcher = this.#ordered.get(queueKey(queue)) ?? this.#newBatcher(queue, 1);
      this.#ordered.set(queueKey(queue), batcher);
      this.#orderedByQueue.set(queue, batcher);
    }
    return batcher;
  }

  #batcherFor(send: PendingSend): QueueBatcher {
    const current = this.#unanswered >= RUN_LENGTH ? this.#unordered[this.#turn] : undefined;
    return current?.hasOpenBatch(send, RUN_LENGTH) ? current : this.#nextBatcher();
  }

  /** The next queue in turn whose broker is healthy; failing that, one that is not on the broker that has just failed. */
  #nextBatcher(failedBroker?: string): QueueBatcher {
    const batchers = this.#unordered;
    let fallback: QueueBatcher | undefined;
    for (let left = batchers.length; left > 0; left--) {
      this.#turn = (this.#turn + 1) % batchers.length;
      const batcher = batchers[this.#turn] as QueueBatcher;
      if (!this.#context.brokers.avoids(batcher.queue) && batcher.queue.brokerName !== failedBroker) return batcher;
      if (!fallback || fallback.queue.brokerName === failedBroker) fallback = batcher;
    }
    this.#turn++;
    return fallback as QueueBatcher;
  }

  /** Makes one request, and settles its sends. It never rejects. */
  async #deliver(batcher: QueueBatcher, sends: Sends): Promise<void> {
    this.#unanswered += sends.length;
    try {
      await this.#request(batcher.queue, sends);
      this.#context.onSettled(sends.length);
    } catch (error) {
      if (shouldResendSingly(sends, error)) {
        batcher.putBack(sends);
        return;
      }
      // The sends behind these would be stored after a gap in their order, or would each wait for the same timeout.
      const failsRest = isRetriable(error) && (sends[0].pickQueue !== undefined || !(error instanceof BrokerError));
      this.#reject([...sends, ...(failsRest ? batcher.clear() : [])], error);
    } finally {
      this.#unanswered -= sends.length;
    }
  }

  async #request(chosen: MessageQueue, sends: Sends): Promise<void> {
    const { instance, settings, brokers } = this.#context;
    const [{ kind, pickQueue, first, batch, resolve }] = sends;
    let payload: Payload;
    if (batch) payload = batchPayload(batch);
    else if (sends.length > 1) payload = autoBatchPayload(sends, brokers.addedPropertiesOf(chosen.brokerName) ?? '');
    else payload = await singlePayload(first, settings);

    let queue = !pickQueue && brokers.avoids(chosen) ? this.#nextBatcher().queue : chosen;
    let backoff: Backoff | undefined;
    for (let retries = settings.retryTimesWhenSendFailed; ; retries--) {
      const { brokerName } = queue;
      try {
        if (first.delay === 'TIMER') await brokers.requireTimers(queue);
        const request = { producerGroup: settings.producerGroup, queue, ...payload };
        if (kind === 'ONE_WAY') await instance.sender.sendOneWay(request).then(() => resolve(undefined));
        else this.#resolve(sends, queue, await instance.sender.send(request, settings.sendMsgTimeoutMs));
        return;
      } catch (error) {
        // A broker that is being drained denies writes, and leaves the route at the same time.
        const denied = error instanceof AccessDeniedError;
        if (shouldResendSingly(sends, error) || !(denied || isRetriable(error))) throw error;
        if (!denied) brokers.failed(brokerName);
        const refreshed = this.refresh();
        if (retries === 0) throw error;
        if (!pickQueue) queue = this.#nextBatcher(brokerName).queue;
        if (queue.brokerName !== brokerName) continue;
        if (denied) throw error;
        // The same broker again: wait a moment, as the route may get a new master or queue count.
        await (backoff ??= new Backoff(100, 1000)).wait();
        if (error instanceof BrokerError) await refreshed;
        if (!pickQueue) queue = this.#nextBatcher(brokerName).queue;
      }
    }
  }

  #resolve(sends: Sends, messageQueue: MessageQueue, reply: SendReply): void {
    const { brokers, onStored } = this.#context;
    const [{ first, batch, resolve }] = sends;
    brokers.answered(messageQueue, reply);
    this.#acceptsKeyless ||= !batch && !first.hasKeys;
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
    else sends.forEach((send, index) => send.resolve(resultOf(send.first, index)));
  }

  #reject(sends: readonly PendingSend[], error: unknown): void {
    for (const send of sends) send.reject(error);
    this.#context.onSettled(sends.length);
  }
}

/** Whether a batch may have been refused because of one message in it. Each is then sent alone, for its own answer. */
function shouldResendSingly(sends: Sends, error: unknown): boolean {
  const overloaded = isRefusal(error, ResponseCode.SYSTEM_BUSY, ResponseCode.SERVICE_NOT_AVAILABLE);
  return sends.length > 1 && error instanceof BrokerError && !overloaded;
}

/** The header has no id of its own: with one, some topics would store the batch as a single record. */
function batchPayload(entries: readonly BatchEntry[]): Payload {
  return { body: encodeBatch(entries), properties: '', sysFlag: 0, flag: 0, batch: true };
}

function autoBatchPayload(sends: Sends, addedProperties: string): Payload {
  return batchPayload(
    sends.map(({ first: { flag, body, properties } }) => ({ flag, body, properties: properties + addedProperties })),
  );
}

async function singlePayload({ body, properties, flag }: CheckedMessage, settings: PublishSettings): Promise<Payload> {
  if (body.length >= settings.compressMsgBodyOverHowmuch) {
    const compressed = await compressBody(body, settings.compressType);
    // A body that grew could exceed the broker's limit, and every consumer would inflate it for nothing.
    if (compressed.body.length < body.length) return { ...compressed, properties, flag };
  }
  return { body, properties, sysFlag: 0, flag };
}
