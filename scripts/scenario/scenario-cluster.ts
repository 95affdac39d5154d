import { randomBytes } from 'node:crypto';
import type { ConnectionsBody, MembersBody, QueueTable } from '../../packages/protocol/bodies';
import { ResponseCode } from '../../packages/protocol/codes';
import { entriesOf, parseBody } from '../../packages/protocol/json';
import type { MessageExt } from '../../packages/protocol/message-ext';
import { type MessageQueue, queueKey } from '../../packages/protocol/message-queue';
import { deadLetterTopicOf } from '../../packages/protocol/names';
import { Requests } from '../../packages/protocol/requests';
import type { MockCluster } from '../../test-broker';
import { PROTOCOL_VERSIONS, type Release } from '../../test-broker/options';
import { OperatorRequests } from '../../test-broker/requests';
import type { RealCluster } from '../cluster';
import { type Backend, MOCK_DELAY_MS, realRelease, release } from './backend';
import { RawCluster, succeeded } from './raw-cluster';
import { Relay } from './relay';
import { until } from './until';

const uniqueName = (prefix: string): string => `${prefix}-${randomBytes(5).toString('hex')}`;

/** A mock or real cluster, behind one face. */
export class ScenarioCluster extends RawCluster {
  readonly #relays: Relay[] = [];
  #backend: Backend | undefined;

