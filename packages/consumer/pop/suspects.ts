import pLimit from 'p-limit';
import { RETRY } from '../../dispatch/feed';
import { decideRetry, type RetryLimit } from '../../dispatch/retry-decision';

/** This many deliveries past the limit, a message runs alone. One crash or expiry is not enough for that. */
const SUSPECT_AFTER = 2;
/** This many past the limit, it becomes a dead letter without another call. */
const POISON_AFTER = 4;

/**
 * What to do with a popped message, by how often it came back.
 *
 * A listener's failure at the limit makes a dead letter. So a message that is past the limit was never settled: its
 * process ended each time. The messages that were popped with it have the same count, and only running each alone
 * shows which one is the cause.
 *
 * @param autoRenew false if letting a message expire is how the user asks for a retry
 */
export function judge(reconsumeTimes: number, limit: RetryLimit, autoRenew: boolean): 'deliver' | 'suspect' | 'dead' {
  const isPast = (margin: number): boolean => decideRetry(RETRY, reconsumeTimes - margin, limit).kind === 'deadLetter';
  if (isPast(autoRenew ? POISON_AFTER : 1)) return 'dead';
  return isPast(SUSPECT_AFTER) ? 'suspect' : 'deliver';
}

/** Runs a consumer's suspect messages one at a time. */
export class Suspects {
  readonly #line = pLimit(1);
  #shielded: Promise<unknown> = Promise.resolve();

  /**
   * @param shielding resolves once a crash no longer counts as an attempt of this message
   * @param run resolves when the message has been settled. Neither may reject.
   */
  add(shielding: Promise<unknown>, run: () => Promise<void>): void {
    this.#shielded = this.#shielded.then(() => shielding);
    void this.#line(async () => {
      await shielding;
      await this.#shielded;
      await run();
    });
  }
}
