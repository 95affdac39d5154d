import { Heartbeats } from '../client/heartbeats';
import { MASTER_ID } from '../protocol/codes';
import { AUTO_CREATE_TOPIC } from '../protocol/names';
import { now } from '../support/time';
import { clearInterval, setInterval } from '../support/timers';
import type { ProducerCore } from './producer-core';

const TICK_MS = 500;
/** How often the brokers are listed while all are registered, and while some are not. */
const LIST_EVERY_MS = { healthy: 30_000, failing: 2000 };
/** A broker that the name server no longer lists is expected back for this long. */
const ABSENCE_MS = 5 * 60_000;

/**
 * Keeps a producer group registered with every master. Any of them may hold a half message of the group from before this
 * process started, or be chosen for a reply, and brokers send those only to a registered connection.
 */
export class Registration {
  /** Called on every tick. */
  onTick: () => void = () => undefined;
  /** By `now()`: when a connection on which the group was registered last closed. */
  lostAt = -Infinity;
  readonly heartbeats: Heartbeats;
  readonly #core: ProducerCore;
  readonly #producerGroup: string;
  /** It also keeps the process alive through an outage, when there may be no socket. */
  readonly #timer = setInterval(() => this.#tick(), TICK_MS);
  /** When each broker was last seen. */
  readonly #brokers = new Map<string, number>();
  #listed = new Set<string>();
  #listedAt = -Infinity;
  #listing: Promise<void> | undefined;
  #catchingUp: Promise<void> | undefined;
  #closed = false;

  constructor(core: ProducerCore, producerGroup: string, replyAddress?: string) {
    this.#core = core;
    this.#producerGroup = producerGroup;
    this.heartbeats = new Heartbeats({ instance: core.instance, producerGroup, replyAddress });
    core.instance.disconnectListeners.add(this);
    this.#catchUp(this.#listBrokers());
  }

  /** Set at the start and after a lost connection, until each master has answered a heartbeat or failed to. */
  get catchingUp(): Promise<void> | undefined {
    return this.#catchingUp;
  }

  /** Notes a broker that has just stored a message, and so may be newer than the list. */
  use(brokerName: string): void {
    if (this.heartbeats.session(brokerName)) return;
    this.#brokers.set(brokerName, now());
    this.heartbeats.tick(now(), this.#brokers.keys());
  }

  disconnected(...[address, error]: Parameters<Heartbeats['disconnected']>): void {
    const wasRegistered = [...this.#brokers.keys()].some((name) => this.heartbeats.session(name)?.address === address);
    this.heartbeats.disconnected(address, error);
    if (!wasRegistered) return;
    this.lostAt = now();
    this.#catchUp(Promise.resolve());
  }

  /** @param staysInGroup whether another producer on the same connections is in the group */
  async close(staysInGroup = false): Promise<void> {
    this.#closed = true;
    clearInterval(this.#timer);
    if (staysInGroup) this.heartbeats.stop();
    else await this.heartbeats.leave();
    this.#core.instance.disconnectListeners.delete(this);
  }

  #catchUp(listed: Promise<void>): void {
    const done = listed.then(async () => {
      if (this.#closed) return;
      this.heartbeats.tick(now(), this.#brokers.keys());
      await this.heartbeats.reachAll(true);
    });
    const catchingUp = (this.#catchingUp = done.finally(() => {
      if (this.#catchingUp === catchingUp) this.#catchingUp = undefined;
    }));
  }

  #tick(): void {
    const { problems } = this.#core.publisher;
    let isHealthy = this.#listed.size > 0;
    for (const [brokerName, seenAt] of this.#brokers) {
      const source = `heartbeat ${this.#producerGroup} ${brokerName}`;
      const failure = this.heartbeats.failure(brokerName);
      isHealthy &&= this.heartbeats.session(brokerName) !== undefined;
      const isGone = !this.#listed.has(brokerName) && now() - seenAt > ABSENCE_MS;
      if (isGone) this.#brokers.delete(brokerName);
      if (!failure || isGone) problems.clear(source);
      else if (!this.#catchingUp) this.#report(source, failure, 'BROKER_UNREACHABLE');
    }
    if (now() - this.#listedAt > LIST_EVERY_MS[isHealthy ? 'healthy' : 'failing']) void this.#listBrokers();
    this.heartbeats.tick(now(), this.#brokers.keys());
    this.onTick();
  }

  /** It never rejects. */
  #listBrokers(): Promise<void> {
    const source = `brokers of ${this.#producerGroup}`;
    this.#listedAt = now();
    return (this.#listing ??= this.#fetchMasters()
      .then(
        (names) => {
          this.#listed = new Set(names);
          for (const name of names) this.#brokers.set(name, now());
          this.#core.publisher.problems.clear(source);
        },
        (error: unknown) => this.#report(source, error, 'NAMESRV_UNREACHABLE'),
      )
      .finally(() => (this.#listing = undefined)));
  }

  async #fetchMasters(): Promise<string[]> {
    const { routes } = this.#core.instance;
    try {
      const brokers = Object.values((await routes.nameServers.clusterInfo()).brokerAddrTable);
      for (const broker of brokers) routes.learn(broker);
      return brokers.filter(({ brokerAddrs }) => MASTER_ID in brokerAddrs).map(({ brokerName }) => brokerName);
    } catch (error) {
      if (!routes.nameServers.isProxy) throw error;
      // A proxy does not list brokers, but any route leads to it.
      if (routes.brokerNames.length === 0) await routes.lookUp(AUTO_CREATE_TOPIC);
      return routes.brokerNames;
    }
  }

  #report(source: string, error: unknown, outageCode: 'BROKER_UNREACHABLE' | 'NAMESRV_UNREACHABLE'): void {
    const problem = this.#closed ? undefined : this.#core.publisher.problems.raise(source, error, outageCode);
    if (!problem) return;
    const effect = 'Transaction checks and replies may not arrive meanwhile.';
    this.#core.warn(source, { code: problem.code }, `${problem.message} ${effect}`);
  }
}
