import pLimit, { type Limit } from 'p-limit';
import { isRefusal } from '../client/errors';
import type { MQClientInstance } from '../client/mq-client-instance';
import type { SendRequest } from '../client/send-api';
import type { DeadLetterReason } from '../dispatch/feed';
import { lastErrorOf } from '../dispatch/last-error';
import { DELAY_LEVELS_MS, ResponseCode } from '../protocol/codes';
import { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import { isDeadLetterTopic, retryTopicOf } from '../protocol/names';
import { Requests } from '../protocol/requests';
import { brokerCanCopy, deadLetterCopyOf, retryCopyOf } from '../protocol/retry-copy';
import { messageOf, quote, RocketMQError } from '../support/errors';
import { Backoff } from '../support/time';
import { DeadLetterLog } from './dead-letter-log';
import type { Health } from './health';
import type { HeldQueue } from './held-queue';
import { Receipt } from './pop/receipt';
import { RetrySettings } from './retry-settings';

/** The delay level that means "to the dead-letter topic". Level 0 lets the count of attempts decide. */
export const DEAD_LETTER = -1;
/** Not a broker's level: to the retry topic with no delay, and without using an attempt. Only a new send can do that. */
export const UNCOUNTED = -2;
const MAX_INT = 2 ** 31 - 1;
const IN_FLIGHT_PER_BROKER = 128;
/** How many brokers one attempt of the fallback tries. */
const FALLBACK_BROKERS = 3;

/** The level with the shortest delay of at least `delayMs`, or else the one with the longest delay. */
function delayLevelFor(delayMs: number, levelsMs: readonly number[] = DELAY_LEVELS_MS): number {
  const longEnough = levelsMs.filter((levelMs) => levelMs >= delayMs);
  return levelsMs.indexOf(longEnough.length > 0 ? Math.min(...longEnough) : Math.max(...levelsMs)) + 1;
}

/** The level at which a message waits for its next attempt, unless the user has named a delay. */
export function usualDelayLevel(reconsumeTimes: number): number {
  return Math.min(3 + reconsumeTimes, DELAY_LEVELS_MS.length);
}

/** Hands messages back to the broker, for the group's retry topic or its dead-letter topic. */
export class SendBack {
  readonly log: DeadLetterLog;
  readonly #instance: MQClientInstance;
  readonly #consumerGroup: string;
  readonly #health: Health;
  readonly #lines = new Map<string, Limit>();
  readonly #settings = new Map<string, RetrySettings>();

  constructor(instance: MQClientInstance, consumerGroup: string, health: Health) {
    this.#instance = instance;
    this.#consumerGroup = consumerGroup;
    this.#health = health;
    this.log = new DeadLetterLog(health);
  }

  /** The delay levels of the message's broker, if they can be read. */
  delayLevelsOf(message: MessageExt): Promise<readonly number[] | undefined> {
    return this.#instance.delayLevels.of(message.messageQueue.brokerName);
  }

  /** Resolves only once a broker has stored the copy for a retry. */
  async send(message: MessageExt, delayLevel: number): Promise<void> {
    if (delayLevel !== UNCOUNTED && brokerCanCopy(message) && (await this.#haveCopied(message, delayLevel))) return;
    const stored = isDeadLetterTopic(message.messageQueue.topic) ? 0 : MessageExt.storedForm(message).reconsumeTimes;
    await this.#resend(message, {
      ...retryCopyOf(message, this.#instance.namespace, delayLevel || usualDelayLevel(stored)),
      reconsumeTimes: delayLevel === UNCOUNTED ? MessageExt.failuresOf(message) : stored + 1,
      maxReconsumeTimes: MAX_INT,
    });
  }

  /** Resolves only once a broker has stored the dead letter, and reports it. */
  async sendDeadLetter(message: MessageExt, reason: DeadLetterReason): Promise<void> {
    const why = [reason, lastErrorOf(message)].filter(Boolean).join(': ');
    try {
      // Only a copy that we send ourselves can say why the message died.
      await this.#resend(message, deadLetterCopyOf(message, this.#instance.namespace, why));
    } catch (error) {
      if (!(await this.#haveCopied(message, DEAD_LETTER))) throw error;
    }
    this.#health.counters.deadLettered++;
    this.log.add(message, reason);
    this.#health.emit('deadLettered', { message, reason });
  }

  /**
   * One attempt for a message of an owned queue, which leaving that queue waits for. A failure is reported.
   * @param target a delay level, a time that is rounded up to one of the broker's levels, or the reason for a dead letter
   * @param onStored runs before the queue counts as idle
   */
  async attempt(
    queue: HeldQueue,
    message: MessageExt,
    target: number | { delayMs: number } | DeadLetterReason,
    onStored: () => void,
  ): Promise<boolean> {
    queue.gate.enter();
    try {
      return await this.#inLine(queue, async () => {
        const to =
          typeof target === 'object' ? delayLevelFor(target.delayMs, await this.delayLevelsOf(message)) : target;
        // Once the queue is aborted its next owner gets the message, and a copy would make two.
        if (queue.aborted) return false;
        await (typeof to === 'number' ? this.send(message, to) : this.sendDeadLetter(message, to));
        onStored();
        return true;
      });
    } catch (cause) {
      const text = `Message ${message.msgId} could not be handed back to the broker, so it stays unfinished.`;
      const error = new RocketMQError('SEND_BACK_FAILED', `${text} ${messageOf(cause)}`, { cause, retriable: true });
      this.#health.fault(queue.queue.brokerName, error);
      return false;
    } finally {
      queue.gate.leave();
    }
  }

  /** Keeps trying until the message is in the dead-letter topic or its queue stops. */
  async deadLetter(
    queue: HeldQueue,
    message: MessageExt,
    reason: DeadLetterReason,
    onStored: () => void,
  ): Promise<void> {
    const backoff = new Backoff(500, 5000);
    while (!(await this.attempt(queue, message, reason, onStored))) {
      await backoff.wait(queue.stopping);
      if (queue.stopped) return;
    }
  }

  /** Behind a long line the queue waits too, or failures would pile up faster than its broker takes them. */
  #inLine(queue: HeldQueue, work: () => Promise<boolean>): Promise<boolean> {
    const { brokerName } = queue.queue;
    const line = this.#lines.get(brokerName) ?? pLimit(IN_FLIGHT_PER_BROKER);
    this.#lines.set(brokerName, line);
    if (line.pendingCount >= 2 * IN_FLIGHT_PER_BROKER) void queue.gate.hold(() => line(() => undefined));
    return line(work);
  }

  /** Asks the message's broker to copy it. False unless the copy is known to be stored. */
  async #haveCopied(message: MessageExt, delayLevel: number): Promise<boolean> {
    // The entries of an inner batch share one stored record, so the broker would copy them all.
    // Its copy of a POP retry would name the POP retry topic as the message's own.
    if (MessageExt.isOfInnerBatch(message) || (Receipt.of(message)?.checkpoint.retryKind ?? 0) !== 0) return false;
    const { brokerName } = message.messageQueue;
    const settings =
      this.#settings.get(brokerName) ??
      new RetrySettings(this.#instance, this.#health, this.#consumerGroup, brokerName);
    this.#settings.set(brokerName, settings);
    if (!(await settings.seemSafe())) return false;
    try {
      await this.#instance.caller.call(brokerName, Requests.sendBack, {
        offset: message.commitLogOffset.toString(),
        group: this.#consumerGroup,
        delayLevel,
        originTopic: message.topic,
        originMsgId: message.msgId,
        maxReconsumeTimes: MAX_INT,
        unitMode: false,
      });
    } catch {
      return false;
    }
    return settings.areSafe();
  }

  /** An ordinary send to the retry topic, which the broker dead-letters when the count passes the limit. */
  async #resend(message: MessageExt, content: Omit<SendRequest, 'producerGroup' | 'queue'>): Promise<void> {
    // ACL 1.0 authorises a send to a retry topic against this group.
    const copy = { ...content, producerGroup: this.#consumerGroup };
    const failures: unknown[] = [];
    for (const queue of await this.#retryQueues(message.messageQueue.brokerName)) {
      try {
        await this.#instance.sender.send({ ...copy, queue });
        return;
      } catch (error) {
        failures.push(this.#explain(error, queue));
      }
    }
    throw failures[0];
  }

  /** Where the fallback may store a copy, in the order to try. The message's own broker is first if it takes writes. */
  async #retryQueues(brokerName: string): Promise<MessageQueue[]> {
    const { routes, transport } = this.#instance;
    const own = { topic: retryTopicOf(this.#consumerGroup), brokerName, queueId: 0 };
    // Only a push consumer in clustering mode follows the retry topic's route.
    const route = routes.cached(own.topic) ?? (await routes.refresh(own.topic).catch(() => undefined));
    const writable = route?.writeQueues.filter(({ queueId }) => queueId === 0) ?? [];
    const others = writable.filter((queue) => queue.brokerName !== brokerName);
    // A slave that acts as master is listed as one, but read-only.
    const isReadOnly = route?.brokerNames.includes(brokerName) && others.length === writable.length;
    const up = (isReadOnly ? others : [own, ...others]).filter((queue) => {
      const master = routes.knownMaster(queue.brokerName);
      return master !== undefined && !transport.remoting.isFailing(master);
    });
    return up.length > 0 ? up.slice(0, FALLBACK_BROKERS) : [own];
  }

  /** A broker's own words for a retry topic without queues do not name the cause. */
  #explain(error: unknown, { topic, brokerName }: MessageQueue): unknown {
    const route = this.#instance.routes.cached(topic);
    const hasQueue = [...(route?.readQueues ?? []), ...(route?.writeQueues ?? [])].some(
      (queue) => queue.brokerName === brokerName,
    );
    const isRefused = isRefusal(error, ResponseCode.INVALID_PARAMETER, ResponseCode.SYSTEM_ERROR);
    if (!isRefused || hasQueue || !route?.brokerNames.includes(brokerName)) return error;
    const message = `${quote(topic)} has no queue on ${quote(brokerName)}, as happens with retryQueueNums=0. Set that to 1 for the group, and give this topic one queue.`;
    return new RocketMQError('RETRY_QUEUES_WRONG', message, { cause: error });
  }
}
