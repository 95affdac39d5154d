import { RequestCode } from './codes';
import { bool, int, maybe, type Schema, text } from './fields';

/** A request's code, header fields and reply fields, for the client and the mock alike. Bodies are in `bodies.ts`. */
export interface RequestSpec<Fields extends Schema = Schema, Reply extends Schema = Schema> {
  readonly code: number;
  readonly fields: Fields;
  readonly reply: Reply;
}

const none = {};
const queue = { topic: text, queueId: int };
const groupQueue = { consumerGroup: text, ...queue };
const offset = { offset: int };
const reset = { topic: text, group: text, timestamp: int, isForce: bool };
const sent = { msgId: text, queueId: int, queueOffset: int };

const send = {
  producerGroup: text,
  topic: text,
  defaultTopic: text,
  defaultTopicQueueNums: int,
  queueId: int,
  sysFlag: int,
  bornTimestamp: int,
  flag: int,
  properties: maybe(text),
  reconsumeTimes: maybe(int),
  unitMode: maybe(bool),
  maxReconsumeTimes: maybe(int),
  batch: maybe(bool),
  bname: maybe(text),
};

/** SEND_MESSAGE_V2 and SEND_BATCH_MESSAGE carry the fields of SEND_MESSAGE, in order, under the letters a to n. */
export const SEND_FIELD_LETTERS = Object.keys(send).map(
  (name, index) => [name as keyof typeof send, String.fromCharCode(0x61 + index)] as const,
);

export const Requests = {
  // To a name server.
  route: {
    code: RequestCode.GET_ROUTEINFO_BY_TOPIC,
    fields: { topic: text, acceptStandardJsonOnly: maybe(bool) },
    reply: none,
  },
  clusterInfo: { code: RequestCode.GET_BROKER_CLUSTER_INFO, fields: none, reply: none },

  // To a broker.
  send: { code: RequestCode.SEND_MESSAGE, fields: send, reply: sent },
  pull: {
    code: RequestCode.PULL_MESSAGE,
    fields: {
      ...groupQueue,
      queueOffset: int,
      maxMsgNums: int,
      sysFlag: int,
      commitOffset: int,
      suspendTimeoutMillis: int,
      subVersion: int,
      subscription: maybe(text),
      expressionType: maybe(text),
    },
    reply: { nextBeginOffset: int, minOffset: int, maxOffset: int, suggestWhichBrokerId: int },
  },
  queryOffset: {
    code: RequestCode.QUERY_CONSUMER_OFFSET,
    fields: { ...groupQueue, setZeroIfNotFound: maybe(bool) },
    reply: offset,
  },
  commitOffset: { code: RequestCode.UPDATE_CONSUMER_OFFSET, fields: { ...groupQueue, commitOffset: int }, reply: none },
  searchOffset: {
    code: RequestCode.SEARCH_OFFSET_BY_TIMESTAMP,
    fields: { ...queue, timestamp: int, boundaryType: maybe(text) },
    reply: offset,
  },
  maxOffset: { code: RequestCode.GET_MAX_OFFSET, fields: queue, reply: offset },
  minOffset: { code: RequestCode.GET_MIN_OFFSET, fields: queue, reply: offset },
  heartbeat: { code: RequestCode.HEART_BEAT, fields: none, reply: none },
  unregister: {
    code: RequestCode.UNREGISTER_CLIENT,
    fields: { clientID: text, consumerGroup: maybe(text), producerGroup: maybe(text) },
    reply: none,
  },
  sendBack: {
    code: RequestCode.CONSUMER_SEND_MSG_BACK,
    fields: {
      /** The commit log offset, as text since it may pass 2^53. */
      offset: text,
      group: text,
      delayLevel: int,
      originTopic: maybe(text),
      originMsgId: maybe(text),
      maxReconsumeTimes: maybe(int),
      unitMode: maybe(bool),
    },
    reply: none,
  },
  members: { code: RequestCode.GET_CONSUMER_LIST_BY_GROUP, fields: { consumerGroup: text }, reply: none },
  connections: { code: RequestCode.GET_CONSUMER_CONNECTION_LIST, fields: { consumerGroup: text }, reply: none },
  lock: { code: RequestCode.LOCK_BATCH_MQ, fields: none, reply: none },
  unlock: { code: RequestCode.UNLOCK_BATCH_MQ, fields: none, reply: none },
  checkSubscription: { code: RequestCode.CHECK_CLIENT_CONFIG, fields: none, reply: none },
  createTopic: {
    code: RequestCode.UPDATE_AND_CREATE_TOPIC,
    fields: {
      topic: text,
      defaultTopic: text,
      readQueueNums: int,
      writeQueueNums: int,
      perm: int,
      topicFilterType: text,
      order: bool,
      topicSysFlag: maybe(int),
      attributes: maybe(text),
    },
    reply: none,
  },
  createGroup: { code: RequestCode.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, fields: none, reply: none },
  groupSettings: { code: RequestCode.GET_SUBSCRIPTIONGROUP_CONFIG, fields: { group: text }, reply: none },
  allGroupSettings: { code: RequestCode.GET_ALL_SUBSCRIPTIONGROUP_CONFIG, fields: none, reply: none },
  consumeStats: {
    code: RequestCode.GET_CONSUME_STATS,
    fields: { consumerGroup: text, topic: maybe(text) },
    reply: none,
  },
  resetOffset: { code: RequestCode.INVOKE_BROKER_TO_RESET_OFFSET, fields: reset, reply: none },

  // From a broker to a client.
  membersChanged: { code: RequestCode.NOTIFY_CONSUMER_IDS_CHANGED, fields: { consumerGroup: text }, reply: none },
  resetClient: { code: RequestCode.RESET_CONSUMER_CLIENT_OFFSET, fields: reset, reply: none },
  clientOffsets: {
    code: RequestCode.GET_CONSUMER_STATUS_FROM_CLIENT,
    fields: { topic: text, group: text },
    reply: none,
  },
  runningInfo: {
    code: RequestCode.GET_CONSUMER_RUNNING_INFO,
    fields: { consumerGroup: text, clientId: text, jstackEnable: maybe(bool) },
    reply: none,
  },
  consumeDirectly: {
    code: RequestCode.CONSUME_MESSAGE_DIRECTLY,
    fields: { consumerGroup: text, clientId: maybe(text), msgId: maybe(text), brokerName: maybe(text) },
    reply: none,
  },
} as const satisfies Record<string, RequestSpec>;
