import type { MessageExt } from '../packages/protocol/message-ext';
import type { MessageQueue } from '../packages/protocol/message-queue';
import { deadLetterTopicOf, groupRule, topicRule } from '../packages/protocol/names';
import type { ConsumeMode } from '../packages/protocol/pop-requests';
import { IllegalStateError, InvalidArgumentError, quote } from '../packages/support/errors';
import {
  boolean,
  integer,
  oneOf,
  oneOrMore,
  optional,
  readOptions,
  text,
  withDefault,
} from '../packages/support/options';
import { removeTopic } from './broker/admin';
import { storeMode } from './broker/assignment';
import { type Broker, DEFAULT_GROUP_CONFIG } from './broker/broker';
import { BrokerSet } from './broker/broker-set';
import { dispatch } from './broker/dispatch';
import { checkTransactions } from './broker/transactions';
import { Clock } from './clock';
import { Freezer } from './freezer';
import { waitForIdle, type WaitForIdleOptions } from './idle';
import { type MockMessage, type PublishedMessage, toDraft, viewRecords } from './messages';
import { serveNameServer } from './name-server';
import {
  MAX_QUEUES,
  type MockClusterOptions,
  PROTOCOL_VERSIONS,
  queueCountRule,
  readSettings,
  type Settings,
} from './options';
import { preparePublish } from './publish';
import { QueuePicker } from './queue-picker';
import { type DelayedMessage, delayedMessages, halfMessages } from './waiting-messages';
import { Faults } from './wire/faults';
import { FrameServer } from './wire/frame-server';

const DEFAULT_QUEUES = 4;
const SWEEP_INTERVAL_MS = 10_000;

/** One queue's offsets, and a group's place in it. */
export interface QueueOffsets extends MessageQueue {
  /** The oldest message that is still stored. */
  readonly minOffset: number;
  /** The next message to be written. */
  readonly maxOffset: number;
  /** The next message that the group will consume, if it has committed. */
  readonly committed: number | undefined;
}

/** Name servers and brokers for tests. They run in this process, on loopback ports, and keep everything in memory. */
export class MockCluster extends Faults {
  readonly #settings: Settings;
  readonly #clock = new Clock();
  readonly #picker = new QueuePicker();
  readonly #nameServers: FrameServer[];
  readonly #sets: BrokerSet[];
  readonly #brokers: Broker[];
  readonly #freezers = new Map<FrameServer, Freezer>();
  #stopped = false;

