import { bool, int, maybe, text } from '../packages/protocol/fields';
import { type RequestSpec, Requests } from '../packages/protocol/requests';

/** Requests, and fields of requests, that only operators' tools send. */
export const OperatorRequests = {
  resetOffset: {
    ...Requests.resetOffset,
    fields: { ...Requests.resetOffset.fields, isForce: maybe(bool), queueId: maybe(int), offset: maybe(int) },
  },
  /** INVOKE_BROKER_TO_GET_CONSUMER_STATUS: the broker asks each member for its offsets. */
  memberOffsets: { code: 223, fields: { topic: text, group: text }, reply: {} },
  /** UPDATE_BROKER_CONFIG: the body has `name=value` lines. */
  updateBrokerConfig: { code: 25, fields: {}, reply: {} },
  /** UPDATE_AND_GET_GROUP_FORBIDDEN, 5.x only. */
  forbidGroup: { code: 353, fields: { group: text, topic: text, readable: maybe(bool) }, reply: {} },
} as const satisfies Record<string, RequestSpec>;
