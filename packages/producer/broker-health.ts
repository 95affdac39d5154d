import type { MQClientInstance } from '../client/mq-client-instance';
import { VERSION_5 } from '../protocol/codes';
import type { MessageQueue } from '../protocol/message-queue';
import { quote, RocketMQError } from '../remoting/errors';
import { now } from '../remoting/time';

const PROBE_GAP_MS = 3000;

/** What a producer has learnt about brokers: which to keep away from, and which can deliver at a set time. */
export class BrokerHealth {
  readonly #instance: MQClientInstance;
  /** When to ask each failed broker whether it is back. No message is risked on finding out. */
  readonly #probeAt = new Map<string, number>();
  readonly #timerChecks = new Map<string, Promise<void>>();

  constructor(instance: MQClientInstance) {
    this.#instance = instance;
  }

  failed(brokerName: string): void {
    if (!this.#probeAt.has(brokerName)) this.#probeAt.set(brokerName, now() + PROBE_GAP_MS);
    this.#timerChecks.delete(brokerName);
  }

  answered(brokerName: string): void {
    this.#probeAt.delete(brokerName);
  }

  /** Whether a message that may go anywhere should go elsewhere. */
  avoids(queue: MessageQueue): boolean {
    if (this.#probeAt.size === 0) return false;
    const probeAt = this.#probeAt.get(queue.brokerName);
    if (probeAt !== undefined && probeAt <= now()) void this.#probe(queue);
    return probeAt !== undefined;
  }

  /** Rejects for a 4.x broker, which would take a timed message and deliver it at once. */
  requireTimers(queue: MessageQueue): Promise<void> {
    const { brokerName } = queue;
    let check = this.#timerChecks.get(brokerName);
    if (!check) {
      check = this.#instance.sender.version(queue).then((version) => {
        if (version >= VERSION_5) return;
        const problem = `deliverAt needs RocketMQ 5, and ${quote(brokerName)} is older, so the message was not sent.`;
        throw new RocketMQError('NOT_SUPPORTED', `${problem} Use delayLevel.`);
      });
      this.#timerChecks.set(brokerName, check);
      check.catch(() => this.#timerChecks.delete(brokerName));
    }
    return check;
  }

  async #probe(queue: MessageQueue): Promise<void> {
    this.#probeAt.set(queue.brokerName, Infinity);
    try {
      await this.#instance.sender.version(queue);
      this.answered(queue.brokerName);
    } catch {
      if (this.#probeAt.has(queue.brokerName)) this.#probeAt.set(queue.brokerName, now() + PROBE_GAP_MS);
    }
  }
}