  private constructor(settings: Settings) {
    super();
    const { interceptors } = this;
    const listedMasters = (): Broker[] => this.#masters.filter(({ listed }) => listed);
    const context = { settings, clock: this.#clock, interceptors, handle: dispatch, listedMasters };
    this.#settings = settings;
    this.#sets = Array.from(
      { length: settings.brokers },
      (_, index) => new BrokerSet(`broker-${String.fromCharCode(0x61 + index)}`, context),
    );
    this.#brokers = this.#sets.flatMap(({ brokers }) => brokers);
    for (const { server, freezer } of this.#brokers) this.#freezers.set(server, freezer);
    this.#nameServers = Array.from({ length: settings.nameServers }, (_, index) => {
      const identity =
        index === 0 ? { name: 'namesrv', port: settings.port } : { name: `namesrv-${index + 1}`, port: 0 };
      const version = PROTOCOL_VERSIONS[settings.version];
      const freezer = new Freezer();
      const handle = freezer.guard((request) => serveNameServer(this.#brokers, request));
      const server = new FrameServer({ ...identity, version, interceptors, handle });
      this.#freezers.set(server, freezer);
      return server;
    });
    this.servers.push(...this.#nameServers, ...this.#brokers.map(({ server }) => server));
    for (const [topic, queues] of settings.topics) this.createTopic(topic, { queues });
  }

  /** Starts a cluster. Stop it with `stop()` or `await using`. */
  static async start(options: MockClusterOptions = {}): Promise<MockCluster> {
    const cluster = new MockCluster(readSettings(options));
    try {
      for (const { name } of cluster.servers) await cluster.startServer(name);
    } catch (error) {
      await cluster.stop();
      throw error;
    }
    cluster.#sweep();
    cluster.#keepCheckingTransactions();
    for (const set of cluster.#sets) set.keepCopyingOffsets();
    return cluster;
  }

  /** What to give a client as its `namesrvAddr`. */
  get namesrvAddr(): string {
    return this.#nameServers.map(({ address }) => address).join(';');
  }

  /** The `host:port` of a server, such as `broker-a`. */
  addressOf(server: string): string {
    return this.#server(server).address;
  }

  /** Creates a topic, or changes its number of queues. By default it has 4 queues on every broker. */
  createTopic(topic: string, options: { queues?: number; brokers?: string | readonly string[] } = {}): void {
    const { queues, brokers } = readOptions('createTopic', options, {
      queues: withDefault(queueCountRule, DEFAULT_QUEUES),
      brokers: optional(oneOrMore(oneOf(this.#masters.map(({ brokerName }) => brokerName)))),
    });
    for (const broker of this.#masters.filter(({ brokerName }) => brokers?.includes(brokerName) ?? true)) {
      const config = broker.ensureTopic(topicRule(topic, 'topic'), queues);
      config.readQueueNums = config.writeQueueNums = queues;
    }
  }

  /** Deletes a topic and its messages. As on real brokers, 5.x deletes the groups' offsets too, and 4.9 keeps them. */
  deleteTopic(topic: string): void {
    this.#queues(topic);
    for (const broker of this.#brokers) removeTopic(broker, topic);
  }

  /** Creates a group on every broker, or replaces its settings. With `retryQueueNums: 0` send-backs store nothing. */
  configureGroup(
    group: string,
    settings: { retryQueueNums?: number; consumeEnable?: boolean; consumeBroadcastEnable?: boolean } = {},
  ): void {
    const chosen = readOptions('configureGroup', settings, {
      retryQueueNums: withDefault(integer(0, MAX_QUEUES), DEFAULT_GROUP_CONFIG.retryQueueNums),
      consumeEnable: withDefault(boolean, true),
      consumeBroadcastEnable: withDefault(boolean, true),
    });
    for (const { groupConfigs } of this.#masters) {
      groupConfigs.set(groupRule(group, 'group'), { ...DEFAULT_GROUP_CONFIG, ...chosen });
    }
  }

  /** Sets on every broker how members with `clientRebalance: false` read a topic, as `mqadmin setConsumeMode` does. */
  setConsumeMode(group: string, topic: string, mode: ConsumeMode): void {
    const body = { consumerGroup: groupRule(group, 'group'), topic, mode: oneOf(['PULL', 'POP'])(mode, 'mode') };
    for (const queue of this.#queues(topic)) storeMode(this.#master(queue), { ...body, popShareQueueNum: 0 });
  }

  /** Stores messages at once, as if a producer had sent them. If one is refused, none is stored. */
  publish(messages: MockMessage | readonly MockMessage[]): PublishedMessage[] {
    this.#requireRunning();
    const routes = new Map<string, MessageQueue[]>();
    const stores = [messages].flat().map((message) => {
      const draft = toDraft(message);
      const queues = routes.get(draft.topic) ?? this.#writableQueues(draft.topic);
      routes.set(draft.topic, queues);
      const messageQueue = this.#picker.pick(draft, queues);
      return preparePublish(this.#master(messageQueue), draft, messageQueue);
    });
    return stores.map((store) => store());
  }

  /**
   * Resolves once everything that is due for the group has been consumed and committed. A message that was sent back
   * counts as consumed until its retry is due. For a broadcast group, every connected member must have caught up.
   */
  waitForIdle(group: string, options: WaitForIdleOptions = {}): Promise<void> {
    return waitForIdle(() => this.#masters, this, group, options);
  }

  /** The cluster's time in epoch milliseconds: real time plus all that `advanceTime` has added. */
  now(): number {
    return this.#clock.now();
  }

  /**
   * Moves the cluster's clock on: delayed messages and retries fall due, old messages expire, and so do the locks of
   * clients that have gone. Connected clients keep their membership, their locks and the popped messages that their
   * listeners work on. Their own timers are not touched.
   */
  advanceTime(ms: number): void {
    this.#requireRunning();
    integer(0)(ms, 'ms');
    for (const { locks, members } of this.#brokers) {
      locks.skip(ms);
      members.skip(ms);
    }
    for (const { pops } of this.#masters) pops.skip(ms);
    this.#clock.skip(ms);
  }

  /** The stored messages of a topic, by broker, oldest first. Delayed ones appear when they are due. */
  messages(topic: string): MessageExt[] {
    topicRule(topic, 'topic');
    return this.#masters.flatMap((broker) =>
      broker
        .queuesOf(topic)
        .flatMap((mq) => viewRecords(broker.store.recordsOf(topic, mq.queueId), mq))
        .sort((a, b) => a.commitLogOffset.compare(b.commitLogOffset)),
    );
  }

  /** A topic's delayed messages that are not due yet, the earliest first. */
  delayedMessages(topic: string): DelayedMessage[] {
    return delayedMessages(this.#masters, topicRule(topic, 'topic'));
  }

  /** The messages of a topic's transactions that have been neither committed nor rolled back. */
  halfMessages(topic: string): MessageExt[] {
    return halfMessages(this.#masters, topicRule(topic, 'topic'));
  }

  /** The messages that the group has given up on. `properties.RETRY_TOPIC` names the topic each came from. */
  deadLetters(group: string): MessageExt[] {
    return this.messages(deadLetterTopicOf(groupRule(group, 'group')));
  }

  /** Each queue of a topic, with what the group has committed there. */
  offsets(group: string, topic: string): QueueOffsets[] {
    groupRule(group, 'group');
    return this.#queues(topic).map((mq) => {
      const { store, offsets } = this.#master(mq);
      const { minOffset, maxOffset } = store.queue(topic, mq.queueId);
      return { ...mq, minOffset, maxOffset, committed: offsets.get(group, topic, mq.queueId) };
    });
  }

  /** The client ids of the group's members, sorted. */
  members(group: string): string[] {
    groupRule(group, 'group');
    const members = this.#brokers.flatMap((broker) => [...(broker.members.online(group)?.members.values() ?? [])]);
    return [...new Set(members.map(({ clientId }) => clientId))].sort();
  }

  /** The live queue locks under a group name. Consumers that are not orderly lock under `%RETRY%<group>`. */
  locks(group: string): (MessageQueue & { clientId: string })[] {
    return this.#brokers.flatMap(({ locks }) => locks.holders(group));
  }

  /** Ends every queue lock, as if none had been renewed in time. */
  expireLocks(): void {
    for (const { locks } of this.#brokers) locks.clear();
  }

  /** Deletes a topic's messages as old age would: in every queue, all of them or those before an offset. */
  expireMessages(topic: string, options: { beforeOffset?: number } = {}): void {
    const { beforeOffset } = readOptions('expireMessages', options, {
      beforeOffset: withDefault(integer(0), Infinity),
    });
    for (const mq of this.#queues(topic)) this.#master(mq).store.queue(topic, mq.queueId).dropBefore(beforeOffset);
  }

  /**
   * Takes the messages from an offset on out of a topic's queues, as a crash can before they are on disk or on a slave.
   * New messages get the same offsets again. Connections to the topic's brokers are cut.
   */
  loseMessages(topic: string, options: { fromOffset: number }): void {
    const { fromOffset } = readOptions('loseMessages', options, { fromOffset: integer(0) });
    for (const mq of this.#queues(topic)) {
      const { store, server } = this.#master(mq);
      store.queue(topic, mq.queueId).dropFrom(fromOffset);
      server.cut();
    }
  }

  /** Stops a broker or name server. A broker leaves the routes and forgets its members and locks. */
  stopServer(server: string): Promise<void> {
    return this.#halt(server, false);
  }

  /** Like `stopServer`, but a broker also loses the commits of its last 5 s, as in a real crash at its worst. */
  killServer(server: string): Promise<void> {
    return this.#halt(server, true);
  }

  /** Starts a stopped server again, on the same port and with its messages, topics and saved offsets. */
  async startServer(server: string): Promise<void> {
    this.#requireRunning();
    const target = this.#server(server);
    await target.listen();
    this.#change(target, (broker) => (broker.running = true));
  }

  /**
   * Stalls a server, as SIGSTOP does: connections stay open and new ones are accepted, but it handles nothing. A broker
   * leaves the routes after 120 s. With `failover` it does so after 10 s, and a master is then replaced.
   */
  freezeServer(server: string): void {
    const target = this.#server(server);
    const isRunning = this.#brokers.find((broker) => broker.server === target)?.running ?? target.listening;
    if (!isRunning) throw new IllegalStateError(`${server} is not running, so it cannot be frozen.`);
    this.#freezers.get(target)?.freeze();
    this.#change(target);
  }

  /**
   * Lets a frozen server go on. It handles the closes of connections before the requests that waited on them, as a real
   * broker may. So a heartbeat on a connection that has closed makes it list that member for 120 s.
   */
  thawServer(server: string): void {
    const target = this.#server(server);
    this.#freezers.get(target)?.thaw();
    this.#change(target);
  }

  /** The name of the server that the routes give as a broker's master, or undefined if they give none. */
  masterOf(brokerName: string): string | undefined {
    const { master } = this.#set(brokerName);
    return master.listed ? master.server.name : undefined;
  }

  /**
   * With `failover`: makes the next server the master, and gives its name. No connection opens or closes. The new master
   * has every message, but not the old one's locks, and only the offsets that it last copied, up to 12 s ago.
   */
  switchMaster(brokerName: string): string {
    return this.#set(brokerName).switchMaster().server.name;
  }

  /** @internal Every broker process. */
  get brokerServers(): { name: string; brokerName: string; address: string }[] {
    return this.#brokers.map(({ brokerName, server: { name, address } }) => ({ name, brokerName, address }));
  }

  override stop(): Promise<void> {
    this.#stopped = true;
    this.#clock.stop();
    for (const broker of this.#brokers) broker.halt({ loseRecentCommits: false });
    return super.stop();
  }

  async #halt(server: string, loseRecentCommits: boolean): Promise<void> {
    const target = this.#server(server);
    this.#change(target, (broker) => broker.running && broker.halt({ loseRecentCommits }));
    this.#freezers.get(target)?.thaw(false);
    await this.closeServer(target);
  }

  /** If the server is a broker, changes it and lets its set react. */
  #change(server: FrameServer, change?: (broker: Broker) => unknown): void {
    const broker = this.#brokers.find((candidate) => candidate.server === server);
    if (!broker) return;
    change?.(broker);
    this.#set(broker.brokerName).onChange(broker);
  }

  /** The housekeeping of real brokers. */
  #sweep(): void {
    for (const { members, responsive } of this.#brokers) if (responsive) members.expire();
    for (const { producers, responsive } of this.#brokers) if (responsive) producers.expire();
    for (const { store } of this.#masters) store.expire(this.now() - this.#settings.retentionMs);
    this.#clock.schedule(this.now() + Math.min(SWEEP_INTERVAL_MS, this.#settings.retentionMs), () => this.#sweep());
  }

  #keepCheckingTransactions(): void {
    this.#clock.schedule(this.now() + this.#settings.transactionCheckIntervalMs, () => {
      for (const broker of this.#masters) if (broker.responsive) checkTransactions(broker);
      this.#keepCheckingTransactions();
    });
  }

  #writableQueues(topic: string): MessageQueue[] {
    const exists = this.#masters.some(({ topics }) => topics.has(topic));
    if (!exists && this.#settings.autoCreateTopicEnable) this.createTopic(topic);
    return this.#queues(topic);
  }

  #queues(topic: string): MessageQueue[] {
    const queues = this.#masters.flatMap((broker) => broker.queuesOf(topicRule(topic, 'topic')));
    if (queues.length > 0) return queues;
    throw new InvalidArgumentError(`The topic ${quote(topic)} does not exist. Call createTopic first.`);
  }

  get #masters(): Broker[] {
    return this.#sets.map(({ master }) => master);
  }

  #master({ brokerName }: MessageQueue): Broker {
    return (this.#sets.find((set) => set.brokerName === brokerName) as BrokerSet).master;
  }

  #set(brokerName: string): BrokerSet {
    const chosen = oneOf(this.#sets.map((set) => set.brokerName))(brokerName, 'brokerName');
    return this.#sets.find((set) => set.brokerName === chosen) as BrokerSet;
  }

  #server(name: string): FrameServer {
    return this.select(text(name, 'server'))[0] as FrameServer;
  }

  #requireRunning(): void {
    if (this.#stopped) throw new IllegalStateError('The MockCluster has been stopped.');
  }
}
