import pLimit, { type Limit } from 'p-limit';
import type { MQClientInstance } from '../client/mq-client-instance';
import { DELAY_LEVELS_MS, MessageFlag } from '../protocol/codes';
import { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import { retryTopicOf } from '../protocol/names';
import { decodeProperties, encodeProperties, Property } from '../protocol/properties';
import { Requests } from '../protocol/requests';
import { messageOf, RocketMQError } from '../remoting/errors';
import { Backoff } from '../remoting/time';
import type { ConsumerEvents } from './events';
import type { Health } from './health';
import type { ProcessQueue } from './pull/process-queue';

/** The delay level that means "to the dead-letter topic". Level 0 lets the count of attempts decide. */
export const DEAD_LETTER = -1;
const MAX_INT = 2 ** 31 - 1;
const IN_FLIGHT_PER_BROKER = 128;

export type DeadLetterReason = ConsumerEvents['deadLettered'][0]['reason'];

/** The shortest default delay level that waits at least `delayMs`, or the longest there is. */
export function delayLevelFor(delayMs: number): number {
  return DELAY_LEVELS_MS.findIndex((levelMs) => levelMs >= delayMs) + 1 || DELAY_LEVELS_MS.length;
}

/** Hands messages back to the broker, for the group's retry topic or its dead-letter topic. */
export class SendBack {
  readonly #instance: MQClientInstance;
  readonly #consumerGroup: string;
  readonly #health: Health;
  readonly #lines = new Map<string, Limit>();

  constructor(instance: MQClientInstance, consumerGroup: string, health: Health) {
    this.#instance = instance;
    this.#consumerGroup = consumerGroup;
    this.#health = health;
  }

  /** Resolves only once a broker has stored the copy. The caller has decided between retry and dead letter. */
  async send(message: MessageExt, delayLevel: number): Promise<void> {
    // The entries of an inner batch share one stored record, so the broker would copy them all.
    if (MessageExt.isOfInnerBatch(message)) return this.#resend(message, delayLevel);
    try {
      await this.#instance.caller.call(message.messageQueue.brokerName, Requests.sendBack, {
        offset: message.commitLogOffset.toString(),
        group: this.#consumerGroup,
        delayLevel,
        originTopic: message.topic,
        originMsgId: message.msgId,
        maxReconsumeTimes: MAX_INT,
        unitMode: false,
      });
    } catch {
      await this.#resend(message, delayLevel);
    }
  }

  /**
   * One attempt for a message of an owned queue, which leaving that queue waits for. A failure is reported.
   * @param onStored runs before the queue counts as idle
   */
  async attempt(queue: ProcessQueue, message: MessageExt, delayLevel: number, onStored: () => void): Promise<boolean> {
    queue.gate.enter();
    try {
      return await this.#inLine(queue, async () => {
        // Once the queue is aborted its next owner gets the message, and a copy would make two.
        if (queue.aborted) return false;
        await this.send(message, delayLevel);
        onStored();
        return true;
      });
    } catch (cause) {
      const text = `Message ${message.msgId} could not be handed back to the broker, so its offset stays uncommitted.`;
      const error = new RocketMQError('SEND_BACK_FAILED', `${text} ${messageOf(cause)}`, { cause, retriable: true });
      this.#health.fault(queue.queue.brokerName, error);
      return false;
    } finally {
      queue.gate.leave();
    }
  }

  /** Keeps trying until the message is in the dead-letter topic or its queue stops. */
  async deadLetter(
    queue: ProcessQueue,
    message: MessageExt,
    reason: DeadLetterReason,
    onStored: () => void,
  ): Promise<void> {
    const backoff = new Backoff(500, 5000);
    while (!(await this.attempt(queue, message, DEAD_LETTER, onStored))) {
      await backoff.wait(queue.stopping);
      if (queue.stopped) return;
    }
    this.#health.counters.deadLettered++;
    const { topic, msgId } = message;
    this.#health.warn(`dead letter ${topic}`, { topic, msgId, reason }, 'A message went to the dead-letter topic.');
    this.#health.emit('deadLettered', { message, reason });
  }

  /** Behind a long line the queue waits too, or failures would pile up faster than its broker takes them. */
  #inLine(queue: ProcessQueue, work: () => Promise<boolean>): Promise<boolean> {
    const { brokerName } = queue.queue;
    const line = this.#lines.get(brokerName) ?? pLimit(IN_FLIGHT_PER_BROKER);
    this.#lines.set(brokerName, line);
    if (line.pendingCount >= 2 * IN_FLIGHT_PER_BROKER) void queue.gate.hold(() => line(() => undefined));
    return line(work);
  }

  /** The fallback: an ordinary send to the retry topic, which the broker dead-letters when the count passes the limit. */
  async #resend(message: MessageExt, delayLevel: number): Promise<void> {
    const { body, flag, sysFlag, properties, reconsumeTimes, bornTimestamp } = MessageExt.storedForm(message);
    const dead = delayLevel < 0;
    const level = delayLevel || Math.min(3 + reconsumeTimes, DELAY_LEVELS_MS.length);
    await this.#instance.sender.send({
      // ACL 1.0 authorises a send to a retry topic against this group.
      producerGroup: this.#consumerGroup,
      queue: this.#retryQueue(message.messageQueue.brokerName),
      body,
      flag,
      bornTimestamp,
      sysFlag: sysFlag & (MessageFlag.COMPRESSED | MessageFlag.CODEC),
      properties: encodeProperties({
        [Property.RETRY_TOPIC]: this.#instance.namespace.wrap(message.topic),
        [Property.ORIGIN_MESSAGE_ID]: message.msgId,
        [Property.UNIQ_KEY]: message.msgId,
        ...decodeProperties(properties),
        [Property.DELAY]: dead ? undefined : String(level),
        [Property.TRANSACTION_PREPARED]: undefined,
        [Property.TIMER_DELAY_SEC]: undefined,
        [Property.TIMER_DELAY_MS]: undefined,
        [Property.TIMER_DELIVER_MS]: undefined,
      }),
      reconsumeTimes: reconsumeTimes + 1,
      maxReconsumeTimes: dead ? 0 : MAX_INT,
    });
  }

  /** On the message's own broker, unless that one's master is down and another's is not. */
  #retryQueue(brokerName: string): MessageQueue {
    const { routes, transport } = this.#instance;
    const own = { topic: retryTopicOf(this.#consumerGroup), brokerName, queueId: 0 };
    const isUp = (queue: MessageQueue): boolean => {
      const master = routes.knownMaster(queue.brokerName);
      return master !== undefined && !transport.remoting.isFailing(master);
    };
    return [own, ...(routes.cached(own.topic)?.writeQueues ?? [])].find(isUp) ?? own;
  }
}
