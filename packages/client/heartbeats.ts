import type { ConsumerData, HeartbeatBody } from '../protocol/bodies';
import { ResponseCode } from '../protocol/codes';
import { Requests } from '../protocol/requests';
import { ConnectionError, isOutage, quote, type RocketMQError, toRocketMQError } from '../support/errors';
import { Backoff, now, within } from '../support/time';
import { BrokerError } from './errors';
import type { MQClientInstance } from './mq-client-instance';
import { SerialTask } from '../support/serial-task';

const HEARTBEAT_INTERVAL_MS = 30_000;
/** How long leaving waits for the answer to a connection's first heartbeat. */
const FIRST_ANSWER_MS = 1000;

/**
 * A group's registration on one connection. A reconnect or another master gives a new object, so whoever remembers
 * the last one can tell at any time that locks and recent commits may be gone.
 */
export interface Session {
  readonly address: string;
  /** By `now()`. */
  readonly since: number;
}

/** One group's heartbeats to one master or slave. */
interface Link {
  readonly task: SerialTask;
  readonly backoff: Backoff;
  /** Undefined until the broker has accepted a heartbeat on the present connection. */
  session: Session | undefined;
  error: RocketMQError | undefined;
  /** Infinity while a heartbeat is under way. */
  dueAt: number;
  /** Counts lost connections, so that an answer from an earlier one is not believed. */
  disconnects: number;
  /** Whether a heartbeat has been sent on the present connection, so that the broker may list the consumer. */
  sent: boolean;
}

/** `data` is what to register with brokers. It gives undefined for a consumer that does not join its group. */
export type HeartbeatsOptions = { readonly instance: MQClientInstance } & (
  | { readonly consumerGroup: string; readonly data: () => ConsumerData | undefined; readonly producerGroup?: never }
  | { readonly producerGroup: string; readonly consumerGroup?: never; readonly data?: never }
) & {
    /** Set by a producer that gets replies, which brokers address to this id. */
    readonly replyAddress?: string | undefined;
  };

/**
 * Keeps a consumer registered with its masters and slaves, or a producer with masters. That is per connection, so this is
 * also what reconnects. Each group has its own heartbeats, so a group that is denied or slow to create delays no other.
 */
export class Heartbeats {
  /** Called when a session has begun or ended. It only saves the wait for the next tick. */
  onChange: () => void = () => undefined;
  readonly #options: HeartbeatsOptions;
  /** By address. */
  readonly #links = new Map<string, Link>();
  #brokerNames: readonly string[] = [];
  #leaving = false;

  constructor(options: HeartbeatsOptions) {
    this.#options = options;
  }

