import type { MessageQueue } from './message-queue';

/** A table keyed by queue, as `parseBody` gives it (an empty one is `{}`). Read it with `entriesOf`. */
export type QueueTable<V> = Map<MessageQueue, V> | Record<string, never>;

export interface BrokerData {
  cluster: string;
  brokerName: string;
  /** Addresses by broker id; 0 is the master. */
  brokerAddrs: Record<string, string>;
}

export interface QueueData {
  brokerName: string;
  readQueueNums: number;
  writeQueueNums: number;
  perm: number;
  topicSysFlag: number;
}

/** The reply to GET_ROUTEINFO_BY_TOPIC. */
export interface TopicRouteBody {
  queueDatas: QueueData[];
  brokerDatas: BrokerData[];
  /** For an ordered topic, the queues that sharding keys choose from, such as `broker-b:4;broker-a:4`. */
  orderTopicConf?: string | null;
  /** Has entries only for a static topic. */
  topicQueueMappingByBroker?: Record<string, unknown> | null;
}

/** The reply to GET_BROKER_CLUSTER_INFO. */
export interface ClusterInfoBody {
  brokerAddrTable: Record<string, BrokerData>;
  clusterAddrTable: Record<string, string[]>;
}

export interface SubscriptionData {
  topic: string;
  subString: string;
  tagsSet: string[];
  codeSet: number[];
  subVersion: number;
  expressionType: 'TAG' | 'SQL92';
  classFilterMode: boolean;
}

export interface ConsumerData {
  groupName: string;
  consumeType: 'CONSUME_PASSIVELY' | 'CONSUME_ACTIVELY' | 'CONSUME_POP';
  messageModel: 'CLUSTERING' | 'BROADCASTING';
  consumeFromWhere: string;
  unitMode: boolean;
  subscriptionDataSet: SubscriptionData[];
}

/** The body of HEART_BEAT. */
export interface HeartbeatBody {
  clientID: string;
  producerDataSet: { groupName: string }[];
  consumerDataSet: ConsumerData[];
}

/** The body of CHECK_CLIENT_CONFIG. */
export interface CheckSubscriptionBody {
  clientId: string;
  group: string;
  subscriptionData: SubscriptionData;
}

/** The reply to GET_CONSUMER_LIST_BY_GROUP. */
export interface MembersBody {
  consumerIdList: string[];
}

/** The reply to GET_CONSUMER_CONNECTION_LIST. */
export interface ConnectionsBody extends Pick<ConsumerData, 'consumeType' | 'messageModel' | 'consumeFromWhere'> {
  connectionSet: { clientId: string; clientAddr: string; language: string; version: number }[];
  subscriptionTable: Record<string, SubscriptionData>;
}

/** The body of LOCK_BATCH_MQ and UNLOCK_BATCH_MQ. */
export interface LockBody {
  consumerGroup: string;
  clientId: string;
  mqSet: readonly MessageQueue[];
}

/** The reply to LOCK_BATCH_MQ. */
export interface LockReplyBody {
  lockOKMQSet: MessageQueue[];
}

/** The reply to GET_CONSUME_STATS. */
export interface ConsumeStatsBody {
  consumeTps: number;
  offsetTable: QueueTable<{ brokerOffset: number; consumerOffset: number; lastTimestamp: number }>;
}

/** The body of RESET_CONSUMER_CLIENT_OFFSET, and the reply to the admin's request. The list form is for C++ callers. */
export interface ResetBody {
  offsetTable: QueueTable<number> | (MessageQueue & { offset: number })[];
}

/** The reply to GET_CONSUMER_STATUS_FROM_CLIENT. */
export interface ClientOffsetsBody {
  messageQueueTable: QueueTable<number>;
}

/** What a member is doing about the oldest unfinished message of a queue. */
export type QueueActivity =
  | { kind: 'paused' }
  | { kind: 'acquiring' }
  /** The message has not been handed out, because the member is working on others. */
  | { kind: 'busy' }
  /** It is neither with a listener nor finished, as when its retry or dead letter cannot be stored. */
  | { kind: 'unsettled' }
  | { kind: 'failing'; failures: number }
  /** A listener is running, or a lite pull application has not finished the message. Only a listener has a timeout. */
  | { kind: 'working'; elapsedMs: number; timeoutMs?: number | undefined };

export interface ProcessQueueInfo {
  /** Only this library sends it. Other clients and tools ignore it. */
  activity?: QueueActivity | undefined;
  commitOffset: number;
  cachedMsgCount: number;
  cachedMsgMinOffset: number;
  cachedMsgMaxOffset: number;
  cachedMsgSizeInMiB: number;
  locked: boolean;
  /** Spelled so on the wire. */
  droped: boolean;
  lastPullTimestamp: number;
  lastConsumeTimestamp: number;
}

export interface PopQueueInfo {
  /** How many messages the member has popped and not settled. */
  waitAckCount: number;
  droped: boolean;
  /** From this library: when its oldest running message began, or the present time. */
  lastPopTimestamp: number;
  /** Only this library gives it. */
  paused?: boolean;
}

/** The reply to GET_CONSUMER_RUNNING_INFO. */
export interface RunningInfoBody {
  properties: Record<string, string>;
  subscriptionSet: SubscriptionData[];
  mqTable: QueueTable<ProcessQueueInfo>;
  mqPopTable?: QueueTable<PopQueueInfo>;
  statusTable: Record<string, Record<string, number>>;
}

/** The reply to CONSUME_MESSAGE_DIRECTLY. */
export interface ConsumeDirectlyBody {
  consumeResult: 'CR_SUCCESS' | 'CR_LATER' | 'CR_THROW_EXCEPTION';
  order: boolean;
  autoCommit: boolean;
  remark?: string | undefined;
  spentTimeMills: number;
}
