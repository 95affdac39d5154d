import { setTimeout } from '../support/timers';
import type { MQClientInstance } from '../client/mq-client-instance';
import type { SendReply } from '../client/send-api';
import { VERSION_5 } from '../protocol/codes';
import type { MessageQueue } from '../protocol/message-queue';
import { encodeProperties } from '../protocol/properties';
import { isRetriable } from '../support/errors';
import { now } from '../support/time';
import { BrokerWindow } from './broker-window';
import type { Problems } from './problems';

/** The region of a broker that names none. */
export const DEFAULT_REGION = 'DefaultRegion';
const PROBE_GAP_MS = 3000;

interface BrokerInfo extends Pick<SendReply, 'version' | 'region' | 'traceOn'> {
  addedProperties: string | undefined;
}

interface Failure {
  readonly queue: MessageQueue;
  /** When to ask the broker whether it is back. The question is a request that carries no message. */
  probeAt: number;
}

/** What a producer has learnt about brokers: which to avoid, what they add to a message, and which have timers. */
export class KnownBrokers {
  readonly #instance: MQClientInstance;
  readonly #problems: Problems;
  readonly #failures = new Map<string, Failure>();
  readonly #timerChecks = new Map<string, Promise<boolean>>();
  readonly #windows = new Map<string, BrokerWindow>();
  readonly #info = new Map<string, BrokerInfo>();

  constructor(instance: MQClientInstance, problems: Problems) {
    this.#instance = instance;
    this.#problems = problems;
  }

  failed(queue: MessageQueue, error: unknown): void {
    const { brokerName } = queue;
    if (!this.#failures.has(brokerName)) this.#failures.set(brokerName, { queue, probeAt: now() + PROBE_GAP_MS });
    this.#problems.raise(`broker ${brokerName}`, error, 'BROKER_UNREACHABLE');
    this.#timerChecks.delete(brokerName);
  }

  answered(queue: MessageQueue, { version, region, traceOn }: SendReply): void {
    this.#recovered(queue.brokerName);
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
    if (this.#failures.size === 0) return false;
    const failure = this.#failures.get(queue.brokerName);
    if (failure && failure.probeAt <= now()) void this.#probe(failure);
    return failure !== undefined;
  }

  /** Whether the broker is 5.x, which can deliver a message at a given time. */
  hasTimers(queue: MessageQueue): Promise<boolean> {
    const { brokerName } = queue;
    let check = this.#timerChecks.get(brokerName);
    if (!check) {
      check = this.#instance.sender.version(queue).then((version) => version >= VERSION_5);
      this.#timerChecks.set(brokerName, check);
      check.catch(() => this.#timerChecks.delete(brokerName));
    }
    return check;
  }

  windowOf(brokerName: string): BrokerWindow {
    let window = this.#windows.get(brokerName);
    if (!window) this.#windows.set(brokerName, (window = new BrokerWindow()));
    return window;
  }

  /** Asks the failed brokers whether they are back, and forgets those that are no longer in use. */
  review(brokersInUse: ReadonlySet<string>): void {
    for (const [brokerName, { queue }] of this.#failures) {
      if (brokersInUse.has(brokerName)) this.avoids(queue);
      else this.#recovered(brokerName);
    }
  }

  #recovered(brokerName: string): void {
    if (this.#failures.delete(brokerName)) this.#problems.clear(`broker ${brokerName}`);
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

  async #probe(failure: Failure): Promise<void> {
    failure.probeAt = Infinity;
    try {
      await this.#instance.sender.version(failure.queue);
      this.#recovered(failure.queue.brokerName);
    } catch {
      failure.probeAt = now() + PROBE_GAP_MS;
    }
  }
}
