import { sleep } from '../../packages/support/time';
import { startCluster, usualFailover, type Version } from '../cluster';
import { OwnCluster } from '../scenario/scenario-cluster';
import { until } from '../scenario/until';
import type { Figures, Outage, Sent } from './ledger';
import { Load } from './load';
import { type Client, javaHas, type Mode, MODES } from './member';
import { Service } from './service';
import { runSlowJobs, type SlowJobs } from './slow-jobs';

const QUEUES_PER_BROKER = 4;
const TOPIC = 'churn';
/** The broker that has replicas, on a stage with failover. */
const REPLICATED = 'broker-b';
/** Outlasts a lock's expiry and a Java member's next rebalance. What is undelivered then counts as lost. */
const CATCH_UP_MS = 150_000;
/** Groups that are no further behind than this have caught up. */
const CAUGHT_UP_MS = 700;

export interface StageOptions {
  readonly version: Version;
  readonly client: Client;
  readonly seed: string;
  readonly soak: boolean;
  /** Gives broker-b replicas that fail over: by a controller on 5.x, and by DLedger on 4.9. */
  readonly failover: boolean;
  /** Adds our service in the mode `orderly-lease`, which Java does not have. */
  readonly lease: boolean;
  /** Has services that pop, in place of all the others. */
  readonly pop: boolean;
}

/** One service's figures for one event. */
export interface Result extends Figures {
  readonly client: Client;
  readonly mode: Mode;
  readonly allowedRepeats: number;
  /** Messages that a broker acknowledged and does not hold. They are left out of the figures. */
  readonly lostByBroker: number;
  readonly faults: readonly string[];
}

/** A real cluster of two masters, one topic under load, and a service for each client and mode. */
export class Stage implements AsyncDisposable {
  services: readonly Service[];
  readonly #cluster: OwnCluster;
  readonly #load: Load;
  readonly #outages = new Map<Service, Outage>();
  /** The brokers without replicas. They take turns to be restarted or stalled. */
  readonly #plainBrokers: string[];
  #queuesOnFirstBroker = QUEUES_PER_BROKER;

  private constructor(cluster: OwnCluster, { client, seed, soak, lease, pop }: StageOptions) {
    this.#cluster = cluster;
    this.#load = new Load(cluster.namesrvAddr, TOPIC);
    this.#plainBrokers = cluster.brokerNames.filter((name) => cluster.serversOf(name).length === 1);
    this.services = MODES.filter(
      (mode) => (mode === 'pop') === pop && (client === 'ours' ? lease || mode !== 'orderly-lease' : javaHas(mode)),
    ).map((mode) => new Service({ cluster, topic: TOPIC, client, mode, seed, soak }));
  }

  static async open(options: StageOptions): Promise<Stage> {
    const { version } = options;
    const failover = options.failover ? usualFailover(version) : undefined;
    // Java members pop only when the brokers tell them to.
    const brokerConfig = options.pop ? { defaultMessageRequestMode: 'POP' } : undefined;
    const real = await startCluster({ version, brokers: 2, failover, replicated: [REPLICATED], brokerConfig });
    return new Stage(await new OwnCluster().open({ version, namesrvAddr: real.namesrvAddr, real }), options);
  }

  /** Starts the groups and the load, and waits until every group reads every queue. */
  async warmUp(): Promise<void> {
    await this.#cluster.createTopic({ name: TOPIC, queues: QUEUES_PER_BROKER, brokers: 2 });
    await Promise.all(this.services.map((service) => service.start()));
    await this.#load.coverQueues();
    await this.measure(2000);
  }

