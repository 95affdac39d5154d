import { sleep } from '../../packages/remoting/time';
import type { Relay } from '../scenario/relay';
import type { OwnCluster } from '../scenario/scenario-cluster';
import { Ledger } from './ledger';
import { type Client, Member, type Mode } from './member';
import { type Random, seeded } from './random';

export const GROUP_SIZE = 3;
/** A crash may repeat this much of the member's last work. */
const CRASH_WINDOW_MS = 1000;

export interface GroupOptions {
  readonly cluster: OwnCluster;
  readonly topic: string;
  readonly client: Client;
  readonly mode: Mode;
  readonly seed: string;
  /** Puts each member behind a relay that can fail, and keeps the first alive and sampled throughout. */
  readonly soak: boolean;
}

/** One consumer group: its processes, what can be done to them, and what they have delivered. */
export class Group {
  readonly client: Client;
  readonly mode: Mode;
  readonly ledger = new Ledger();
  readonly members: Member[] = [];
  /** The codes of our members' `fault` events, which explain a figure. */
  readonly faults = new Set<string>();
  /** The repeats that the crashes since the last report may cause. */
  allowedRepeats = 0;
  readonly #options: GroupOptions;
  readonly #random: Random;
  readonly #relays: Relay[] = [];

  constructor(options: GroupOptions) {
    this.client = options.client;
    this.mode = options.mode;
    this.#options = options;
    this.#random = seeded(`${options.seed} ${options.mode}`);
  }

  /** Starts the members one after another, and gives the time at which the first was running. */
  async start(): Promise<number> {
    await this.#start(0);
    const runningAt = Date.now();
    for (let seat = 1; seat < GROUP_SIZE; seat++) await this.#start(seat);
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
    const first = this.#random(GROUP_SIZE);
    for (let turn = first; turn < first + restarts; turn++) await this.replace(this.#seat(turn));
  }

  /** Stops a member gracefully. Its successor starts before or after that, as deploy tools differ. */
  async replace(seat: number, client?: Client): Promise<void> {
    const old = this.members[seat] as Member;
    const steps = [() => old.stop(), () => this.#start(seat, client ?? old.client)];
    for (const step of this.#random(2) ? steps : steps.reverse()) {
      await step();
      await sleep(this.#random(1000));
    }
  }

  /** Kills a member. Its successor starts once the others have had time to show that they take over by themselves. */
  async crash(): Promise<void> {
    const seat = this.#seat(this.#random(60));
    const victim = this.members[seat] as Member;
    await sleep(this.#random(1000));
    const killedAt = Date.now();
    await victim.kill();
    this.allowedRepeats += victim.workSince(killedAt - CRASH_WINDOW_MS);
    await sleep(3000);
    await this.#start(seat);
  }

  /** Breaks the open connections of one member, to one broker or to every server. */
  breakConnections(how: 'cutConnections' | 'silenceConnections'): void {
    const server = [undefined, ...this.#options.cluster.brokerNames][this.#random(3)];
    this.#relays[this.#random(GROUP_SIZE)]?.[how](server);
  }

  #seat(turn: number): number {
    const spared = this.#options.soak ? 1 : 0;
    return spared + (turn % (GROUP_SIZE - spared));
  }

  async #start(seat: number, client = this.client): Promise<void> {
    const { cluster, topic, mode, soak } = this.#options;
    const { namesrvAddr } = soak ? (this.#relays[seat] ??= await cluster.faults()) : cluster;
    this.members[seat] = await Member.start({
      ...{ client, mode, namesrvAddr, topic, group: `${this.client}-${mode}`, sampled: soak && seat === 0 },
      onDelivery: (delivery) => this.ledger.record(delivery),
      onFault: (code) => this.faults.add(code),
    });
  }
}
