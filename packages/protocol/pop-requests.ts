import { RequestCode } from './codes';
import { bool, int, maybe, text } from './fields';
import type { MessageQueue } from './message-queue';
import type { RequestSpec } from './requests';

/** A broker refuses a pop for more. */
export const MAX_POP_MESSAGES = 32;
/** As the queue id of a pop: any queue of the topic on that broker. */
export const ANY_QUEUE = -1;

const none = {};
const groupQueue = { consumerGroup: text, topic: text, queueId: int };
const wait = {
  ...groupQueue,
  pollTime: int,
  /** 0 stands for the broker's own time, so that the clocks need not agree. */
  bornTime: int,
  exp: maybe(text),
  expType: maybe(text),
  order: maybe(bool),
  attemptId: maybe(text),
};
const popped = { ...groupQueue, offset: int, extraInfo: text };
/**
 * Says that the client renews the invisible time for as long as it works on the message. Real brokers ignore the field.
 * The mock reads it to tell a running listener from a retry that waits.
 */
const autoRenew = maybe(bool);

/** The requests of POP consumption, which RocketMQ 5 added. */
export const PopRequests = {
  pop: {
    code: RequestCode.POP_MESSAGE,
    fields: { ...wait, maxMsgNums: int, invisibleTime: int, initMode: int, autoRenew },
    reply: {
      popTime: int,
      invisibleTime: int,
      reviveQid: int,
      restNum: int,
      startOffsetInfo: maybe(text),
      msgOffsetInfo: maybe(text),
      orderCountInfo: maybe(text),
    },
  },
  /** Held like a pop, but takes nothing. */
  notification: { code: RequestCode.NOTIFICATION, fields: wait, reply: { hasMsg: bool, pollingFull: maybe(bool) } },
  ack: { code: RequestCode.ACK_MESSAGE, fields: popped, reply: none },
  batchAck: { code: RequestCode.BATCH_ACK_MESSAGE, fields: none, reply: none },
  changeInvisibleTime: {
    code: RequestCode.CHANGE_MESSAGE_INVISIBLETIME,
    /** With `suspend`, the message comes back with the same `reconsumeTimes`. */
    fields: { ...popped, invisibleTime: int, suspend: maybe(bool), autoRenew },
    reply: { popTime: int, invisibleTime: int, reviveQid: int },
  },
  assignment: { code: RequestCode.QUERY_ASSIGNMENT, fields: none, reply: none },
  setMode: { code: RequestCode.SET_MESSAGE_REQUEST_MODE, fields: none, reply: none },
} as const satisfies Record<string, RequestSpec>;

/** How a group reads a topic: each member pulls queues of its own, or all members pop from the same queues. */
export const ConsumeMode = { PULL: 'PULL', POP: 'POP' } as const;
export type ConsumeMode = keyof typeof ConsumeMode;

/** The acknowledged messages of one checkpoint, under the names that the wire has. */
export interface BatchAckEntry {
  /** The group. */
  c: string;
  /** The subscribed topic, also for a retry. */
  t: string;
  /** The `RetryKind`. */
  r: string;
  so: number;
  q: number;
  rq: number;
  pt: number;
  it: number;
  /** See `encodeOffsetBits`. */
  b: string;
}

/** The body of BATCH_ACK_MESSAGE. */
export interface BatchAckBody {
  brokerName: string;
  acks: BatchAckEntry[];
}

/** The body of QUERY_ASSIGNMENT. */
export interface AssignmentQueryBody {
  topic: string;
  consumerGroup: string;
  clientId: string;
  strategyName: string;
  messageModel: 'CLUSTERING' | 'BROADCASTING';
}

/** A queue that a broker gives to a member. In POP mode its id may be `ANY_QUEUE`. */
export interface Assignment {
  readonly messageQueue: MessageQueue;
  readonly mode: ConsumeMode;
}

/** The reply to QUERY_ASSIGNMENT. A broker that cannot decide leaves the list out. */
export interface AssignmentBody {
  messageQueueAssignments?: Assignment[] | null;
}

/** The body of SET_MESSAGE_REQUEST_MODE. */
export interface ModeBody {
  topic: string;
  consumerGroup: string;
  mode: ConsumeMode;
  popShareQueueNum: number;
}
