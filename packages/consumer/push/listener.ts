import type { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';

/** What a concurrent listener may return. Returning nothing is CONSUME_SUCCESS, and throwing is RECONSUME_LATER. */
export const ConsumeConcurrentlyStatus = {
  CONSUME_SUCCESS: 'CONSUME_SUCCESS',
  RECONSUME_LATER: 'RECONSUME_LATER',
} as const;
export type ConsumeConcurrentlyStatus = keyof typeof ConsumeConcurrentlyStatus;

/** What an orderly listener may return. Returning nothing is SUCCESS, and throwing suspends the queue. */
export const ConsumeOrderlyStatus = {
  SUCCESS: 'SUCCESS',
  SUSPEND_CURRENT_QUEUE_A_MOMENT: 'SUSPEND_CURRENT_QUEUE_A_MOMENT',
} as const;
export type ConsumeOrderlyStatus = keyof typeof ConsumeOrderlyStatus;

/** Comes with each listener call. The first settlement of a message wins, and the listener's outcome covers the rest. */
export interface ConsumeContext {
  /** The queue that the messages were read from. */
  readonly messageQueue: MessageQueue;
  /** Fires when the call's result no longer counts: on a consume or drain timeout, a reset, or a lost lock. */
  readonly signal: AbortSignal;
  /** Fires when the queue is being left. The call still counts, and is waited for up to `drainTimeoutMs`. */
  readonly stopping: AbortSignal;
  /** Marks one message as consumed. */
  ack(message: MessageExt): void;
  /** Has one message delivered again. Through the broker, `delayMs` is rounded up to a delay level, 2 hours at most. */
  retry(message: MessageExt, options?: { readonly delayMs?: number | undefined }): void;
  /** Sends one message to the dead-letter topic, without further attempts. */
  deadLetter(message: MessageExt): void;
  /**
   * Gives a message up without using an attempt. Once `stopping` has fired, the queue's next owner gets it. Before that,
   * this consumer gets it again after `suspendCurrentQueueTimeMs`.
   */
  release(message: MessageExt): void;
}

/** The messages of one call: at least one, all of one topic and queue and for this listener, in offset order. */
export type MessageBatch = [MessageExt, ...MessageExt[]];

/**
 * Return normally to acknowledge the messages. To have them retried, throw, or return RECONSUME_LATER or
 * SUSPEND_CURRENT_QUEUE_A_MOMENT.
 */
export type MessageListener = (messages: MessageBatch, context: ConsumeContext) => unknown;

/** Wraps each listener call. It must call `next` once; the listener's outcome counts whatever the wrapper returns. */
export type AroundConsume = (messages: MessageBatch, next: () => Promise<unknown>) => unknown;

/** One listener call, as consume hooks see it. They get the same object before and after. */
export interface ConsumeHookContext {
  readonly consumerGroup: string;
  readonly messageQueue: MessageQueue;
  readonly messages: readonly MessageExt[];
  /** Set after the call. */
  success?: boolean;
  /** What the listener threw, if it did. */
  error?: unknown;
}

/** Watches listener calls. A hook that throws is logged, and changes nothing. */
export interface ConsumeMessageHook {
  consumeMessageBefore?(context: ConsumeHookContext): unknown;
  consumeMessageAfter?(context: ConsumeHookContext): unknown;
}

export function asksForRetry(result: unknown): boolean {
  return result === 'RECONSUME_LATER' || result === 'SUSPEND_CURRENT_QUEUE_A_MOMENT';
}
