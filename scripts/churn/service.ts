import { sleep } from '../../packages/support/time';
import { RequestCode } from '../../test-broker';
import type { Relay } from '../scenario/relay';
import type { OwnCluster } from '../scenario/scenario-cluster';
import { combine, type Figures, Ledger, type Outage, type Sent } from './ledger';
import { type Client, Member, type Mode } from './member';
import { type Random, seeded } from './random';

export const PROCESSES = 3;
const GROUPS = 2;
/** A crash may repeat this much of the member's last work. */
const CRASH_WINDOW_MS = 1000;
/** After a lost unlock, the next step waits for longer than the goal, so that it cannot be what ends the pause. */
const LOST_UNLOCK_WAIT_MS = 6000;

export interface ServiceOptions {
  readonly cluster: OwnCluster;
  readonly topic: string;
  readonly client: Client;
  readonly mode: Mode;
  readonly seed: string;
  /** Puts each member behind a relay that can fail, and keeps the first alive and sampled throughout. */
  readonly soak: boolean;
}

/** Three processes that are each a member of the same two groups: what can be done to them, and what they delivered. */
export class Service {
  readonly client: Client;
  readonly mode: Mode;
  readonly members: Member[] = [];
  /** The codes of our members' `fault` events, which explain a figure. */
  readonly faults = new Set<string>();
  /** The repeats that the crashes and freezes since the last report may cause. */
  allowedRepeats = 0;
  readonly #options: ServiceOptions;
  readonly #random: Random;
  readonly #relays: Relay[] = [];
  /** By group. */
  readonly #ledgers = new Map<string, Ledger>();

  constructor(options: ServiceOptions) {
    this.client = options.client;
    this.mode = options.mode;
    this.#options = options;
    this.#random = seeded(`${options.seed} ${options.mode}`);
    const judging = { byMessage: this.mode === 'pop', byKey: this.mode === 'by-key' };
    for (let n = 1; n <= GROUPS; n++) this.#ledgers.set(`${this.client}-${this.mode}-${n}`, new Ledger(judging));
  }

  /** Whether both groups have delivered it. */
  hasDelivered(message: Sent): boolean {
    return [...this.#ledgers.values()].every((ledger) => ledger.hasDelivered(message));
  }

  /** Whether both groups have delivered each of these messages, or left it far behind. */
  hasPassed(sent: readonly Sent[]): boolean {
    return [...this.#ledgers.values()].every((ledger) => ledger.hasPassed(sent));
  }

  /** Judges `sent`, and both groups' deliveries since the last call. */
  judge(sent: readonly Sent[], outage: Outage | undefined): Figures {
    return [...this.#ledgers.values()].map((ledger) => ledger.close(sent, outage)).reduce(combine);
  }

  /** Starts the members one after another, and gives the time at which the first was running. */
  async start(): Promise<number> {
    await this.#start(0);
    const runningAt = Date.now();
    for (let seat = 1; seat < PROCESSES; seat++) await this.#start(seat);
    return runningAt;
  }

  async stop(): Promise<void> {
    await Promise.all(this.members.map((member) => member.stop()));
  }

  async killAll(): Promise<void> {
    await Promise.all(this.members.map((member) => member.kill()));
  }

  /** Replaces members in turn, each by one of its own kind. */
  async deploy(restarts: number): Promise<void> {
    const first = this.#random(PROCESSES);
    for (let turn = first; turn < first + restarts; turn++) await this.replace(this.#seat(turn));
  }

  /** Stops a member gracefully. Its successor starts before or after that, as deploy tools differ. */
  async replace(seat: number, client?: Client, relay?: Relay): Promise<void> {
    const old = this.#member(seat);
    const steps = [() => old.stop(), () => this.#start(seat, client ?? old.client, relay)];
    for (const step of this.#random(2) ? steps : steps.reverse()) {
      await step();
      await sleep(this.#random(1000));
    }
  }

  /** Kills a member. Its successor starts after `vacantMs`, so that the others show that they take over by themselves. */
  async crash(vacantMs = 3000): Promise<void> {
    const seat = this.#anySeat();
    const victim = this.#member(seat);
    await sleep(this.#random(1000));
    const killedAt = Date.now();
    await victim.kill();
    this.allowedRepeats += victim.workBetween(killedAt - CRASH_WINDOW_MS);
    await sleep(vacantMs);
    await this.#start(seat);
  }

  /** Freezes a member for a while. As after a crash, its last work may repeat, but none that it begins after the thaw. */
  async freeze(ms: number): Promise<void> {
    const victim = this.#member(this.#anySeat());
    await sleep(this.#random(1000));
    const frozenAt = Date.now();
    await victim.freeze(ms);
    this.allowedRepeats += victim.workBetween(frozenAt - CRASH_WINDOW_MS, frozenAt + ms);
  }

  /**
   * Puts a member behind a relay, and replaces it by starting its successor first. The relay loses its first unlock
   * when the successor joins, if it gives a queue up then, and its first unlock when it shuts down.
   */
  async loseUnlocks(): Promise<void> {
    const { cluster, topic } = this.#options;
    const seat = this.#anySeat();
    await using relay = await cluster.faults();
    await this.replace(seat, this.client, relay);
    const old = this.#member(seat);
    await sleep(2000);
    let lost = 0;
    for (const step of [() => this.#start(seat), () => old.stop()]) {
      const { requests, remove } = relay.interceptOnce(
        ({ code, body }) => code === RequestCode.UNLOCK_BATCH_MQ && body.includes(`"${topic}"`),
        ({ drop }) => drop(),
      );
      await Promise.all([step(), sleep(LOST_UNLOCK_WAIT_MS)]);
      remove();
      lost += requests.length;
    }
    // Only an orderly Java member takes locks.
    if (lost === 0 && this.client === 'ours') throw new Error(`The ${this.mode} member sent no unlock to lose.`);
  }

  /** Breaks the open connections of one member, to one broker process or to every server. */
  breakConnections(how: 'cutConnections' | 'silenceConnections'): void {
    const { cluster } = this.#options;
    const servers = [undefined, ...cluster.brokerNames.flatMap((name) => cluster.serversOf(name))];
    this.#relays[this.#random(PROCESSES)]?.[how](servers[this.#random(servers.length)]);
  }

  #member(seat: number): Member {
    return this.members[seat] as Member;
  }

  #anySeat(): number {
    return this.#seat(this.#random(60));
  }

  #seat(turn: number): number {
    const spared = this.#options.soak ? 1 : 0;
    return spared + (turn % (PROCESSES - spared));
  }

  async #start(seat: number, client = this.client, relay?: Relay): Promise<void> {
    const { cluster, topic, mode, soak } = this.#options;
    const { namesrvAddr } = relay ?? (soak ? (this.#relays[seat] ??= await cluster.faults()) : cluster);
    this.members[seat] = await Member.start({
      ...{ client, mode, namesrvAddr, topic, groups: [...this.#ledgers.keys()], sampled: soak && seat === 0 },
      onDelivery: (group, delivery) => (this.#ledgers.get(group) as Ledger).record(delivery),
      onFault: (code) => this.faults.add(code),
    });
  }
}
