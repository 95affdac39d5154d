/** The requests that find messages, topics and groups. They change nothing. */
import {
  AdminRequests,
  type GroupListBody,
  type TopicStatsBody,
  type TopicTableBody,
} from '../../packages/protocol/admin-requests';
import { ResponseCode } from '../../packages/protocol/codes';
import { readFields } from '../../packages/protocol/fields';
import { Property, propertyReader } from '../../packages/protocol/properties';
import { javaHash } from '../../packages/protocol/selector';
import { quote } from '../../packages/support/errors';
import { Refusal } from '../wire/peer';
import type { Broker, RequestHandler } from './broker';
import { success } from './replies';

const readKeys = propertyReader(Property.KEYS);
const readUniqueKey = propertyReader(Property.UNIQ_KEY);

/** Gives the newest matches, oldest first. As in a real index, keys are compared by hash, and a record counts once for each. */
export const queryMessages: RequestHandler = ({ store, config }, { ext }) => {
  const { topic, key, maxNum, beginTimestamp, endTimestamp } = readFields(AdminRequests.queryMessages.fields, ext);
  const hashOf = (word: string): number => Math.abs(javaHash(`${topic}#${word}`));
  const countMatches = (position: number): number =>
    store.log.read(position, (reader, at) => {
      const [time, properties] = [reader.storeTimestamp(at), reader.properties(at)];
      const words = [readUniqueKey(properties), ...(readKeys(properties)?.split(' ') ?? [])];
      if (time < beginTimestamp || time > endTimestamp) return 0;
      return words.filter((word) => word && hashOf(word) === hashOf(key)).length;
    });
  const indexed = config.get('messageIndexEnable') === 'true' ? store.positionsOf(topic) : [];
  const positions = indexed
    .flatMap((position) => Array<number>(countMatches(position)).fill(position))
    .slice(-Math.min(maxNum, Number(config.get('maxMsgsNumBatch'))));
  if (positions.length === 0) throw new Refusal(ResponseCode.QUERY_NOT_FOUND, `No message has the key ${quote(key)}.`);
  return { code: ResponseCode.SUCCESS, body: Buffer.concat(positions.map((position) => store.log.bytes(position))) };
};

/** The record at a commit log offset. */
export function recordAt({ store }: Broker, offset: string): Buffer {
  const position = store.log.find(offset);
  if (position === undefined) throw new Refusal(ResponseCode.SYSTEM_ERROR, `No message is at ${quote(offset)}.`);
  return store.log.bytes(position);
}

export const viewMessage: RequestHandler = (broker, { ext }) => ({
  code: ResponseCode.SUCCESS,
  body: recordAt(broker, readFields(AdminRequests.viewMessage.fields, ext).offset),
});

export const allTopics: RequestHandler = ({ topics }) => {
  const rows = [...topics].map(([topicName, config]) => [topicName, { ...config, topicName }] as const);
  return success({ topicConfigTable: Object.fromEntries(rows) } satisfies TopicTableBody);
};

export const topicStats: RequestHandler = (broker, { ext }) => {
  const { topic } = readFields(AdminRequests.topicStats.fields, ext);
  const { readQueueNums, writeQueueNums } = broker.topic(topic);
  const length = broker.isV5 ? Math.max(readQueueNums, writeQueueNums) : writeQueueNums;
  const rows = Array.from({ length }, (_, queueId) => {
    const queue = broker.store.queue(topic, queueId);
    const { minOffset, maxOffset } = queue;
    const lastUpdateTimestamp = maxOffset > minOffset ? queue.storeTimeAt(maxOffset - 1) : 0;
    return [
      { topic, brokerName: broker.brokerName, queueId },
      { minOffset, maxOffset, lastUpdateTimestamp },
    ] as const;
  });
  return success({ offsetTable: new Map(rows) } satisfies TopicStatsBody);
};

export const groupsOfTopic: RequestHandler = (broker, { ext }) => {
  const { topic } = readFields(AdminRequests.groupsOfTopic.fields, ext);
  const online = [...broker.groupConfigs.keys()].filter((group) =>
    broker.members.online(group)?.subscriptions.has(topic),
  );
  return success({ groupList: [...new Set([...online, ...broker.offsets.groupsOf(topic)])] } satisfies GroupListBody);
};