  /** Lets the load run on for `holdMs`, waits for the groups to catch up, and judges all since the last call. */
  async measure(holdMs: number): Promise<Result[]> {
    const endedAt = Date.now();
    await sleep(holdMs);
    await until(() => this.#load.reachesAllSince(endedAt), 'every queue to take messages', CATCH_UP_MS);
    const acknowledged = await this.#catchUp();
    const sent = await this.#withoutBrokerLosses(acknowledged);
    const lostByBroker = acknowledged.length - sent.length;
    const results = this.services.map((service) => {
      const { client, mode, allowedRepeats, faults } = service;
      const result = { client, mode, allowedRepeats, lostByBroker, faults: [...faults].sort() };
      service.allowedRepeats = 0;
      faults.clear();
      return { ...result, ...service.judge(sent, this.#outages.get(service)) };
    });
    this.#outages.clear();
    return results;
  }

  /** Ends a broker, gracefully or not, and starts it again at once. */
  async restartBroker(how: 'stopServer' | 'killServer'): Promise<void> {
    const brokerName = this.#nextPlainBroker();
    await this.#excused(brokerName, async () => {
      await this.#cluster[how](brokerName);
      await this.#cluster.startServer(brokerName);
    });
  }

  /** Stops a broker with SIGSTOP for that long. */
  async stallBroker(ms: number): Promise<void> {
    const brokerName = this.#nextPlainBroker();
    await this.#excused(brokerName, async () => {
      this.#cluster.freezeServer(brokerName);
      await sleep(ms);
      this.#cluster.thawServer(brokerName);
    });
  }

  /** Moves a master, and runs `next` once the route shows the new one. A killed master returns only after that. */
  async changeMaster(how: 'killed' | 'switched', next: () => Promise<void>): Promise<void> {
    const cluster = this.#cluster;
    const old = await cluster.masterOf(REPLICATED);
    await this.#excused(REPLICATED, async () => {
      await (how === 'killed' ? cluster.killServer(old) : cluster.switchMaster(REPLICATED));
      await cluster.masterOf(REPLICATED);
    });
    await next();
    if (how === 'killed') await cluster.startServer(old);
  }

  async addQueues(): Promise<void> {
    await this.#cluster.setQueues(TOPIC, (this.#queuesOnFirstBroker += 2));
    await this.#load.coverQueues();
  }

  /** Stops every group, adds and fills queues, and starts the groups again. */
  async addQueuesWhileDown(): Promise<void> {
    const from = Date.now();
    await Promise.all(this.services.map((service) => service.stop()));
    await this.addQueues();
    await sleep(1000);
    await this.onAll(async (service) => void this.#outages.set(service, { from, to: await service.start() }));
  }

  /** Stops the services and the load, and runs jobs that outlast the invisible time on a topic of their own. */
  async slowJobs(): Promise<SlowJobs> {
    const client = this.services[0]?.client ?? 'ours';
    await this.#load[Symbol.asyncDispose]();
    await this.dismiss(() => true);
    return runSlowJobs(this.#cluster, client);
  }

  /** Takes services off the stage for good. */
  async dismiss(isLeaving: (service: Service) => boolean): Promise<void> {
    await Promise.all(this.services.filter(isLeaving).map((service) => service.killAll()));
    this.services = this.services.filter((service) => !isLeaving(service));
  }

  /** Acts on all services side by side. */
  async onAll(act: (service: Service) => Promise<void>): Promise<void> {
    await Promise.all(this.services.map(act));
  }

  /** One service after another: so many processes starting together would measure the processor, not the client. */
  async deploy(restarts: number): Promise<void> {
    for (const service of this.services) await service.deploy(restarts);
  }

  #nextPlainBroker(): string {
    return this.#plainBrokers.reverse()[0] as string;
  }

  /** The time that `outage` takes does not count as a pause of that broker's queues. */
  async #excused(brokerName: string, outage: () => Promise<void>): Promise<void> {
    const from = Date.now();
    await outage();
    for (const service of this.services) this.#outages.set(service, { from, to: Date.now(), brokerName });
  }

  /** A master that is being demoted can acknowledge a message that its successor never gets. No client can deliver it. */
  async #withoutBrokerLosses(sent: Sent[]): Promise<Sent[]> {
    const isDelivered = (message: Sent): boolean => this.services.every((service) => service.hasDelivered(message));
    if (sent.every(isDelivered)) return sent;
    const stored = new Set((await this.#cluster.messages(TOPIC)).map(({ keys }) => Number(keys[0])));
    return sent.filter((message) => isDelivered(message) || stored.has(message.key));
  }

  /** Gives what was sent. That includes what piled up during a long wait, which the next event is not to blame for. */
  async #catchUp(): Promise<Sent[]> {
    const rounds: Sent[][] = [];
    const deadline = Date.now() + CATCH_UP_MS;
    for (let waitedMs = Infinity; waitedMs > CAUGHT_UP_MS && Date.now() < deadline;) {
      const [sent, since] = [this.#load.take(), Date.now()];
      rounds.push(sent);
      do {
        await sleep(250);
        for (const { members } of this.services) for (const member of members) member.check();
      } while (Date.now() < deadline && !this.services.every((service) => service.hasPassed(sent)));
      waitedMs = Date.now() - since;
    }
    return rounds.flat();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#load[Symbol.asyncDispose]();
    await Promise.all(this.services.map((service) => service.killAll()));
    await this.#cluster.stop();
  }
}
