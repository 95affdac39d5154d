import { until } from '../scenario/until';
import type { Election, Replica } from './failover';
import { listedAddresses, type Target } from './probe';
import type { Server } from './server';

const ELECTION_TIMEOUT_MS = 120_000;

/** One broker process. */
export interface Broker {
  /** What `stopBroker` and `startBroker` take. */
  readonly name: string;
  /** Its name in routes, which a slave shares with its master. */
  readonly brokerName: string;
  readonly address: string;
  readonly storePath: string;
}

/** A broker process, with what controls it. */
export type Member = Broker & Replica;

/** The processes that share one broker name: a master alone, a master and its slave, or replicas that fail over. */
export class BrokerSet {
  readonly brokerName: string;
  readonly members: readonly Member[];
  readonly #nameServer: Target & { readonly server: Server };
  readonly #election: Election | undefined;
  #lastMaster: Member;

  constructor(members: readonly Member[], nameServer: Target & { server: Server }, election: Election | undefined) {
    this.#lastMaster = members[0] as Member;
    this.brokerName = this.#lastMaster.brokerName;
    this.members = members;
    this.#nameServer = nameServer;
    this.#election = election;
  }

  /** Waits until the name server lists these members, and until each could take over from a master that runs. */
  async register(wanted: readonly Member[] = this.members.filter(({ server }) => server.running)): Promise<void> {
    // A static master comes before its slave, which learns the master's address by registering.
    for (const member of wanted) {
      const { server, address, index } = member;
      if (index > 0) server.tell('register');
      await server.waitUntil('register', async () => {
        if (Object.values(await listedAddresses(this.#nameServer, this.brokerName)).includes(address)) return true;
        server.tell('register');
        return false;
      });
      await server.waitUntil('catch up with its master', () => this.#election?.isEligible(member) ?? true);
    }
  }

  /** The master. During a failover this waits for the next one. While the name server is away, it is the last known. */
  async master(): Promise<Member> {
    if (!this.#election || !this.#nameServer.server.responsive) return this.#lastMaster;
    const listed = async (): Promise<Member | undefined> => {
      const addresses = await listedAddresses(this.#nameServer, this.brokerName);
      return this.members.find(({ address, server }) => server.running && address === addresses[0]);
    };
    return (this.#lastMaster = await until(listed, `${this.brokerName} to have a master`, ELECTION_TIMEOUT_MS));
  }

  /** A planned switch to the next replica that is up. Gives that one, once the name server lists it as the master. */
  async switchMaster(): Promise<Member> {
    const election = this.#election;
    if (!election) throw new Error(`${this.brokerName} cannot switch its master: the cluster has no failover.`);
    const old = await this.master();
    const others = [...this.members.slice(old.index + 1), ...this.members.slice(0, old.index)];
    const successor = others.find(({ server }) => server.responsive);
    if (!successor) throw new Error(`${this.brokerName} has no other replica that is up.`);
    const switched = async (): Promise<Member | false> => {
      const master = await this.master();
      if (master === old) await election.requestSwitch(old, successor);
      return master !== old && master;
    };
    return until(switched, `${successor.name} to become the master`, ELECTION_TIMEOUT_MS);
  }

  /** Stops a member. A master first waits for its slaves to catch up, or none of them could be elected. */
  async stop(member: Member, signal: NodeJS.Signals): Promise<void> {
    const canAsk = this.#election && member.server.responsive && this.#nameServer.server.responsive;
    if (canAsk && (await listedAddresses(this.#nameServer, this.brokerName))[0] === member.address) {
      await this.register(this.members.filter(({ server }) => server.responsive));
    }
    await member.server.stop(signal);
  }

  /** Makes the slaves copy their master's topics, groups and offsets now. */
  async copyToSlaves(): Promise<void> {
    const master = await this.master();
    for (const { server } of this.members.filter((member) => member !== master)) {
      server.tell('register');
      server.tell('copy');
    }
  }
}
