import { MASTER_ID, Permission, RequestCode, ResponseCode, VERSION_5 } from '../../packages/protocol/codes';
import type { QueueData } from '../../packages/protocol/bodies';
import type { MessageQueue } from '../../packages/protocol/message-queue';
import {
  AUTO_CREATE_TOPIC,
  MAX_GROUP_LENGTH,
  NAME_PATTERN,
  replyTopicOf,
  TRACE_TOPIC,
} from '../../packages/protocol/names';
import { type Command, Flag, HeaderEncoding, type Payload, presentFields } from '../../packages/remoting/command';
import { quote } from '../../packages/support/errors';
import type { Clock } from '../clock';
import { Freezer } from '../freezer';
import { PROTOCOL_VERSIONS, type Settings } from '../options';
import { FrameServer } from '../wire/frame-server';
import type { Interceptors } from '../wire/interceptors';
import { type Answer, type Peer, Refusal } from '../wire/peer';
import { initialConfig } from './broker-config';
import { LockTable } from './lock-table';
import { type Group, MemberTable } from './member-table';
import { MessageStore } from './message-store';
import { OffsetTable } from './offset-table';
import { PopTable } from './pop-table';
import { ProducerTable } from './producer-table';

export const CLUSTER_NAME = 'DefaultCluster';
const READ_WRITE = Permission.READ | Permission.WRITE;
const CLIENT_TIMEOUT_MS = 10_000;

export type TopicConfig = Omit<QueueData, 'brokerName'>;

export const DEFAULT_GROUP_CONFIG = {
  consumeEnable: true,
  consumeBroadcastEnable: true,
  retryQueueNums: 1,
  retryMaxTimes: 16,
  notifyConsumerIdsChangedEnable: true,
};
export type GroupConfig = typeof DEFAULT_GROUP_CONFIG;

export type RequestHandler = (broker: Broker, request: Command, peer: Peer) => Answer | Promise<Answer>;

/** What the brokers of a cluster share. */
export interface BrokerContext {
  readonly settings: Settings;
  readonly clock: Clock;
  readonly interceptors: Interceptors;
  readonly handle: RequestHandler;
  /** The masters that the name servers list. */
  readonly listedMasters: () => Broker[];
}

