import type { DeadLetterReason } from '../dispatch/feed';
import type { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import type { RocketMQError } from '../support/errors';

/** What a consumer emits. None is named `error`, so none needs a listener, and a listener that throws is only logged. */
export interface ConsumerEvents {
  /** Something went wrong in the background. The consumer keeps trying; a lasting fault is emitted once. */
  fault: [error: RocketMQError];
  /** This member's share of a topic's queues has changed. */
  rebalanced: [event: { topic: string; queues: MessageQueue[]; added: MessageQueue[]; removed: MessageQueue[] }];
  /** A topic has gained or lost queues, whoever owns them. */
  queuesChanged: [event: { topic: string; queues: MessageQueue[] }];
  /** A listener threw, timed out or asked for a retry. `error` is undefined if it only asked. */
  consumeFailed: [event: { messages: MessageExt[]; error: unknown }];
  /** A message has been stored in the group's dead-letter topic. An undecodable one has its body as stored. */
  deadLettered: [event: { message: MessageExt; reason: DeadLetterReason }];
  /** A queue's offset has not moved from one unfinished message for `stalledAfterMs`. */
  stalled: [event: { queue: MessageQueue; offset: number; stalledMs: number }];
  /**
   * The offsets from `from` up to `to` will not be delivered here: the broker has deleted them (`expired`), an operator
   * skipped them (`reset`), or another member or a tool stored a later offset (`moved`).
   */
  messagesSkipped: [event: { queue: MessageQueue; from: number; to: number; reason: 'expired' | 'reset' | 'moved' }];
}
