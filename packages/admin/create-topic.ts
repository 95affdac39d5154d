import { fanOut } from '../support/fan-out';
import type { TopicRoute } from '../client/routes';
import type { BrokerData } from '../protocol/bodies';
import { Permission } from '../protocol/codes';
import { AUTO_CREATE_TOPIC } from '../protocol/names';
import { Requests } from '../protocol/requests';
import { InvalidArgumentError, quote, TimeoutError } from '../support/errors';
import { integer, oneOf, optional, readOptions, type Rules, text, withDefault } from '../support/options';
import { Backoff, now } from '../support/time';
import { type AdminContext, listMasters } from './admin-context';

const DEFAULT_QUEUES = 8;
/** Brokers report a change at once, and everything every 30 s. */
const REGISTRATION_TIMEOUT_MS = 40_000;

/** The options of `MQAdmin.createTopic`. */
export interface CreateTopicOptions {
  /** Queues on each broker. Default: 8, or as many as the topic has there already. */
  readonly queues?: number | undefined;
  /** Whose brokers get the topic. Needed only when the name server knows several clusters. */
  readonly cluster?: string | undefined;
  /** The one kind of message that a 5.x proxy lets into a new topic. Brokers take any. Default `NORMAL`. */
  readonly messageType?: 'NORMAL' | 'FIFO' | 'DELAY' | 'TRANSACTION' | undefined;
}

const createTopicRules = {
  queues: optional(integer(1, 1024)),
  cluster: optional(text),
  messageType: withDefault(oneOf(['NORMAL', 'FIFO', 'DELAY', 'TRANSACTION']), 'NORMAL'),
} satisfies Rules<CreateTopicOptions>;

export async function createTopic(context: AdminContext, topic: string, options: CreateTopicOptions): Promise<void> {
  const { queues, cluster, messageType } = readOptions('createTopic', options, createTopicRules);
  const { routes, caller } = context.instance;
  const [masters, route] = await Promise.all([listMasters(context), routes.refresh(topic)]);
  const changes = inCluster(masters, cluster).flatMap(({ brokerName }) => {
    const exists = route?.brokerNames.includes(brokerName) ?? false;
    const present = countOn(route, brokerName);
    if (queues !== undefined && queues < present) {
      const problem = `${quote(topic)} has ${present} queues on ${quote(brokerName)}`;
      throw new InvalidArgumentError(`${problem}. Going down to ${queues} would hide the messages in the rest.`);
    }
    if (exists && (queues ?? present) === present) return [];
    // The request sets the permission too, and the route hides the queues that it closes.
    if (exists && countsOn(route, brokerName).includes(0)) {
      const problem = `${quote(topic)} is closed to reading or writing on ${quote(brokerName)}`;
      throw new InvalidArgumentError(`${problem}, and changing its queues would open it. Use mqadmin updateTopic.`);
    }
    return { brokerName, exists, count: queues ?? DEFAULT_QUEUES };
  });
  await fanOut(changes, ({ brokerName, exists, count }) =>
    caller.call(brokerName, Requests.createTopic, {
      topic,
      defaultTopic: AUTO_CREATE_TOPIC,
      readQueueNums: count,
      writeQueueNums: count,
      perm: Permission.READ | Permission.WRITE,
      topicFilterType: 'SINGLE_TAG',
      order: false,
      attributes: exists ? undefined : `+message.type=${messageType}`,
    }),
  );
  const [deadline, backoff] = [now() + REGISTRATION_TIMEOUT_MS, new Backoff(10, 500)];
  for (let seen = route; changes.some(({ brokerName, count }) => countOn(seen, brokerName) < count);) {
    if (now() > deadline) throw new TimeoutError(`The brokers have ${quote(topic)}, but no name server lists it yet.`);
    await backoff.wait(context.signal);
    seen = await routes.refresh(topic);
  }
}

function countOn(route: TopicRoute | undefined, brokerName: string): number {
  return Math.max(...countsOn(route, brokerName));
}

/** How many queues can be read there, and how many written. */
function countsOn(route: TopicRoute | undefined, brokerName: string): number[] {
  const lists = [route?.readQueues ?? [], route?.writeQueues ?? []];
  return lists.map((list) => list.filter((queue) => queue.brokerName === brokerName).length);
}

function inCluster(masters: readonly BrokerData[], cluster: string | undefined): readonly BrokerData[] {
  const clusters = [...new Set(masters.map((data) => data.cluster))];
  if (cluster === undefined ? clusters.length === 1 : clusters.includes(cluster)) {
    return masters.filter((data) => data.cluster === (cluster ?? data.cluster));
  }
  throw new InvalidArgumentError(`Set cluster to one of ${clusters.map((name) => quote(name)).join(', ')}.`);
}
