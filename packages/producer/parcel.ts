import { ResponseCode } from '../protocol/codes';
import type { MessageQueue } from '../protocol/message-queue';
import type { CheckedMessage } from './message';

/** Every status means that the master has the message. The last three add that it may not survive the master's loss. */
export const SendStatus = {
  SEND_OK: 'SEND_OK',
  FLUSH_DISK_TIMEOUT: 'FLUSH_DISK_TIMEOUT',
  FLUSH_SLAVE_TIMEOUT: 'FLUSH_SLAVE_TIMEOUT',
  SLAVE_NOT_AVAILABLE: 'SLAVE_NOT_AVAILABLE',
} as const;
/** One of the values of `SendStatus`. */
export type SendStatus = (typeof SendStatus)[keyof typeof SendStatus];

/** The status that a reply's code stands for. */
export function sendStatusOf(code: number): SendStatus {
  if (code === ResponseCode.FLUSH_DISK_TIMEOUT) return SendStatus.FLUSH_DISK_TIMEOUT;
  if (code === ResponseCode.FLUSH_SLAVE_TIMEOUT) return SendStatus.FLUSH_SLAVE_TIMEOUT;
  return code === ResponseCode.SLAVE_NOT_AVAILABLE ? SendStatus.SLAVE_NOT_AVAILABLE : SendStatus.SEND_OK;
}

/** Where a message was stored. */
export interface SendResult {
  /** `SEND_OK`, unless a broker that flushes or replicates synchronously could not do so in time. */
  readonly sendStatus: SendStatus;
  /** The id that consumers see. It stays the same when a send is retried. */
  readonly msgId: string;
  /** The id of the stored copy. */
  readonly offsetMsgId: string;
  /** The queue it went to. */
  readonly messageQueue: MessageQueue;
  /** Its position in that queue. For a delayed message, its position where the broker holds it until it is due. */
  readonly queueOffset: number;
}

/** What one call of `send` or `sendOneway` hands over. Its messages are stored together or not at all. */
export interface Parcel {
  readonly kind: 'SINGLE' | 'BATCH' | 'ONE_WAY';
  /** The only message, or the first of a batch. */
  readonly first: CheckedMessage;
  readonly batch: readonly CheckedMessage[] | undefined;
  /** Picks the one queue that it may go to. Without this it may go to any. */
  readonly pin: ((queues: readonly MessageQueue[]) => MessageQueue) | undefined;
  readonly resolve: (result: SendResult | SendResult[] | undefined) => void;
  readonly reject: (error: unknown) => void;
}
