import { RequestCode } from '../../packages/protocol/codes';
import { OperatorRequests } from '../requests';
import {
  consumeDirectly,
  consumeStats,
  createGroup,
  createTopic,
  deleteTopic,
  memberOffsets,
  resetOffset,
  runningInfo,
} from './admin';
import { queryAssignment, setMode } from './assignment';
import type { RequestHandler } from './broker';
import { brokerConfig, forbidGroup, updateBrokerConfig } from './broker-config';
import { allGroupSettings, groupSettings } from './group-settings';
import { allTopics, groupsOfTopic, queryMessages, topicStats, viewMessage } from './lookups';
import { checkSubscription, heartbeat, listConnections, listMembers, lock, unlock, unregister } from './membership';
import { commitOffset, maxOffset, minOffset, queryOffset, searchOffset } from './offsets';
import { notification, pop, since5 } from './pop';
import { ack, batchAck, changeInvisibleTime } from './pop-acks';
import { pull } from './pull';
import { recall } from './recall';
import { notModelled } from './replies';
import { sendReply } from './reply';
import { send, sendBack } from './send';
import { endTransaction } from './transactions';

const handlers: Readonly<Record<number, RequestHandler>> = {
  [RequestCode.SEND_MESSAGE]: send,
  [RequestCode.SEND_MESSAGE_V2]: send,
  [RequestCode.SEND_BATCH_MESSAGE]: send,
  [RequestCode.SEND_REPLY_MESSAGE]: sendReply,
  [RequestCode.SEND_REPLY_MESSAGE_V2]: sendReply,
  [RequestCode.END_TRANSACTION]: endTransaction,
  [RequestCode.RECALL_MESSAGE]: recall,
  [RequestCode.CONSUMER_SEND_MSG_BACK]: sendBack,
  [RequestCode.PULL_MESSAGE]: pull,
  [RequestCode.LITE_PULL_MESSAGE]: pull,
  [RequestCode.POP_MESSAGE]: since5(pop),
  [RequestCode.NOTIFICATION]: since5(notification),
  [RequestCode.ACK_MESSAGE]: since5(ack),
  [RequestCode.BATCH_ACK_MESSAGE]: since5(batchAck),
  [RequestCode.CHANGE_MESSAGE_INVISIBLETIME]: since5(changeInvisibleTime),
  [RequestCode.QUERY_ASSIGNMENT]: since5(queryAssignment),
  [RequestCode.SET_MESSAGE_REQUEST_MODE]: since5(setMode),
  [RequestCode.QUERY_CONSUMER_OFFSET]: queryOffset,
  [RequestCode.UPDATE_CONSUMER_OFFSET]: commitOffset,
  [RequestCode.SEARCH_OFFSET_BY_TIMESTAMP]: searchOffset,
  [RequestCode.GET_MAX_OFFSET]: maxOffset,
  [RequestCode.GET_MIN_OFFSET]: minOffset,
  [RequestCode.HEART_BEAT]: heartbeat,
  [RequestCode.UNREGISTER_CLIENT]: unregister,
  [RequestCode.GET_CONSUMER_LIST_BY_GROUP]: listMembers,
  [RequestCode.GET_CONSUMER_CONNECTION_LIST]: listConnections,
  [RequestCode.CHECK_CLIENT_CONFIG]: checkSubscription,
  [RequestCode.LOCK_BATCH_MQ]: lock,
  [RequestCode.UNLOCK_BATCH_MQ]: unlock,
  [RequestCode.UPDATE_AND_CREATE_TOPIC]: createTopic,
  [RequestCode.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP]: createGroup,
  [RequestCode.GET_SUBSCRIPTIONGROUP_CONFIG]: groupSettings,
  [RequestCode.GET_ALL_SUBSCRIPTIONGROUP_CONFIG]: allGroupSettings,
  [RequestCode.GET_CONSUME_STATS]: consumeStats,
  [RequestCode.INVOKE_BROKER_TO_RESET_OFFSET]: resetOffset,
  [RequestCode.GET_CONSUMER_RUNNING_INFO]: runningInfo,
  [RequestCode.CONSUME_MESSAGE_DIRECTLY]: consumeDirectly,
  [RequestCode.DELETE_TOPIC_IN_BROKER]: deleteTopic,
  [RequestCode.QUERY_MESSAGE]: queryMessages,
  [RequestCode.VIEW_MESSAGE_BY_ID]: viewMessage,
  [RequestCode.GET_ALL_TOPIC_CONFIG]: allTopics,
  [RequestCode.GET_TOPIC_STATS_INFO]: topicStats,
  [RequestCode.QUERY_TOPIC_CONSUME_BY_WHO]: groupsOfTopic,
  [RequestCode.GET_BROKER_CONFIG]: brokerConfig,
  [OperatorRequests.updateBrokerConfig.code]: updateBrokerConfig,
  [OperatorRequests.forbidGroup.code]: forbidGroup,
  [OperatorRequests.memberOffsets.code]: memberOffsets,
};

/** Serves any request to a broker. */
export const dispatch: RequestHandler = (broker, request, peer) => {
  const handler = handlers[request.code];
  if (!handler) throw notModelled(`request ${request.code} to a broker`);
  return handler(broker, request, peer);
};
