import { MASTER_ID } from '../../packages/protocol/codes';
import { IllegalStateError } from '../../packages/support/errors';
import { Broker, type BrokerContext } from './broker';

/** How long a frozen broker goes unnoticed: by a controller or its DLedger peers, and else by the name servers. */
const UNNOTICED_MS = { failover: 10_000, static: 120_000 };

/** The servers that share one broker name: a master alone, a master and its slave, or replicas that fail over. */
export class BrokerSet {
  readonly brokerName: string;
  readonly brokers: readonly Broker[];
  readonly #context: BrokerContext;
  #master: Broker;
  /** Cancels the countdown after which each frozen broker leaves the routes. */
  readonly #countdowns = new Map<Broker, () => void>();

  constructor(brokerName: string, context: BrokerContext) {
    const { failover, slaves, version } = context.settings;
    const replicas = version === '4.9.7' ? ['-1', '-2', '-3'] : ['-1', '-2'];
    const [first = '', ...rest] = failover ? replicas : slaves ? ['', '-slave'] : [''];
    const master = new Broker(brokerName, brokerName + first, context);
    this.brokerName = brokerName;
    this.brokers = [master, ...rest.map((suffix) => new Broker(brokerName, brokerName + suffix, context, master))];
    this.#context = context;
    this.#master = master;
    this.#promote(master);
  }

  /** The master, or the one that was the master last. */
  get master(): Broker {
    return this.#master;
  }

  /** Copies the master's offsets to its slaves as often as real slaves do, until the clock stops. */
  keepCopyingOffsets(): void {
    const { clock, settings } = this.#context;
    if (this.brokers.length === 1) return;
    const intervalMs = !this.#master.isV5 ? 10_000 : settings.failover ? 12_000 : 60_000;
    clock.schedule(clock.now() + intervalMs, () => {
      const master = this.#master;
      for (const slave of master.responsive ? this.#successors() : []) slave.offsets.copyFrom(master.offsets);
      this.keepCopyingOffsets();
    });
  }

  /** A planned switch. No connection opens or closes. */
  switchMaster(): Broker {
    if (!this.#context.settings.failover) {
      throw new IllegalStateError('Only a MockCluster that was started with failover: true can switch a master.');
    }
    const [successor] = this.#successors();
    if (!successor) throw new IllegalStateError(`${this.brokerName} has no other server that is up.`);
    this.#promote(successor);
    return successor;
  }

  /** Takes note that one of its brokers has started, stopped, frozen or thawed. */
  onChange(broker: Broker): void {
    const { clock, settings } = this.#context;
    if (broker.freezer.frozen) {
      const leave = (): void => this.#setListed(broker, false);
      const at = clock.now() + UNNOTICED_MS[settings.failover ? 'failover' : 'static'];
      if (!this.#countdowns.has(broker)) this.#countdowns.set(broker, clock.schedule(at, leave));
    } else {
      this.#countdowns.get(broker)?.();
      this.#countdowns.delete(broker);
      this.#setListed(broker, broker.running);
    }
  }

  #setListed(broker: Broker, listed: boolean): void {
    const { clock, settings } = this.#context;
    broker.listed = listed;
    if (!settings.failover || this.#master.listed) return;
    const elect = (): void => {
      const [successor] = this.#successors();
      if (successor && !this.#master.listed) this.#promote(successor);
    };
    if (settings.electionMs === 0) elect();
    else clock.schedule(clock.now() + settings.electionMs, elect);
  }

  /** The slaves that are up, starting with the one after the master. */
  #successors(): Broker[] {
    const at = this.brokers.indexOf(this.#master);
    return [...this.brokers.slice(at + 1), ...this.brokers.slice(0, at)].filter(({ responsive }) => responsive);
  }

  #promote(master: Broker): void {
    const firstId = this.#context.settings.failover ? 1 : 0;
    this.#master = master;
    for (const [index, broker] of this.brokers.entries()) broker.id = broker === master ? MASTER_ID : firstId + index;
  }
}
