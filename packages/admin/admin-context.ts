import { isRefusal, TopicNotFoundError } from '../client/errors';
import type { MQClientInstance } from '../client/mq-client-instance';
import type { TopicRoute } from '../client/routes';
import type { BrokerData } from '../protocol/bodies';
import { MASTER_ID, ResponseCode } from '../protocol/codes';
import { compareText, type MessageQueue } from '../protocol/message-queue';
import { isRetryTopic, RETRY_PREFIX } from '../protocol/names';
import { timestampRule } from '../protocol/timestamp';
import { InvalidArgumentError, quote, RocketMQError } from '../support/errors';
import type { Logger } from '../support/logger';
import { callback, integer, oneOf, type Rule, withDefault } from '../support/options';

/** What every operation of the admin works with. */
export interface AdminContext {
  readonly instance: MQClientInstance;
  /** The name that messages are read under. Nothing joins it or commits for it. */
  readonly readerGroup: string;
  readonly namesrvAddr: readonly string[];
  readonly maxMessageBytes: number;
  readonly logger: Logger;
  /** Aborts when the operation is to end. */
  readonly signal: AbortSignal;
}

/** A place in every queue of a topic: the first message stored at or after a time, the oldest, or the next to come. */
export type Position = Date | 'begin' | 'end';

const positionRule: Rule<Position> = (value, name) => {
  const isEdge = typeof value === 'string' && /^\s*(begin|end)\s*$/i.test(value);
  return isEdge ? oneOf(['begin', 'end'])(value, name) : new Date(timestampRule(value, name));
};

export const positionOrOffsetRule: Rule<Position | number> = (value, name) =>
  typeof value === 'object' && value !== null && 'offset' in value
    ? integer(0)(value.offset, `${name}.offset`)
    : positionRule(value, name);

export const queuesRule = withDefault(callback<(queue: MessageQueue) => boolean>(), () => true);

/** The name to read a topic under. ACL 2.0 lets only its own group pull a retry topic, whatever the user's rights. */
export function readerOf({ readerGroup }: AdminContext, topic: string): string {
  return isRetryTopic(topic) ? topic.slice(RETRY_PREFIX.length) : readerGroup;
}

export function offsetOf(context: AdminContext, queue: MessageQueue, position: Position): Promise<number> {
  const { queues } = context.instance;
  if (position === 'begin') return queues.minOffset(queue);
  if (position === 'end') return queues.maxOffset(queue);
  return queues.offsetAt(readerOf(context, queue.topic), queue, position.getTime());
}

/** Every broker that has a master, by name. A warning names each that has only slaves. */
export async function listMasters({ instance: { routes }, logger }: AdminContext): Promise<BrokerData[]> {
  const { brokerAddrTable } = await routes.nameServers.clusterInfo().catch((cause: unknown) => {
    if (!isRefusal(cause, ResponseCode.REQUEST_CODE_NOT_SUPPORTED)) throw cause;
    const message = 'This needs a name server, and namesrvAddr seems to be a proxy, which does not list brokers.';
    throw new RocketMQError('NOT_SUPPORTED', message, { cause });
  });
  const masters = Object.values(brokerAddrTable).filter((data) => MASTER_ID in data.brokerAddrs);
  if (masters.length === 0) {
    const message =
      'No master broker is registered with the name server. Start the brokers, or check their namesrvAddr.';
    throw new RocketMQError('NO_BROKER', message, { retriable: true });
  }
  for (const data of Object.values(brokerAddrTable)) {
    if (MASTER_ID in data.brokerAddrs) routes.learn(data);
    else logger.warn({ brokerName: data.brokerName }, 'A broker has no master at present, and is left out.');
  }
  return masters.sort((a, b) => compareText(a.brokerName, b.brokerName));
}

export async function masterNames(context: AdminContext): Promise<string[]> {
  return (await listMasters(context)).map((data) => data.brokerName);
}

/** A topic's route, if it has one. A name server with no brokers knows no topic, so that is an error. */
export async function findRoute(context: AdminContext, topic: string): Promise<TopicRoute | undefined> {
  const route = await context.instance.routes.refresh(topic);
  if (route) return route;
  await listMasters(context).catch((error: unknown) => {
    if (error instanceof RocketMQError && error.code === 'NO_BROKER') throw error;
  });
  return undefined;
}

export async function requireRoute(context: AdminContext, topic: string): Promise<TopicRoute> {
  const route = await findRoute(context, topic);
  if (!route) throw new TopicNotFoundError(topic);
  return route;
}

/** The readable queues of a topic that has to exist. */
export async function readQueuesOf(context: AdminContext, topic: string): Promise<readonly MessageQueue[]> {
  const { readQueues } = await requireRoute(context, topic);
  if (readQueues.length > 0) return readQueues;
  const advice = 'Give it the read permission: mqadmin updateTopicPerm -p 6.';
  throw new RocketMQError('ACCESS_DENIED', `The topic ${quote(topic)} is not readable on any broker. ${advice}`);
}

/** Those readable queues of a topic that the user wants. There must be at least one. */
export async function selectQueues(
  context: AdminContext,
  topic: string,
  wanted: (queue: MessageQueue) => boolean,
): Promise<MessageQueue[]> {
  const queues = (await readQueuesOf(context, topic)).filter(wanted);
  if (queues.length === 0) throw new InvalidArgumentError(`No queue of ${quote(topic)} is among those asked for.`);
  return queues;
}

export function groupNotFound(group: string): RocketMQError {
  const advice = 'Check its spelling and the namespace. A broadcast group is known only while it runs.';
  return new RocketMQError('GROUP_NOT_FOUND', `The group ${quote(group)} has no members and no offsets. ${advice}`);
}
