import type {
  CheckSubscriptionBody,
  ConnectionsBody,
  HeartbeatBody,
  LockBody,
  LockReplyBody,
  MembersBody,
  SubscriptionData,
} from '../../packages/protocol/bodies';
import { ResponseCode } from '../../packages/protocol/codes';
import { readFields } from '../../packages/protocol/fields';
import { parseBody } from '../../packages/protocol/json';
import { queueRule, retryTopicOf } from '../../packages/protocol/names';
import { Requests } from '../../packages/protocol/requests';
import { messageOf, quote } from '../../packages/support/errors';
import { text } from '../../packages/support/options';
import { compileSql } from '../sql/compile';
import { Refusal } from '../wire/peer';
import type { Broker, RequestHandler } from './broker';
import type { Group } from './member-table';
import { requireSql } from './pull';
import { notModelled, success } from './replies';

/** Refuses a group that has no members. */
export function onlineGroup(broker: Broker, name: string, code: number = ResponseCode.CONSUMER_NOT_ONLINE): Group {
  const group = broker.members.online(name);
  if (!group) throw new Refusal(code, `The consumer group ${quote(name)} has no member on ${broker.server.name}.`);
  return group;
}

/** Fills in what Java's classes default. */
function withDefaults(subscription: Partial<SubscriptionData>): SubscriptionData {
  return {
    subString: '*',
    tagsSet: [],
    codeSet: [],
    subVersion: 0,
    expressionType: 'TAG',
    classFilterMode: false,
    ...subscription,
    topic: text(subscription.topic, 'topic'),
  };
}

export const heartbeat: RequestHandler = (broker, { body, version }, peer) => {
  const beat = parseBody(body) as Partial<HeartbeatBody> & { withoutSub?: boolean };
  if (beat.withoutSub) throw notModelled('heartbeats without subscriptions');
  for (const { groupName } of beat.producerDataSet ?? []) {
    broker.producers.register(peer, text(beat.clientID, 'clientID'), text(groupName, 'groupName'));
  }
  for (const data of beat.consumerDataSet ?? []) {
    const config = broker.findGroup(text(data.groupName, 'groupName'));
    if (config) broker.ensureTopic(retryTopicOf(data.groupName), config.retryQueueNums);
    else if (broker.isV5) continue;
    const subscriptionDataSet = (data.subscriptionDataSet ?? []).map(withDefaults);
    broker.members.register(peer, text(beat.clientID, 'clientID'), version, { ...data, subscriptionDataSet });
  }
  return success();
};

export const unregister: RequestHandler = (broker, { ext }, peer) => {
  const { clientID, consumerGroup, producerGroup } = readFields(Requests.unregister.fields, ext);
  if (producerGroup !== undefined) broker.producers.unregister(peer, clientID, producerGroup);
  if (consumerGroup !== undefined) broker.members.remove(peer, consumerGroup);
  return success();
};

export const listMembers: RequestHandler = (broker, { ext }) => {
  const { consumerGroup } = readFields(Requests.members.fields, ext);
  const { members } = onlineGroup(broker, consumerGroup, ResponseCode.SYSTEM_ERROR);
  return success({ consumerIdList: [...members.values()].map(({ clientId }) => clientId) } satisfies MembersBody);
};

export const listConnections: RequestHandler = (broker, { ext }) => {
  const { consumerGroup } = readFields(Requests.connections.fields, ext);
  const { members, subscriptions, data } = onlineGroup(broker, consumerGroup);
  const { consumeType, messageModel, consumeFromWhere } = data;
  const connectionSet = [...members].map(([peer, { clientId, version }]) => ({
    clientAddr: peer.address,
    clientId,
    language: 'OTHER',
    version,
  }));
  const subscriptionTable = Object.fromEntries(subscriptions);
  const body: ConnectionsBody = { connectionSet, consumeFromWhere, consumeType, messageModel, subscriptionTable };
  return success(body);
};

export const checkSubscription: RequestHandler = (broker, { body }) => {
  const { expressionType, subString } = withDefaults((parseBody(body) as CheckSubscriptionBody).subscriptionData);
  if (expressionType === 'TAG') return success();
  requireSql(broker);
  try {
    compileSql(subString, broker);
  } catch (error) {
    throw new Refusal(ResponseCode.SUBSCRIPTION_PARSE_FAILED, messageOf(error));
  }
  return success();
};

function readLockBody(body: Buffer): LockBody {
  const { consumerGroup, clientId, mqSet = [] } = parseBody(body) as Partial<LockBody>;
  return {
    consumerGroup: text(consumerGroup, 'consumerGroup'),
    clientId: text(clientId, 'clientId'),
    mqSet: mqSet.map((queue) => queueRule(queue, 'mqSet')),
  };
}

export const lock: RequestHandler = (broker, { body }, peer) => {
  const { consumerGroup, clientId, mqSet } = readLockBody(body);
  const lockOKMQSet = mqSet.filter((queue) => broker.locks.lock(consumerGroup, clientId, queue, peer));
  return success({ lockOKMQSet } satisfies LockReplyBody);
};

export const unlock: RequestHandler = (broker, { body }) => {
  const { consumerGroup, clientId, mqSet } = readLockBody(body);
  for (const queue of mqSet) broker.locks.unlock(consumerGroup, clientId, queue);
  return success();
};
