import { isRefusal } from '../client/errors';
import type { MQClientInstance } from '../client/mq-client-instance';
import type { BrokerData } from '../protocol/bodies';
import { MASTER_ID, ResponseCode } from '../protocol/codes';
import { compareText, type MessageQueue } from '../protocol/message-queue';
import { isRetryTopic, RETRY_PREFIX } from '../protocol/names';
import { timestampRule } from '../protocol/timestamp';
import { quote, RocketMQError } from '../support/errors';
import type { Logger } from '../support/logger';
import { oneOf, type Rule } from '../support/options';

/** What every operation of the admin works with. */
export interface AdminContext {
  readonly instance: MQClientInstance;
  /** The name that messages are read under. Nothing joins it or commits for it. */
  readonly readerGroup: string;
  readonly maxMessageBytes: number;
  readonly logger: Logger;
  /** Aborts when the operation is to end. */
  readonly signal: AbortSignal;
}

/** A place in every queue of a topic: the first message stored at or after a time, the oldest, or the next to come. */
export type Position = Date | 'begin' | 'end';

export const positionRule: Rule<Position> = (value, name) => {
  const isEdge = typeof value === 'string' && /^\s*(begin|end)\s*$/i.test(value);
  return isEdge ? oneOf(['begin', 'end'])(value, name) : new Date(timestampRule(value, name));
};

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
    throw new RocketMQError('NO_BROKER', 'No master broker is registered with the name server.', { retriable: true });
  }
  for (const data of Object.values(brokerAddrTable)) {
    if (MASTER_ID in data.brokerAddrs) routes.learn(data);
    else logger.warn({ brokerName: data.brokerName }, 'A broker has no master at present, and is left out.');
  }
  return masters.sort((a, b) => compareText(a.brokerName, b.brokerName));
}

/** The readable queues of a topic that has to exist. */
export async function readQueuesOf({ instance }: AdminContext, topic: string): Promise<readonly MessageQueue[]> {
  const { readQueues } = await instance.routes.require(topic);
  if (readQueues.length > 0) return readQueues;
  const advice = 'Give it the read permission: mqadmin updateTopicPerm -p 6.';
  throw new RocketMQError('ACCESS_DENIED', `The topic ${quote(topic)} is not readable on any broker. ${advice}`);
}

export function groupNotFound(group: string): RocketMQError {
  const advice = 'Check its spelling and the namespace. A broadcast group is known only while it runs.';
  return new RocketMQError('GROUP_NOT_FOUND', `The group ${quote(group)} has no members and no offsets. ${advice}`);
}