  /** Sets the brokers to register with, and sends the heartbeats that are due. */
  tick(at: number, brokerNames: Iterable<string>): void {
    this.#brokerNames = [...brokerNames];
    const wanted = this.#wantedLinks();
    for (const link of wanted) if (link.dueAt <= at) void link.task.run();
    if (this.#links.size === wanted.length) return;
    for (const [address, link] of this.#links) if (!link.sent && !wanted.includes(link)) this.#links.delete(address);
  }

  /** Heartbeats now to every broker that is not known to be down. It never rejects: a later tick tries again. */
  async send(): Promise<void> {
    const links = this.#wantedLinks().filter((link) => !isOutage(link.error));
    // A broker that is not in use now hears of the change as soon as it is used again.
    for (const link of this.#links.values()) if (link.session && link.dueAt < Infinity) link.dueAt = 0;
    await Promise.all(links.map((link) => link.task.run()));
  }

  /** Resolves when each broker has accepted a heartbeat or has failed. With `retry`, those that have failed get another. */
  async reachAll(retry: boolean): Promise<void> {
    const links = this.#wantedLinks().filter((link) => (link.error ? retry : !link.session));
    await Promise.all(links.map((link) => (link.dueAt === Infinity ? link.task.idle() : link.task.run())));
  }

  /** The registration with a broker's present master. */
  session(brokerName: string): Session | undefined {
    return this.#links.get(this.#options.instance.routes.knownMaster(brokerName) ?? '')?.session;
  }

  /** The registrations with a broker's master and slaves, the master's first. */
  sessions(brokerName: string): Session[] {
    const addresses = this.#options.instance.routes.addressesOf(brokerName);
    return addresses.flatMap((address) => this.#links.get(address)?.session ?? []);
  }

  /** Why the last heartbeat to a broker's master failed. */
  failure(brokerName: string): RocketMQError | undefined {
    return this.#links.get(this.#options.instance.routes.addressesOf(brokerName)[0] ?? '')?.error;
  }

  /** The error for work that needs a session which the broker does not have. */
  notConnected(brokerName: string): RocketMQError {
    return this.failure(brokerName) ?? new ConnectionError(`Not connected to the master of ${quote(brokerName)}.`);
  }

  disconnected(address: string, error: RocketMQError): void {
    const link = this.#links.get(address);
    if (!link) return;
    const hadSession = link.session !== undefined;
    link.disconnects++;
    link.session = undefined;
    link.sent = false;
    link.error = error;
    if (link.dueAt < Infinity) link.dueAt = 0;
    if (hadSession) this.onChange();
  }

  /** Stops the heartbeats without leaving the group, which another producer on these connections is in. */
  stop(): void {
    this.#leaving = true;
  }

  /** Stops the heartbeats, and tells the brokers that this client has left the group. */
  async leave(): Promise<void> {
    const { instance, consumerGroup, producerGroup, replyAddress } = this.#options;
    this.#leaving = true;
    const leave = async ([address, link]: [string, Link]): Promise<void> => {
      // A broker that handles a heartbeat after we have left, even after the connection has closed, lists this member
      // for two more minutes.
      if (link.sent) await (link.session ? link.task.idle() : within(FIRST_ANSWER_MS, link.task.idle()));
      if (!link.sent) return;
      const fields = { clientID: replyAddress ?? instance.clientId, consumerGroup, producerGroup };
      await instance.caller.call(this.#brokerAt(address), Requests.unregister, fields, { address });
    };
    await Promise.allSettled([...this.#links].map(leave));
  }

  #wantedLinks(): Link[] {
    const { instance, producerGroup } = this.#options;
    const addressesOf = (name: string): string | string[] =>
      producerGroup === undefined ? instance.routes.addressesOf(name) : (instance.routes.knownMaster(name) ?? []);
    const addresses = new Set(this.#brokerNames.flatMap(addressesOf));
    return [...addresses].map((address) => this.#links.get(address) ?? this.#newLink(address));
  }

  #newLink(address: string): Link {
    const link: Link = {
      task: new SerialTask(() => this.#beat(address, link)),
      backoff: new Backoff(250, 2000),
      session: undefined,
      error: undefined,
      dueAt: 0,
      disconnects: 0,
      sent: false,
    };
    this.#links.set(address, link);
    return link;
  }

  async #beat(address: string, link: Link): Promise<void> {
    const { disconnects } = link;
    const isCurrent = (): boolean => link.disconnects === disconnects && !this.#leaving;
    if (!isCurrent()) return;
    link.dueAt = Infinity;
    try {
      await this.#ping(address);
      await this.#options.instance.limitHeartbeats(address, async () => {
        if (!isCurrent()) return;
        link.sent = true;
        await this.#register(address);
      });
    } catch (thrown) {
      link.error = toRocketMQError(thrown);
      // Dialling has a backoff of its own, which is shorter.
      link.dueAt = link.error instanceof ConnectionError || !isCurrent() ? 0 : now() + link.backoff.next();
      return;
    }
    link.dueAt = isCurrent() ? now() + HEARTBEAT_INTERVAL_MS : 0;
    if (!isCurrent()) return;
    link.error = undefined;
    link.backoff.reset();
    if (link.session) return;
    link.session = { address, since: now() };
    this.onChange();
  }

  /**
   * Gets any answer from the broker. A heartbeat that waits in a stalled broker may be handled after its connection has
   * closed, and the broker then lists a member that reads nothing.
   */
  async #ping(address: string): Promise<void> {
    const { instance, consumerGroup, data } = this.#options;
    if (!data?.()) return;
    try {
      await instance.caller.call(this.#brokerAt(address), Requests.members, { consumerGroup }, { address });
    } catch (error) {
      if (!(error instanceof BrokerError)) throw error;
    }
  }

  async #register(address: string): Promise<void> {
    const { instance, consumerGroup, producerGroup, replyAddress } = this.#options;
    const { clientId, namespace, caller } = instance;
    if (replyAddress !== undefined && this.#links.get(address)?.session) {
      // A broker forgets the id when an older connection that had it closes, and learns it only from a group that is
      // new to it. Leaving under another id makes the group new, and lets replies go on arriving meanwhile.
      const fields = { clientID: `${replyAddress}-renewal`, producerGroup };
      await caller.call(this.#brokerAt(address), Requests.unregister, fields, { address });
    }
    const consumerDataSet = [this.#options.data?.() ?? []].flat().map((data) => ({
      ...data,
      groupName: namespace.wrap(data.groupName),
      subscriptionDataSet: data.subscriptionDataSet.map((entry) => ({ ...entry, topic: namespace.wrap(entry.topic) })),
    }));
    const producerDataSet = producerGroup === undefined ? [] : [{ groupName: namespace.wrap(producerGroup) }];
    const body: HeartbeatBody = { clientID: replyAddress ?? clientId, producerDataSet, consumerDataSet };
    // ACL 2.0 denies a heartbeat that names no group, as in assign mode. It still shows that the broker is there.
    const accept = consumerDataSet.length + producerDataSet.length === 0 ? [ResponseCode.NO_PERMISSION] : [];
    const subject = `group ${quote(consumerGroup ?? producerGroup)}`;
    await caller.call(this.#brokerAt(address), Requests.heartbeat, {}, { address, body, subject, accept });
  }

  #brokerAt(address: string): string {
    return this.#options.instance.routes.brokersAt(address)[0] ?? '';
  }
}
