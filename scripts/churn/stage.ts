import { sleep } from '../../packages/remoting/time';
import { startCluster, type Version } from '../cluster';
import { OwnCluster } from '../scenario/scenario-cluster';
import { until } from '../scenario/until';
import { Group } from './group';
import type { Figures, Outage, Sent } from './ledger';
import { Load } from './load';
import { type Client, type Mode, MODES } from './member';

const QUEUES_PER_BROKER = 4;
const TOPIC = 'churn';
/** Outlasts a lock's expiry and a Java member's next rebalance. What is undelivered then counts as lost. */
const CATCH_UP_MS = 150_000;
/** Groups that are no further behind than this have caught up. */
const CAUGHT_UP_MS = 700;

export interface StageOptions {
  readonly version: Version;
  readonly clients: readonly Client[];
  readonly seed: string;
  readonly soak: boolean;
}

/** One group's figures for one event. */
export interface Result extends Figures {
  readonly client: Client;
  readonly mode: Mode;
  readonly allowedRepeats: number;
  readonly faults: readonly string[];
}

/** A real cluster of two masters, one topic under load, and a group for each client and mode. */
export class Stage implements AsyncDisposable {
  groups: readonly Group[];
  readonly #cluster: OwnCluster;
  readonly #load: Load;
  readonly #outages = new Map<Group, Outage>();
  #queuesOnFirstBroker = QUEUES_PER_BROKER;

  private constructor(cluster: OwnCluster, { clients, seed, soak }: StageOptions) {
    this.#cluster = cluster;
    this.#load = new Load(cluster.namesrvAddr, TOPIC);
    this.groups = clients.flatMap((client) =>
      MODES.map((mode) => new Group({ cluster, topic: TOPIC, client, mode, seed, soak })),
    );
  }

  static async open(options: StageOptions): Promise<Stage> {
    const { version } = options;
    const real = await startCluster({ version, brokers: 2 });
    return new Stage(await new OwnCluster().open({ version, namesrvAddr: real.namesrvAddr, real }), options);
  }

  /** Starts the groups and the load, and waits until every group reads every queue. */
  async warmUp(): Promise<void> {
    await this.#cluster.createTopic({ name: TOPIC, queues: QUEUES_PER_BROKER, brokers: 2 });
    await Promise.all(this.groups.map((group) => group.start()));
    await this.#load.coverQueues();
    await this.measure(2000);
  }

  /** Lets the load run on for `holdMs`, waits for the groups to catch up, and judges all since the last call. */
  async measure(holdMs: number): Promise<Result[]> {
    const endedAt = Date.now();
    await sleep(holdMs);
    await until(() => this.#load.reachesAllSince(endedAt), 'every queue to take messages', CATCH_UP_MS);
    const sent = await this.#catchUp();
    const results = this.groups.map((group) => {
      const { client, mode, allowedRepeats, faults, ledger } = group;
      const result = { client, mode, allowedRepeats, faults: [...faults].sort() };
      group.allowedRepeats = 0;
      faults.clear();
      return { ...result, ...ledger.close(sent, this.#outages.get(group)) };
    });
    this.#outages.clear();
    return results;
  }

  /** Ends a broker, gracefully or not, and starts it again at once. */
  async restartBroker(brokerName: string, how: 'stopServer' | 'killServer'): Promise<void> {
    const from = Date.now();
    await this.#cluster[how](brokerName);
    await this.#cluster.startServer(brokerName);
    for (const group of this.groups) this.#outages.set(group, { from, to: Date.now(), brokerName });
  }

  async addQueues(): Promise<void> {
    await this.#cluster.setQueues(TOPIC, (this.#queuesOnFirstBroker += 2));
    await this.#load.coverQueues();
  }

  /** Stops every group, adds and fills queues, and starts one client's groups after the other's. */
  async addQueuesWhileDown(): Promise<void> {
    const from = Date.now();
    await Promise.all(this.groups.map((group) => group.stop()));
    await this.addQueues();
    await sleep(1000);
    await this.byClient(async (group) => void this.#outages.set(group, { from, to: await group.start() }));
  }

  /** Takes one client's groups off the stage for good. */
  async dismiss(client: Client): Promise<void> {
    await Promise.all(this.groups.filter((group) => group.client === client).map((group) => group.killAll()));
    this.groups = this.groups.filter((group) => group.client !== client);
  }

  /** Acts on one client's groups side by side, and then on the other's: starting JVMs would slow our members down. */
  async byClient(act: (group: Group) => Promise<void>): Promise<void> {
    for (const client of new Set(this.groups.map((group) => group.client)))
      await Promise.all(this.groups.filter((group) => group.client === client).map(act));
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
        for (const { members } of this.groups) for (const member of members) member.check();
      } while (Date.now() < deadline && !this.groups.every(({ ledger }) => ledger.hasPassed(sent)));
      waitedMs = Date.now() - since;
    }
    return rounds.flat();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#load[Symbol.asyncDispose]();
    await Promise.all(this.groups.map((group) => group.killAll()));
    await this.#cluster.stop();
  }
}
