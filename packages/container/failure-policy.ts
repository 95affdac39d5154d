import { setMaxListeners } from 'node:events';
import { type Outcome, REJECT, RELEASE, RETRY } from '../dispatch/feed';
import { noteError } from '../dispatch/last-error';
import { describeThrown } from '../support/errors';
import { now, sleep } from '../support/time';
import type { TrackedDelivery } from './delivery';
import { ListenerExecutionFailedError, MessageConversionError, outcomeAskedBy } from './errors';
import type { ContainerConfig } from './options';

/** How often a wait looks whether its queues are being left, and whether their locks hold. */
const CHECK_MS = 50;
const UNCONVERTIBLE: Outcome = { kind: 'deadLetter', reason: 'undecodable' };

/** Calls the user's listener. It returns or throws whatever that does. */
export type CallListener<T, M> = (deliveries: readonly TrackedDelivery<T, M>[]) => unknown;

/** Decides what becomes of deliveries whose converter or listener threw. */
export class FailurePolicy<T, M> {
  readonly #config: ContainerConfig<T, M>;
  readonly #closing: AbortSignal;
  readonly #call: CallListener<T, M>;

  constructor(config: ContainerConfig<T, M>, closing: AbortSignal, call: CallListener<T, M>) {
    this.#config = config;
    this.#closing = closing;
    setMaxListeners(0, closing);
    this.#call = call;
  }

  /** The same bytes would fail the same way again, so they become a dead letter without `retry`. */
  async conversionFailed(delivery: TrackedDelivery<T, M>, thrown: unknown): Promise<void> {
    await this.#fail([delivery], new MessageConversionError(delivery.body.length, thrown), UNCONVERTIBLE);
  }

  /** Tries again in place as `retry` allows, and settles the deliveries unless a try succeeds. */
  async listenerFailed(deliveries: readonly TrackedDelivery<T, M>[], thrown: unknown): Promise<void> {
    const { retry, acknowledgeMode, defaultRequeueRejected } = this.#config;
    let waitMs = retry.backoffMs;
    for (let attempt = 1; attempt < retry.maxAttempts && outcomeAskedBy(thrown) === undefined; attempt++) {
      const open = acknowledgeMode === 'NONE' ? deliveries : deliveries.filter(({ settled }) => !settled);
      if (deliveries.some(({ aborted }) => aborted) && open.length === 0) return;
      if (open.length === 0) break;
      deliveries = open;
      if (!(await this.wait(deliveries, Math.min(waitMs, retry.maxBackoffMs)))) {
        if (acknowledgeMode === 'NONE') break;
        // They have tries left, so this must not use up an attempt.
        for (const delivery of deliveries) delivery.settle(RELEASE);
        return;
      }
      waitMs *= retry.multiplier;
      for (const delivery of deliveries) delivery.countRetry();
      try {
        await this.#call(deliveries);
        return;
      } catch (again) {
        thrown = again;
      }
    }
    await this.#fail(deliveries, thrown, defaultRequeueRejected ? RETRY : REJECT);
  }

  /** Waits for `ms`, and then until the deliveries' locks hold. False as soon as one of their queues is being left. */
  async wait(deliveries: readonly TrackedDelivery<T, M>[], ms?: number): Promise<boolean> {
    const until = now() + (ms ?? 0);
    const isLeaving = (): boolean => this.#closing.aborted || deliveries.some(({ feed }) => feed.stopped);
    // A wait of 0 still takes a timer, so that endless tries cannot starve the event loop.
    if (ms !== undefined) await sleep(Math.min(ms, CHECK_MS), this.#closing);
    while (!isLeaving() && (now() < until || !deliveries.every(({ isTrusted }) => isTrusted)))
      await sleep(now() < until ? Math.min(until - now(), CHECK_MS) : CHECK_MS, this.#closing);
    return !isLeaving();
  }

  /** Reports the failure and settles it: as `errorHandler` asks, else as the cause asks, else with `fallback`. */
  async #fail(deliveries: readonly TrackedDelivery<T, M>[], cause: unknown, fallback: Outcome): Promise<void> {
    const { errorHandler, logger } = this.#config;
    const error = new ListenerExecutionFailedError<T, M>(deliveries, cause);
    for (const { message } of deliveries) noteError(message, cause, false);
    let outcome = outcomeAskedBy(cause) ?? fallback;
    try {
      if (errorHandler) await errorHandler(error);
      else if (outcome.kind !== 'ack') this.#warn(error);
    } catch (thrown) {
      const asked = outcomeAskedBy(thrown);
      if (asked !== undefined) outcome = asked;
      else if (thrown === error || thrown === cause) this.#warn(error);
      else logger.error(describeThrown(thrown), 'errorHandler threw.');
    }
    for (const delivery of deliveries) delivery.settle(outcome);
  }

  #warn({ cause, delivery: { queue, messageId, attempt }, deliveries }: ListenerExecutionFailedError<T, M>): void {
    const [thrower, thrown] =
      cause instanceof MessageConversionError ? ['converter', cause.cause] : ['listener', cause];
    this.#config.logger.warn(
      { queue, messageId, attempt, messages: deliveries.length, ...describeThrown(thrown) },
      `The ${thrower} threw. Give the container an errorHandler to see the whole error.`,
    );
  }
}
