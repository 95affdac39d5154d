import { setTimeout } from '../support/timers';
import type { MQClientInstance } from '../client/mq-client-instance';
import type { SendReply } from '../client/send-api';
import { VERSION_5 } from '../protocol/codes';
import type { MessageQueue } from '../protocol/message-queue';
import { encodeProperties } from '../protocol/properties';
import { isRetriable, quote, RocketMQError } from '../support/errors';
import { now } from '../support/time';

/** The region of a broker that names none. */
export const DEFAULT_REGION = 'DefaultRegion';
const PROBE_GAP_MS = 3000;

interface BrokerInfo extends Pick<SendReply, 'version' | 'region' | 'traceOn'> {
  addedProperties: string | undefined;
}

/** What a producer has learnt about brokers: which to avoid, what they add to a message, and which have timers. */
export class KnownBrokers {
  readonly #instance: MQClientInstance;
  /** When to ask each failed broker whether it is back. The question is a request that carries no message. */
  readonly #probeAt = new Map<string, number>();
  readonly #timerChecks = new Map<string, Promise<void>>();
  readonly #info = new Map<string, BrokerInfo>();

  constructor(instance: MQClientInstance) {
    this.#instance = instance;
  }

  failed(brokerName: string): void {
    if (!this.#probeAt.has(brokerName)) this.#probeAt.set(brokerName, now() + PROBE_GAP_MS);
    this.#timerChecks.delete(brokerName);
  }

  answered(queue: MessageQueue, { version, region, traceOn }: SendReply): void {
    this.#probeAt.delete(queue.brokerName);
    const known = this.#info.get(queue.brokerName);
    if (known?.version === version && known.region === region && known.traceOn === traceOn) return;
    const info = { version, region, traceOn, addedProperties: version < VERSION_5 ? '' : undefined };
    this.#info.set(queue.brokerName, info);
    if (info.addedProperties === undefined) void this.#learnAddedProperties(queue.brokerName, info);
  }

  /**
   * The properties that the broker adds to a message sent alone but not to one in a batch. With them, the two are stored
   * alike. Undefined until the broker has answered a send, and behind a proxy.
   */
  addedPropertiesOf(brokerName: string): string | undefined {
    return this.#info.get(brokerName)?.addedProperties;
  }

  /** The broker's region, or undefined if it wants no traces. */
  traceRegionOf(brokerName: string): string | undefined {
    const info = this.#info.get(brokerName);
    return info?.traceOn === 'false' ? undefined : (info?.region ?? DEFAULT_REGION);
  }

  /** Whether the queue's broker has failed, so that unordered messages should go to another. */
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

  async #learnAddedProperties(brokerName: string, info: BrokerInfo): Promise<void> {
    try {
      const { cluster } = (await this.#instance.routes.nameServers.clusterInfo()).brokerAddrTable[brokerName] ?? {};
      if (cluster)
        info.addedProperties = encodeProperties({ MSG_REGION: info.region, TRACE_ON: info.traceOn, CLUSTER: cluster });
    } catch (error) {
      // A proxy refuses this request, and so gets no batches: its replies hold its own region and trace switch, not the broker's.
      if (!isRetriable(error)) return;
    }
    if (info.addedProperties === undefined) setTimeout(() => this.#info.delete(brokerName), PROBE_GAP_MS).unref();
  }

  async #probe(queue: MessageQueue): Promise<void> {
    this.#probeAt.set(queue.brokerName, Infinity);
    try {
      await this.#instance.sender.version(queue);
      this.#probeAt.delete(queue.brokerName);
    } catch {
      if (this.#probeAt.has(queue.brokerName)) this.#probeAt.set(queue.brokerName, now() + PROBE_GAP_MS);
    }
  }
}
