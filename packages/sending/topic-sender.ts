import { AccessDeniedError, BrokerError } from '../client/errors';
import type { SendReply } from '../client/send-api';
import type { MessageQueue } from '../protocol/message-queue';
import { Property } from '../protocol/properties';
import { isOutage, isRetriable } from '../support/errors';
import { Backoff, now } from '../support/time';
import { fitDelay, withPossibleCopies } from './delays';
import { autoBatchPayload, batchPayload, type Payload, replaceProperty, singlePayload } from './payload';
import { type CheckedMessage, type SendResult, sendStatusOf } from './pending-send';
import { readOnlyError } from './publish-route';
import type { PublisherContext } from './publisher-context';
import type { Sends } from './queue-batcher';
import { explainRefusal, isBusy, isMissingQueue, mayBeCausedByOneMessage, wantedTopicType } from './refusals';
import type { TopicQueues } from './topic-queues';

/** Why a request's sends go back to wait. They have not been stored. */
export type SendAgain = 'one by one' | 'to another queue';

/** Makes the requests of one topic, and tries them again after a temporary failure. */
export class TopicSender {
  /** A compacted topic refuses a message without keys, but does not check inside a batch. */
  acceptsKeyless = false;
  readonly #context: PublisherContext;
  readonly #queues: TopicQueues;
  readonly #refreshRoute: () => Promise<void>;
  /** A proxy takes a message with `__SHARDINGKEY` for an ordered one, which it does not let into a normal topic. */
  #usesPlainShardingKey = false;

  /** @param refreshRoute must not reject */
  constructor(context: PublisherContext, queues: TopicQueues, refreshRoute: () => Promise<void>) {
    this.#context = context;
    this.#queues = queues;
    this.#refreshRoute = refreshRoute;
  }

