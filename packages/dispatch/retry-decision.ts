import type { Outcome } from './feed';

const DEFAULT_MAX_RETRIES = 16;
const EXHAUSTED: Outcome = { kind: 'deadLetter', reason: 'retries exhausted' };

export interface RetryLimit {
  /** -1 for the default: 16, or no limit in orderly mode. */
  readonly maxReconsumeTimes: number;
  readonly consumeOrderly: boolean;
}

/** Turns the retry of a message that has had all its attempts into a dead letter. Any other outcome stays. */
export function decideRetry(asked: Outcome, reconsumeTimes: number, limit: RetryLimit): Outcome {
  if (asked.kind !== 'retry') return asked;
  const byDefault = limit.consumeOrderly ? Infinity : DEFAULT_MAX_RETRIES;
  return reconsumeTimes >= (limit.maxReconsumeTimes < 0 ? byDefault : limit.maxReconsumeTimes) ? EXHAUSTED : asked;
}
