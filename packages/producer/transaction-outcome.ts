import type { MessageExt } from '../protocol/message-ext';
import type { SendResult } from '../sending/pending-send';

/** `COMMIT` delivers a transaction's message, `ROLLBACK` discards it, and `UNKNOWN` has the broker check again later. */
export type TransactionOutcome = 'COMMIT' | 'ROLLBACK' | 'UNKNOWN';

/** The local work of a transaction. Returning nothing commits. Store `half.msgId` with the work, for the check. */
// eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- work may return an outcome or nothing
export type TransactionWork = (half: SendResult) => TransactionOutcome | void | Promise<TransactionOutcome | void>;

/** Says whether a message's local work has committed. That work may be running in another process. */
export type CheckTransaction = (message: MessageExt) => TransactionOutcome | Promise<TransactionOutcome>;

/** The half message's result, and what the work decided. `queueOffset` is its position among the half messages. */
export interface TransactionResult extends SendResult {
  /** What the work returned. If the broker could not be told, it asks `checkTransaction` later. */
  readonly outcome: TransactionOutcome;
}

/** With the names of Java's `LocalTransactionState`. */
const OUTCOMES = new Map<string, TransactionOutcome>([
  ['COMMIT', 'COMMIT'],
  ['COMMIT_MESSAGE', 'COMMIT'],
  ['ROLLBACK', 'ROLLBACK'],
  ['ROLLBACK_MESSAGE', 'ROLLBACK'],
  ['UNKNOWN', 'UNKNOWN'],
  ['UNKNOW', 'UNKNOWN'],
]);

/** Undefined for a value that names no outcome, such as `true` or a database's result. */
export function readOutcome(value: unknown): TransactionOutcome | undefined {
  return typeof value === 'string' ? OUTCOMES.get(value.toUpperCase()) : undefined;
}