  /** Known before any hook has run, so it can choose tests. So is `version`. */
  get kind(): 'mock' | 'real' {
    return (this.#backend ? this.#backend.mock : !realRelease()) ? 'mock' : 'real';
  }

  get version(): Release {
    return this.#backend?.version ?? release();
  }

  /** The delay of every delay level, and so of every retry. */
  get delayMs(): number {
    return this.kind === 'mock' ? MOCK_DELAY_MS : 1000;
  }

  get namesrvAddr(): string {
    if (!this.#backend) throw new Error('The cluster starts in beforeAll: use namesrvAddr inside a test or hook.');
    return this.#backend.namesrvAddr;
  }

  /** The mock itself, when this is one. */
  get mock(): MockCluster | undefined {
    return this.#backend?.mock;
  }

  /** The real cluster itself, when this is a private one. */
  get real(): RealCluster | undefined {
    return this.#backend?.real;
  }

  async open(backend: Backend): Promise<this> {
    this.#backend = backend;
    await this.connect(backend.namesrvAddr, backend.mock?.brokerServers ?? backend.real?.brokers);
    return this;
  }

  async masterOf(brokerName: string): Promise<string> {
    const { mock } = this;
    if (this.addresses.has(brokerName)) return brokerName;
    return this.real?.masterOf(brokerName) ?? until(() => mock?.masterOf(brokerName), `${brokerName} to have a master`);
  }

  protected async copyToSlaves(brokerName: string): Promise<void> {
    await this.real?.copyToSlaves(brokerName);
  }

  /** Stops its relays, and the servers unless they are shared. Rejects if an interceptor has thrown. */
  async stop(): Promise<void> {
    this.disconnect();
    await Promise.all([...this.#relays, this.mock, this.real].map(async (part) => part?.stop()));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
  }

  /** Creates a topic with `queues` queues on each of the first `brokers` masters, and gives its name. */
  async createTopic({ queues = 4, brokers = 1, name = this.newTopicName() } = {}): Promise<string> {
    if (brokers > this.brokerNames.length) throw new Error(`The cluster has only ${this.brokerNames.length} masters.`);
    await Promise.all(this.brokerNames.slice(0, brokers).map((broker) => this.setQueues(name, queues, broker)));
    return name;
  }

  /** The name of a topic that does not exist. */
  newTopicName(): string {
    return uniqueName('topic');
  }

  /** The name of a group that does not exist. */
  newGroup(): string {
    return uniqueName('group');
  }

  /** The group's offset in each of `queues(topic)`. With none stored it is 0, as 4.9 cannot tell the two apart. */
  async committed(group: string, topic: string): Promise<number[]> {
    return Promise.all((await this.queues(topic)).map((queue) => this.#committed(group, queue)));
  }

  /** Stores an offset as if the group had committed it. */
  async commit(group: string, { topic, brokerName, queueId }: MessageQueue, offset: number): Promise<void> {
    await this.call(brokerName, Requests.createGroup.code, {}, { groupName: group });
    const fields = { consumerGroup: group, topic, queueId, commitOffset: offset };
    await this.call(brokerName, Requests.commitOffset.code, fields);
  }

  /** The group's dead letters. A real broker shows one a few milliseconds after it has taken it. */
  deadLetters(group: string): Promise<MessageExt[]> {
    return this.messages(deadLetterTopicOf(group));
  }

  /** The client ids that one broker lists for the group, sorted. */
  async members(group: string, server = 'broker-a'): Promise<string[]> {
    const reply = await this.request(server, Requests.members.code, { consumerGroup: group });
    if (reply.code === ResponseCode.SYSTEM_ERROR) return [];
    return (parseBody(succeeded(reply, 'The member query ended').body) as MembersBody).consumerIdList.sort();
  }

  /**
   * Waits until the group has committed all of the topic, or in broadcast until every member has passed its end.
   * A message that was sent back counts as done: wait for its retry with `until`.
   */
  async waitForIdle(group: string, topic: string, timeoutMs?: number): Promise<void> {
    let pending: string[] = [];
    const isIdle = async (): Promise<boolean> => {
      const queues = await this.queues(topic);
      const lags = await Promise.all(queues.map((queue) => this.#lag(group, queue)));
      pending = queues.length > 0 ? lags.flat() : ['it has no route'];
      return pending.length === 0;
    };
    await until(isIdle, () => `${group} to finish ${topic}: ${pending.join('; ')}`, timeoutMs);
  }

  /** An operator's reset (222) on each broker of the topic. 4.9 refuses it unless the group is online and has offsets. */
  async resetOffset(group: string, topic: string, to: Date | number | 'begin' | 'end'): Promise<void> {
    const timestamp = typeof to === 'string' ? { begin: 0, end: -1 }[to] : Number(to);
    for (const broker of new Set((await this.queues(topic)).map(({ brokerName }) => brokerName))) {
      await this.call(broker, Requests.resetOffset.code, { topic, group, timestamp, isForce: true });
    }
  }

  /** Starts a relay of its own for the caller. It stops with the cluster, or earlier by `await using`. */
  async faults(): Promise<Relay> {
    const relay = await Relay.start(this.addresses, PROTOCOL_VERSIONS[this.version]);
    this.#relays.push(relay);
    return relay;
  }

  async #committed(group: string, { topic, brokerName, queueId }: MessageQueue): Promise<number> {
    const reply = await this.request(brokerName, Requests.queryOffset.code, { consumerGroup: group, topic, queueId });
    if (reply.code === ResponseCode.QUERY_NOT_FOUND) return 0;
    return Number(succeeded(reply, 'The offset query ended').ext.offset);
  }

  async #lag(group: string, queue: MessageQueue): Promise<string[]> {
    const end = await this.maxOffset(queue);
    if (end === 0) return [];
    const offsets = (await this.#broadcastOffsets(group, queue)) ?? [await this.#committed(group, queue)];
    return offsets.filter((offset) => offset < end).map((offset) => `${queueKey(queue)} is at ${offset} of ${end}`);
  }

  /** Each member's own offset, if the group is online and broadcasts. */
  async #broadcastOffsets(group: string, queue: MessageQueue): Promise<number[] | undefined> {
    const { topic, brokerName } = queue;
    const online = await this.request(brokerName, Requests.connections.code, { consumerGroup: group });
    const view = online.code === ResponseCode.SUCCESS ? (parseBody(online.body) as ConnectionsBody) : undefined;
    if (view?.messageModel !== 'BROADCASTING') return undefined;
    const reply = await this.call(brokerName, OperatorRequests.memberOffsets.code, { topic, group });
    const { consumerTable } = parseBody(reply.body) as { consumerTable: Record<string, QueueTable<number>> };
    return view.connectionSet.map(
      ({ clientId }) => entriesOf(consumerTable[clientId]).find(([mq]) => queueKey(mq) === queueKey(queue))?.[1] ?? 0,
    );
  }
}

/** A cluster that one test or file has to itself, and may stop. Servers are `namesrv`, `broker-a`, `broker-a-slave`… */
export class OwnCluster extends ScenarioCluster {
  /** Stops a server gracefully. A real broker takes about 10 s. */
  async stopServer(server: string): Promise<void> {
    await (this.mock?.stopServer(server) ?? this.#signal(server, 'SIGTERM'));
  }

  /** A crash. A real broker loses up to 5 s of commits, and the mock exactly that. */
  async killServer(server: string): Promise<void> {
    await (this.mock?.killServer(server) ?? this.#signal(server, 'SIGKILL'));
  }

  /** Starts a stopped server on its old port and store, and waits until the routes show it. */
  async startServer(server: string): Promise<void> {
    if (this.mock) await this.mock.startServer(server);
    else await (server === 'namesrv' ? this.real?.startNameServer() : this.real?.startBroker(server));
  }

  /** With `failover`: a planned switch. Gives the new master's name, once the routes show it. */
  async switchMaster(brokerName: string): Promise<string> {
    return this.mock?.switchMaster(brokerName) ?? (this.real as RealCluster).switchMaster(brokerName);
  }

  /** SIGSTOP. The server's connections stay open and new ones are accepted, but it reads nothing until it is thawed. */
  freezeServer(server: string): void {
    this.mock?.freezeServer(server);
    this.real?.freeze(server);
  }

  /** SIGCONT. */
  thawServer(server: string): void {
    this.mock?.thawServer(server);
    this.real?.thaw(server);
  }

  async #signal(server: string, signal: NodeJS.Signals): Promise<void> {
    await (server === 'namesrv' ? this.real?.stopNameServer(signal) : this.real?.stopBroker(server, signal));
  }
}
