import { AdminRequests, type TopicSettings } from '../protocol/admin-requests';
import { readTopicStats } from '../protocol/bodies-checked';
import { Permission, ResponseCode } from '../protocol/codes';
import { entriesOf } from '../protocol/json';
import { compareQueues, compareText, type MessageQueue } from '../protocol/message-queue';
import { isDeadLetterTopic, isRetryTopic } from '../protocol/names';
import { InvalidArgumentError, quote, RocketMQError, TimeoutError } from '../support/errors';
import { fanOut } from '../support/fan-out';
import { Backoff, now } from '../support/time';
import { type AdminContext, listMasters, masterNames, requireRoute } from './admin-context';
import { groupsOfTopic, topicsOn } from './broker-tables';
import { firstStored } from './queue-scan';

const SYSTEM_TOPIC =
  /^(RMQ_SYS_|rmq_sys_|(TBW102|SCHEDULE_TOPIC_XXXX|SELF_TEST_TOPIC|BenchmarkTest|OFFSET_MOVED_EVENT|TRANS_CHECK_MAX_TIME_TOPIC|CHECKPOINT_TOPIC)$)/;
const DELETE_TIMEOUT_MS = 10_000;

/** A topic's settings on one broker. */
export interface TopicOnBroker {
  /** The broker. */
  readonly brokerName: string;
  /** How many queues consumers read. */
  readonly readQueues: number;
  /** How many queues producers write to. */
  readonly writeQueues: number;
  /** Whether the topic's `perm` allows reading. */
  readonly readable: boolean;
  /** Whether the topic's `perm` allows writing. */
  readonly writable: boolean;
}

/** A topic, and the brokers that have it. */
export interface TopicInfo {
  /** Its name. */
  readonly topic: string;
  /** Its settings on each master that has it. */
  readonly brokers: readonly TopicOnBroker[];
}

/** What one queue holds. */
export interface QueueContents extends MessageQueue {
  /** The offset of its oldest message. */
  readonly minOffset: number;
  /** The offset that the next message will get. */
  readonly maxOffset: number;
  /** When its newest message was stored, in epoch milliseconds. Undefined when it is empty. */
  readonly lastStoredAt: number | undefined;
}

/** A topic with its queues and its groups. */
export interface TopicDescription extends TopicInfo {
  /** Every queue, whether or not it can be read. */
  readonly queues: readonly QueueContents[];
  /** The groups that subscribe to it now, or have an offset on it. */
  readonly groups: readonly string[];
}

function toTopicOnBroker(brokerName: string, { readQueueNums, writeQueueNums, perm }: TopicSettings): TopicOnBroker {
  const [readable, writable] = [(perm & Permission.READ) !== 0, (perm & Permission.WRITE) !== 0];
  return { brokerName, readQueues: readQueueNums, writeQueues: writeQueueNums, readable, writable };
}

/** Brokers also make a topic named after themselves, one named after their cluster, and one for replies. */
async function systemTopicTest(context: AdminContext): Promise<(topic: string) => boolean> {
  const masters = await listMasters(context);
  const names = new Set(masters.flatMap(({ brokerName, cluster }) => [brokerName, cluster, `${cluster}_REPLY_TOPIC`]));
  return (topic) => SYSTEM_TOPIC.test(topic) || names.has(context.instance.namespace.wrap(topic));
}

export async function listTopics(context: AdminContext, all: boolean): Promise<TopicInfo[]> {
  const isSystem = await systemTopicTest(context);
  const tables = await fanOut(
    await masterNames(context),
    async (name) => [name, await topicsOn(context, name)] as const,
  );
  const names = [...new Set(tables.flatMap(([, table]) => [...table.keys()]))].sort(compareText);
  return names
    .filter((topic) => all || !(isSystem(topic) || isRetryTopic(topic) || isDeadLetterTopic(topic)))
    .map((topic) => ({
      topic,
      brokers: tables.flatMap(([brokerName, table]) => {
        const settings = table.get(topic);
        return settings ? toTopicOnBroker(brokerName, settings) : [];
      }),
    }));
}

export async function describeTopic(context: AdminContext, topic: string): Promise<TopicDescription> {
  const { caller } = context.instance;
  const [route, masters] = await Promise.all([requireRoute(context, topic), masterNames(context)]);
  const brokerNames = route.brokerNames.filter((name) => masters.includes(name));
  const parts = await fanOut(brokerNames, async (brokerName) => {
    // A route mixes the broker's permission into the topic's, so the broker itself is asked.
    const settings = (await topicsOn(context, brokerName)).get(topic);
    if (!settings) return { brokers: [], queues: [] };
    const { offsetTable } = readTopicStats((await caller.call(brokerName, AdminRequests.topicStats, { topic })).body);
    const queues = entriesOf(offsetTable).map(([{ queueId }, { minOffset, maxOffset, lastUpdateTimestamp }]) => {
      const lastStoredAt = lastUpdateTimestamp > 0 ? lastUpdateTimestamp : undefined;
      return { topic, brokerName, queueId, minOffset, maxOffset, lastStoredAt };
    });
    // The broker's table has the write queues only.
    for (let queueId = queues.length; queueId < settings.readQueueNums; queueId++) {
      const [queue, api] = [{ topic, brokerName, queueId }, context.instance.queues];
      const [minOffset, maxOffset] = await Promise.all([api.minOffset(queue), api.maxOffset(queue)]);
      const last = await firstStored(context, queue, { from: Math.max(0, maxOffset - 1), to: maxOffset }).catch(
        () => undefined,
      );
      queues.push({ ...queue, minOffset, maxOffset, lastStoredAt: last?.storeTimestamp });
    }
    return { brokers: [toTopicOnBroker(brokerName, settings)], queues };
  });
  return {
    topic,
    brokers: parts.flatMap((part) => part.brokers),
    queues: parts.flatMap((part) => part.queues).sort(compareQueues),
    groups: await groupsOfTopic(context, topic, brokerNames),
  };
}

export async function deleteTopic(context: AdminContext, topic: string, dryRun: boolean): Promise<TopicDescription> {
  const { caller, routes, transport, namespace } = context.instance;
  if ((await systemTopicTest(context))(topic))
    throw new InvalidArgumentError(`${quote(topic)} is one of RocketMQ's own topics, and cannot be deleted.`);
  const [description, masters] = [await describeTopic(context, topic), await masterNames(context)];
  const down = routes.cached(topic)?.brokerNames.find((name) => !masters.includes(name));
  if (down !== undefined) {
    const message = `${quote(down)} has ${quote(topic)} and no master at present, so the topic would come back. Nothing was deleted.`;
    throw new RocketMQError('NO_BROKER', message, { retriable: true });
  }
  if (dryRun) return description;

  await fanOut(description.brokers, ({ brokerName }) =>
    caller.call(brokerName, AdminRequests.deleteTopicInBroker, { topic }),
  );
  const { code } = AdminRequests.deleteTopicInNameServer;
  const [deadline, backoff] = [now() + DELETE_TIMEOUT_MS, new Backoff(20, 500)];
  // A registration that a broker sent just before can put the route back.
  do {
    if (now() > deadline)
      throw new TimeoutError(`The brokers have deleted ${quote(topic)}, but a name server still lists it.`);
    await fanOut(context.namesrvAddr, async (address) => {
      const reply = await transport.request(address, { code, ext: { topic: namespace.wrap(topic) } });
      if (reply.code !== ResponseCode.SUCCESS) throw transport.refusal(address, code, `topic ${quote(topic)}`, reply);
    });
    await backoff.wait(context.signal);
  } while (await routes.refresh(topic));
  return description;
}
