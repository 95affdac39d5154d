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
  /** For a message with `delayMs` or `deliverAt` on RocketMQ 5.3.2 or later: what `recall` takes. */
  readonly recallHandle?: string;
}

/** `delayLevel`, `delayMs` or `deliverAt`, with its value. */
export interface Delay {
  readonly field: 'delayLevel' | 'delayMs' | 'deliverAt';
  readonly value: number;
}

/** A message that has been checked and given its id. */
export interface CheckedMessage extends BatchEntry {
  readonly topic: string;
  readonly msgId: string;
  readonly createdAt: number;
  readonly shardingKey: string | undefined;
  /** Whether `shardingKey` is among `properties` because of that field, and not because the user set the property. */
  readonly storesShardingKey: boolean;
  readonly delay: Delay | undefined;
  /** Whether it is the half message of a transaction. */
  readonly isHalf: boolean;
  /** Filled by the publisher: the attempts that got no answer, each of which may have stored a copy. */
  unansweredAttempts: { readonly brokerName: string; readonly sentAt: number }[] | undefined;
  /** Filled by the publisher for a half message: the address that its last attempt went to. */
  sentTo?: string | undefined;
  /** Whether it uses a feature that brokers and proxies do not support inside a batch. */
  readonly neverBatched: boolean;
  readonly hasKeys: boolean;
}

/** One call of `send` or `sendOneway` that has not settled. Its messages are stored together or not at all. */
export interface PendingSend {
  readonly kind: 'SINGLE' | 'BATCH' | 'ONE_WAY';
  /** The only message, or the first of a batch. */
  readonly first: CheckedMessage;
  readonly batch: readonly CheckedMessage[] | undefined;
  /** Picks the one queue that it may go to. Without this it may go to any. */
  readonly pickQueue: ((queues: readonly MessageQueue[]) => MessageQueue) | undefined;
  readonly resolve: (result: SendResult | SendResult[] | undefined) => void;
  readonly reject: (error: unknown) => void;
  /** Counts the sends of this process in the order of their calls. */
  readonly sequence: number;
  /** Set by `cancelSend`. The send has been rejected, and gets no further attempt. */
  cancelled: Cancellation | undefined;
}

export interface Cancellation {
  readonly error: unknown;
  /** The sends behind it in an ordered queue fail with it, up to this `sequence`, so that none is stored after a gap. */
  readonly failsUpTo: number;
}

let lastSequence = 0;

export function newSend(
  kind: PendingSend['kind'],
  messages: readonly [CheckedMessage, ...CheckedMessage[]],
  pickQueue: PendingSend['pickQueue'],
  resolve: PendingSend['resolve'],
  reject: PendingSend['reject'],
): PendingSend {
  const batch = kind === 'BATCH' ? messages : undefined;
  return {
    kind,
    first: messages[0],
    batch,
    pickQueue,
    resolve,
    reject,
    sequence: ++lastSequence,
    cancelled: undefined,
  };
}

/** Rejects a send now. If it is still waiting, it is never sent. */
export function cancelSend(send: PendingSend, error: unknown, { failsFollowers }: { failsFollowers: boolean }): void {
  send.cancelled ??= { error, failsUpTo: failsFollowers ? lastSequence : 0 };
  send.reject(error);
}
