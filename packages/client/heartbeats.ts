import { clearInterval, setInterval } from '../remoting/timers';
import type { HeartbeatBody } from '../protocol/bodies';
import { ResponseCode } from '../protocol/codes';
import type { Namespace } from '../protocol/names';
import { Requests } from '../protocol/requests';
import { ConnectionError, isOutage, quote, type RocketMQError, toRocketMQError } from '../remoting/errors';
import { Backoff, within } from '../remoting/time';
import type { BrokerCaller } from './broker-caller';
import { SerialTask } from './serial-task';
import type { GroupMember } from './group-member';
import type { Routes } from './routes';

const HEARTBEAT_INTERVAL_MS = 30_000;
/** How long leaving waits for the answer to a connection's first heartbeat, which a broker that is down never gives. */
const FIRST_ANSWER_MS = 1000;

interface Link {
  readonly task: SerialTask;
  /** Whether the broker has accepted a heartbeat on the present connection. */
  joined: boolean;
  retrying: boolean;
  error: RocketMQError | undefined;
}

export interface HeartbeatsOptions {
  readonly clientId: string;
  readonly members: ReadonlyMap<string, GroupMember>;
  readonly caller: BrokerCaller;
  readonly routes: Routes;
  readonly namespace: Namespace;
  readonly signal: AbortSignal;
}

/** Keeps the consumers registered with every master and slave they use. Membership is per connection, so this is also what reconnects. */
export class Heartbeats {
  readonly #options: HeartbeatsOptions;
  readonly #links = new Map<string, Link>();

  constructor(options: HeartbeatsOptions) {
    this.#options = options;
    const timer = setInterval(() => void this.send(), HEARTBEAT_INTERVAL_MS).unref();
    options.signal.addEventListener('abort', () => clearInterval(timer));
  }

  /** Heartbeats to every broker that is not known to be down. Failures are retried in the background. */
  async send(): Promise<void> {
    const links = this.#targets().map((address) => this.#link(address));
    await Promise.all(links.filter((link) => !link.retrying || !isOutage(link.error)).map((link) => link.task.run()));
  }

  /** Heartbeats to the brokers that have not had one yet. */
  async reachNewBrokers(): Promise<void> {
    const links = this.#targets().map((address) => this.#link(address));
    await Promise.all(links.filter((link) => !link.joined && !link.retrying).map((link) => link.task.run()));
  }

  /** An address of the broker at which the consumers are registered, the master's if possible. */
  joinedAddress(brokerName: string): string | undefined {
    return this.#options.routes.addressesOf(brokerName).find((address) => this.#links.get(address)?.joined);
  }

  /** Why the last heartbeat to a broker failed. */
  failure(brokerName: string): RocketMQError | undefined {
    return this.#links.get(this.#options.routes.addressesOf(brokerName)[0] ?? '')?.error;
  }

  /** Tells brokers that a consumer, already taken out of `members`, has left. */
  async unregister(consumerGroup: string): Promise<void> {
    const { clientId, caller, routes } = this.#options;
    const leave = async ([address, link]: [string, Link]): Promise<void> => {
      // A heartbeat in flight still names the group. A broker that handles it after we have left, even after the
      // connection has closed, lists this member for two more minutes, and nobody reads its share.
      await (link.joined ? link.task.idle() : within(FIRST_ANSWER_MS, link.task.idle()));
      if (!link.joined) return;
      const [brokerName = ''] = routes.brokersAt(address);
      await caller.call(brokerName, Requests.unregister, { clientID: clientId, consumerGroup }, { address });
    };
    await Promise.allSettled([...this.#links].map(leave));
  }

  disconnected(address: string, error: RocketMQError): void {
    const link = this.#links.get(address);
    if (!link) return;
    link.joined = false;
    link.error = error;
    this.#tell(address, (member, brokerName) => member.brokerLost(brokerName, error));
    void this.#retry(address, link);
  }

  #targets(): string[] {
    const names = new Set([...this.#options.members.values()].flatMap((member) => [...member.brokerNames()]));
    return [...new Set([...names].flatMap((name) => this.#options.routes.addressesOf(name)))];
  }

  #link(address: string): Link {
    const link: Link = this.#links.get(address) ?? {
      task: new SerialTask(() => this.#beat(address, link)),
      joined: false,
      retrying: false,
      error: undefined,
    };
    this.#links.set(address, link);
    return link;
  }

  async #beat(address: string, link: Link): Promise<void> {
    const { caller, routes, members } = this.#options;
    const [brokerName = ''] = routes.brokersAt(address);
    try {
      const subject = `group ${[...members.keys()].map((group) => quote(group)).join(', ')}`;
      const body = this.#body();
      // ACL 2.0 denies a heartbeat that names no group, as in assign mode. It still shows that the broker is there.
      const accept = body.consumerDataSet.length === 0 ? [ResponseCode.NO_PERMISSION] : [];
      await caller.call(brokerName, Requests.heartbeat, {}, { address, body, subject, accept });
    } catch (thrown) {
      const error = (link.error = toRocketMQError(thrown));
      if (!isOutage(error)) this.#tell(address, (member, name) => member.brokerFault(name, error));
      return void this.#retry(address, link);
    }
    const news = !link.joined || link.error !== undefined;
    link.joined = true;
    link.error = undefined;
    if (news) this.#tell(address, (member, name) => member.brokerJoined(name));
  }

  async #retry(address: string, link: Link): Promise<void> {
    if (link.retrying) return;
    link.retrying = true;
    const { signal } = this.#options;
    const backoff = new Backoff(250, 2000);
    while (link.error && !signal.aborted) {
      // Dialling has a backoff of its own, which is shorter.
      if (!(link.error instanceof ConnectionError)) await backoff.wait(signal);
      if (!this.#targets().includes(address)) return void this.#links.delete(address);
      await link.task.run();
    }
    link.retrying = false;
  }

  /** Calls each consumer that uses a broker whose master is at `address`. */
  #tell(address: string, call: (member: GroupMember, brokerName: string) => void): void {
    const { members, routes } = this.#options;
    for (const member of members.values()) {
      for (const name of member.brokerNames()) if (routes.knownMaster(name) === address) call(member, name);
    }
  }

  #body(): HeartbeatBody {
    const { clientId, members, namespace } = this.#options;
    const consumerDataSet = [...members.values()]
      .flatMap((member) => member.heartbeatData() ?? [])
      .map((data) => ({
        ...data,
        groupName: namespace.wrap(data.groupName),
        subscriptionDataSet: data.subscriptionDataSet.map((entry) => ({
          ...entry,
          topic: namespace.wrap(entry.topic),
        })),
      }));
    return { clientID: clientId, producerDataSet: [], consumerDataSet };
  }
}