/** The state of one master or slave. The request handlers beside this file act on it. */
export class Broker {
  readonly brokerName: string;
  /** Its id in routes, which changes in a failover. */
  id: number = MASTER_ID;
  readonly settings: Settings;
  readonly clock: Clock;
  readonly server: FrameServer;
  readonly store: MessageStore;
  readonly topics: Map<string, TopicConfig>;
  readonly groupConfigs: Map<string, GroupConfig>;
  /** By group: the topics that it may not read. */
  readonly forbiddenTopics: Map<string, Set<string>>;
  /** The settings that can be changed while it runs, as text. */
  readonly config: Map<string, string>;
  readonly offsets: OffsetTable;
  readonly locks: LockTable;
  readonly pops: PopTable;
  readonly listedMasters: BrokerContext['listedMasters'];
  readonly members = new MemberTable((group) => this.#announce(group));
  readonly producers = new ProducerTable();
  /** Cancels each pull that is being held. */
  readonly heldPulls = new Set<() => void>();
  readonly freezer = new Freezer();
  running = false;
  /** Whether name servers list it. */
  listed = false;

  /** With a `master`, it is that one's slave, and shares its messages, topics and groups. */
  constructor(
    brokerName: string,
    name: string,
    { settings, clock, interceptors, handle, listedMasters }: BrokerContext,
    master?: Broker,
  ) {
    this.brokerName = brokerName;
    this.settings = settings;
    this.clock = clock;
    this.store = master?.store ?? new MessageStore(clock, settings.firstCommitLogOffset);
    this.topics = master?.topics ?? new Map<string, TopicConfig>();
    this.groupConfigs = master?.groupConfigs ?? new Map<string, GroupConfig>();
    this.forbiddenTopics = master?.forbiddenTopics ?? new Map<string, Set<string>>();
    this.config = initialConfig(settings);
    this.offsets = new OffsetTable(clock);
    this.locks = new LockTable(settings.lockTtlMs);
    this.pops = master?.pops ?? new PopTable(this);
    this.listedMasters = listedMasters;
    this.server = new FrameServer({
      name,
      version: PROTOCOL_VERSIONS[settings.version],
      port: 0,
      interceptors,
      handle: this.freezer.guard((request, peer) => handle(this, request, peer)),
      onClose: (peer) =>
        this.freezer.onClose(() => {
          this.members.remove(peer);
          this.producers.remove(peer);
        }),
    });
    this.ensureTopic(TRACE_TOPIC, 1);
    this.ensureTopic(replyTopicOf(CLUSTER_NAME), 1);
    if (settings.autoCreateTopicEnable) this.ensureTopic(AUTO_CREATE_TOPIC, 8, READ_WRITE | Permission.INHERIT);
  }

  get isMaster(): boolean {
    return this.id === MASTER_ID;
  }

  get permission(): number {
    return Number(this.config.get('brokerPermission'));
  }

  get responsive(): boolean {
    return this.running && !this.freezer.frozen;
  }

  get isV5(): boolean {
    return PROTOCOL_VERSIONS[this.settings.version] >= VERSION_5;
  }

  /** The refusal of a bad field, which has its own code from 5.3.2 on. */
  invalid(remark: string): Refusal {
    return new Refusal(this.isV5 ? ResponseCode.INVALID_PARAMETER : ResponseCode.SYSTEM_ERROR, remark);
  }

  /** Refuses an unknown topic. */
  topic(name: string): TopicConfig {
    const config = this.topics.get(name);
    if (config) return config;
    throw new Refusal(ResponseCode.TOPIC_NOT_EXIST, `The topic ${quote(name)} does not exist on ${this.brokerName}.`);
  }

  ensureTopic(name: string, queues: number, perm = READ_WRITE): TopicConfig {
    if (!this.topics.has(name)) {
      this.topics.set(name, { perm, readQueueNums: queues, topicSysFlag: 0, writeQueueNums: queues });
    }
    return this.topic(name);
  }

  /** The readable queues of a topic; none if it is not on this broker. */
  queuesOf(topic: string): MessageQueue[] {
    const length = this.topics.get(topic)?.readQueueNums ?? 0;
    return Array.from({ length }, (_, queueId) => ({ topic, brokerName: this.brokerName, queueId }));
  }

  /** A group's settings. It is created here if that is allowed. */
  findGroup(name: string): GroupConfig | undefined {
    const isLegal = !this.isV5 || (name.length <= MAX_GROUP_LENGTH && NAME_PATTERN.test(name));
    if (!this.groupConfigs.has(name) && this.config.get('autoCreateSubscriptionGroup') === 'true' && isLegal) {
      this.groupConfigs.set(name, DEFAULT_GROUP_CONFIG);
    }
    return this.groupConfigs.get(name);
  }

  /** Like `findGroup`, but refuses an unknown group. */
  group(name: string): GroupConfig {
    const config = this.findGroup(name);
    if (!config) throw this.unknownGroup(name);
    return config;
  }

  unknownGroup(name: string): Refusal {
    const remark = `The consumer group ${quote(name)} does not exist on ${this.brokerName}.`;
    return new Refusal(ResponseCode.SUBSCRIPTION_GROUP_NOT_EXIST, remark);
  }

  /** Sends a request to a client. Gives undefined if no reply comes. */
  ask(peer: Peer, { code, ext, body = Buffer.alloc(0) }: Payload, flag = 0): Promise<Answer> {
    const envelope = { encoding: HeaderEncoding.JSON, version: PROTOCOL_VERSIONS[this.settings.version], opaque: 0 };
    const request = { ...envelope, flag, code, remark: undefined, ext: Object.fromEntries(presentFields(ext)), body };
    return this.server.call(peer, request, CLIENT_TIMEOUT_MS);
  }

  /** Sends a one-way request to every member. */
  tell(group: Group, request: Payload): void {
    for (const peer of group.members.keys()) void this.ask(peer, request, Flag.ONE_WAY);
  }

  /** Forgets what a real broker keeps only in memory. */
  halt({ loseRecentCommits }: { loseRecentCommits: boolean }): void {
    this.running = false;
    this.freezer.thaw(false);
    this.members.clear();
    this.producers.clear();
    for (const cancel of this.heldPulls) cancel();
    this.locks.clear();
    this.offsets.shutDown({ loseRecent: loseRecentCommits });
  }

  #announce(group: Group): void {
    const { groupName, messageModel } = group.data;
    if (!this.running || (this.isV5 && messageModel === 'BROADCASTING')) return;
    if (this.config.get('notifyConsumerIdsChangedEnable') === 'false') return;
    if (this.groupConfigs.get(groupName)?.notifyConsumerIdsChangedEnable === false) return;
    this.tell(group, { code: RequestCode.NOTIFY_CONSUMER_IDS_CHANGED, ext: { consumerGroup: groupName } });
  }
}
