import type { BatchEntry } from '../protocol/batch';
import { nameOfCode, ResponseCode } from '../protocol/codes';
import type { MessageQueue } from '../protocol/message-queue';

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
  return code === ResponseCode.SUCCESS ? SendStatus.SEND_OK : (nameOfCode(ResponseCode, code) as SendStatus);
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
  /** Its position in that queue. For a delayed message, its position where the broker keeps it until it is due. */
  readonly queueOffset: number;
}

/** A message that has been checked and given its id. */
export interface CheckedMessage extends BatchEntry {
  readonly topic: string;
  readonly msgId: string;
  readonly createdAt: number;
  readonly shardingKey: string | undefined;
  readonly delay: 'LEVEL' | 'TIMER' | undefined;
  /** Whether it uses a feature that brokers and proxies do not support inside a batch. */
  readonly neverBatched: boolean;
  readonly hasKeys: boolean;
}

/** One call of `send` or `sendOneway` that has not settled. Its messages are stored together or not at all. */
export interface PendingSend {
  readonly kind: 'SINGLE' | 'BATCH' | 'ONE_WAY';
  /** The only message, or the first of a batch. */
  readonly first: CheckedMessage;
  readonly batch?: readonly CheckedMessage[] | undefined;
  /** Picks the one queue that it may go to. Without this it may go to any. */
  readonly pickQueue?: ((queues: readonly MessageQueue[]) => MessageQueue) | undefined;
  readonly resolve: (result: SendResult | SendResult[] | undefined) => void;
  readonly reject: (error: unknown) => void;
}