  /** Resolves the sends once they are stored. If it rejects or gives a `SendAgain`, they are the caller's to settle. */
  async send(chosen: MessageQueue, sends: Sends): Promise<SendAgain | undefined> {
    const { settings, brokers, counters } = this.#context;
    const [{ pickQueue, first, batch }] = sends;
    const prepared = this.#payloadOf(chosen, sends);
    const payload = prepared instanceof Promise ? await prepared : prepared;
    const isUnusable = (queue: MessageQueue): boolean => this.#queues.isRemoved(queue) || brokers.avoids(queue);
    const otherQueue = (failed?: MessageQueue): MessageQueue =>
      pickQueue ? chosen : (this.#queues.next(failed?.brokerName)?.queue ?? chosen);

    let queue = isUnusable(chosen) ? otherQueue() : chosen;
    let retries = settings.retryTimesWhenSendFailed;
    let backoff: Backoff | undefined;
    let busyUntil: number | undefined;
    let hasChangedKeyName = false;
    for (;;) {
      if (this.#queues.isReadOnly(queue)) throw readOnlyError(queue.topic, queue.brokerName);
      const isShared = brokers.windowOf(queue.brokerName).inUse;
      try {
        await this.#attempt(queue, sends, payload);
        return undefined;
      } catch (error) {
        if (sends.every(({ cancelled }) => cancelled)) throw error;
        const topicType = first.storesShardingKey && !hasChangedKeyName ? wantedTopicType(error) : undefined;
        if (topicType) {
          this.#usesPlainShardingKey = topicType === 'NORMAL';
          hasChangedKeyName = true;
          continue;
        }
        if (sends.length > 1 && mayBeCausedByOneMessage(error)) return 'one by one';
        // A broker that is being drained denies writes, and leaves the route at the same time.
        const [denied, missing] = [error instanceof AccessDeniedError, isMissingQueue(error)];
        if (!(denied || missing || isRetriable(error))) throw error;
        if (!denied && !missing) brokers.failed(queue, error);
        const refreshed = this.#refreshRoute();
        if (missing) await refreshed;
        if (missing && this.#queues.isRemoved(queue)) return 'to another queue';
        // If this producer's own requests keep the broker busy, the window shrinks, and the wait costs no attempt.
        const isOverload = isBusy(error) && (isShared || brokers.windowOf(queue.brokerName).inUse);
        const isFree = isOverload && now() < (busyUntil ??= now() + settings.sendMsgTimeoutMs);
        if (!isFree && retries-- === 0) throw error;
        const failed = queue;
        queue = otherQueue(failed);
        if (denied && queue.brokerName === failed.brokerName) throw error;
        counters.retried += batch?.length ?? sends.length;
        if (queue.brokerName !== failed.brokerName && !isFree) continue;
        // Wait a moment, as the route may get a new master or queue count.
        await (backoff ??= new Backoff(100, 1000)).wait();
        if (error instanceof BrokerError) await refreshed;
        if (pickQueue && this.#queues.isRemoved(queue)) return 'to another queue';
        queue = otherQueue(failed);
      }
    }
  }

  #payloadOf({ brokerName }: MessageQueue, sends: Sends): Payload | Promise<Payload> {
    const [{ first, batch }] = sends;
    if (batch) return batchPayload(batch);
    if (sends.length === 1) return singlePayload(first, this.#context.settings);
    return autoBatchPayload(sends, this.#context.brokers.addedPropertiesOf(brokerName) ?? '');
  }

  async #attempt(queue: MessageQueue, sends: Sends, prepared: Payload): Promise<void> {
    const { instance, settings, brokers, counters, pending } = this.#context;
    const [{ kind, first, resolve }] = sends;
    let payload = first.delay ? await fitDelay(this.#context, queue, first.delay, prepared) : prepared;
    if (this.#usesPlainShardingKey && first.storesShardingKey && !first.delay && !first.isHalf) {
      payload = replaceProperty(payload, Property.SHARDING_KEY, Property.PLAIN_SHARDING_KEY, first.shardingKey ?? '');
    }
    const window = brokers.windowOf(queue.brokerName);
    const waiting = window.enter();
    if (waiting) await waiting;
    const { generation } = window;
    const sentAt = first.delay ? now() : 0;
    try {
      if (sends.every(({ cancelled }) => cancelled)) throw sends[0].cancelled?.error;
      const request = { producerGroup: settings.producerGroup, queue, ...payload };
      if (first.isHalf) first.sentTo = instance.routes.knownMaster(queue.brokerName);
      if (kind !== 'ONE_WAY') {
        this.#resolve(sends, queue, await instance.sender.send(request, settings.sendMsgTimeoutMs));
      } else {
        // A proxy may refuse the name of the sharding key, which only its answer would show.
        const needsAnswer = first.storesShardingKey && instance.routes.nameServers.isProxy;
        await (needsAnswer
          ? instance.sender.send(request, settings.sendMsgTimeoutMs)
          : instance.sender.sendOneWay(request));
        resolve(undefined);
      }
      window.leave(generation, 'answered');
      // In the same step as the sends resolve, so that their callers see a status that counts them.
      counters.sent += pending.remove(sends);
    } catch (error) {
      window.leave(generation, isBusy(error) ? 'busy' : isOutage(error) ? 'unreachable' : 'answered');
      if (isOutage(error)) (first.unansweredAttempts ??= []).push({ brokerName: queue.brokerName, sentAt });
      throw explainRefusal(error);
    }
  }

  #resolve(sends: Sends, asked: MessageQueue, reply: SendReply): void {
    const { brokers, onStored } = this.#context;
    const [{ first, batch, resolve }] = sends;
    brokers.answered(asked, reply);
    this.acceptsKeyless ||= !batch && !first.hasKeys;
    // A broker picks another queue for a message that has a priority.
    const messageQueue = reply.queueId === asked.queueId ? asked : Object.freeze({ ...asked, queueId: reply.queueId });
    const region = onStored && brokers.traceRegionOf(asked.brokerName);
    const offsetMsgIds = reply.offsetMsgId.split(',');
    const sendStatus = sendStatusOf(reply.code);
    const resultOf = (message: CheckedMessage, index: number): SendResult => {
      const offsetMsgId = offsetMsgIds[index] ?? '';
      const queueOffset = reply.queueOffset + index;
      const result = { sendStatus, msgId: message.msgId, offsetMsgId, messageQueue, queueOffset };
      if (region !== undefined) onStored?.(message, result, region);
      return reply.recallHandle ? { ...result, recallHandle: withPossibleCopies(reply.recallHandle, message) } : result;
    };
    if (batch) resolve(batch.map(resultOf));
    else sends.forEach((send, index) => send.resolve(resultOf(send.first, index)));
  }
}
