import type { QueueData, QueueTable } from './bodies';
import { RequestCode } from './codes';
import { int, maybe, text } from './fields';
import { type RequestSpec, Requests } from './requests';

const none = {};
const topic = { topic: text };

/** The requests that only the admin sends. */
export const AdminRequests = {
  queryMessages: {
    code: RequestCode.QUERY_MESSAGE,
    fields: { ...topic, key: text, maxNum: int, beginTimestamp: int, endTimestamp: int },
    reply: none,
  },
  /** `offset` is a commit log offset, as text since it may pass 2^53. */
  viewMessage: { code: RequestCode.VIEW_MESSAGE_BY_ID, fields: { offset: text, topic: maybe(text) }, reply: none },
  allTopics: { code: RequestCode.GET_ALL_TOPIC_CONFIG, fields: none, reply: none },
  topicStats: { code: RequestCode.GET_TOPIC_STATS_INFO, fields: topic, reply: none },
  groupsOfTopic: { code: RequestCode.QUERY_TOPIC_CONSUME_BY_WHO, fields: topic, reply: none },
  deleteTopicInBroker: { code: RequestCode.DELETE_TOPIC_IN_BROKER, fields: topic, reply: none },
  deleteTopicInNameServer: { code: RequestCode.DELETE_TOPIC_IN_NAMESRV, fields: topic, reply: none },
  /**
   * A broker passes this request on with all its fields. With `skipOffset`, a member of this library moves the message to
   * the dead letters instead of consuming it. ACL asks the same right for it as for a commit.
   */
  skip: {
    ...Requests.consumeDirectly,
    fields: { ...Requests.consumeDirectly.fields, topic: maybe(text), skipOffset: maybe(int) },
  },
} as const satisfies Record<string, RequestSpec>;

/** A topic's settings on one broker. */
export type TopicSettings = Pick<QueueData, 'perm' | 'readQueueNums' | 'writeQueueNums'>;

/** A group's settings on one broker. */
export interface GroupSettings {
  consumeEnable?: boolean;
  consumeBroadcastEnable?: boolean;
  notifyConsumerIdsChangedEnable?: boolean;
  retryQueueNums: number;
}

/** The reply to GET_ALL_TOPIC_CONFIG. */
export interface TopicTableBody {
  topicConfigTable: Record<string, TopicSettings>;
}

/** The reply to GET_ALL_SUBSCRIPTIONGROUP_CONFIG. */
export interface GroupTableBody {
  subscriptionGroupTable: Record<string, GroupSettings>;
  /** 5.x only. By group and then by topic: the `Permission` bits that are forbidden. */
  forbiddenTable?: Record<string, Record<string, number>>;
}

/** The reply to GET_TOPIC_STATS_INFO. */
export interface TopicStatsBody {
  offsetTable: QueueTable<{ minOffset: number; maxOffset: number; lastUpdateTimestamp: number }>;
}

/** The reply to QUERY_TOPIC_CONSUME_BY_WHO. */
export interface GroupListBody {
  groupList: string[];
}

/** Reads a broker's settings, which are sent as `name=value` lines. */
export function parseBrokerConfig(body: Buffer): Map<string, string> {
  return new Map(
    [...body.toString().matchAll(/^(\w+)=(.*)$/gm)].map(([, name = '', value = '']) => [name, value.trim()]),
  );
}
