import { describeThrown } from '../support/errors';
import { now, sleep } from '../support/time';
import type { TrackedDelivery } from './delivery';
import { ListenerExecutionFailedError, MessageConversionError, settlementAskedBy } from './errors';
import type { Inbox } from './inbox';
import type { ContainerConfig } from './options';
import type { Settlement } from './source';

/** Calls the user's listener. It returns or throws whatever that does. */
export type Call<T, M> = (deliveries: readonly TrackedDelivery<T, M>[]) => unknown;

/** Decides what becomes of deliveries whose converter or listener threw. */
export class FailurePolicy<T, M> {
  readonly #config: ContainerConfig<T, M>;
  readonly #inbox: Inbox<M>;
  readonly #call: Call<T, M>;

  constructor(config: ContainerConfig<T, M>, inbox: Inbox<M>, call: Call<T, M>) {
    this.#config = config;
    this.#inbox = inbox;
    this.#call = call;
  }

  /** The same bytes would fail the same way again, so they become a dead letter without `retry`. */
  async conversionFailed(delivery: TrackedDelivery<T, M>, thrown: unknown): Promise<void> {
    await this.#fail([delivery], new MessageConversionError(delivery.body.length, thrown), 'unconvertible');
    delivery.finish();
  }

  /** Tries again in place as `retry` allows, and settles the deliveries unless a try succeeds. */
  async listenerFailed(deliveries: readonly TrackedDelivery<T, M>[], thrown: unknown): Promise<void> {
    const { retry, acknowledgeMode, defaultRequeueRejected } = this.#config;
    let waitMs = retry.backoffMs;
    for (let attempt = 1; attempt < retry.maxAttempts && settlementAskedBy(thrown) === undefined; attempt++) {
      const open = acknowledgeMode === 'NONE' ? deliveries : deliveries.filter(({ settled }) => !settled);
      if (open.length === 0) break;
      deliveries = open;
      if (!(await this.#backOff(deliveries, Math.min(waitMs, retry.maxBackoffMs)))) {
        if (acknowledgeMode === 'NONE') break;
        // They have tries left, so they are no dead letters. Left unsettled, they would hold a RocketMQ offset back.
        for (const delivery of deliveries) delivery.settle('requeue');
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
    await this.#fail(deliveries, thrown, defaultRequeueRejected ? 'requeue' : 'reject');
  }

  /** False if the wait was cut short because a delivery's queue is being left. */
  async #backOff(deliveries: readonly TrackedDelivery<T, M>[], ms: number): Promise<boolean> {
    const until = now() + ms;
    const leaving = (): boolean => deliveries.some((delivery) => delivery.leaving);
    // A wait of 0 still takes a timer, so that endless tries cannot starve the event loop.
    while (!leaving()) {
      await sleep(Math.max(0, until - now()), this.#inbox.nextLeaving);
      if (now() >= until) break;
    }
    return !leaving();
  }

  /** Reports the failure and settles it: as `errorHandler` asks, else as the cause asks, else with `fallback`. */
  async #fail(deliveries: readonly TrackedDelivery<T, M>[], cause: unknown, fallback: Settlement): Promise<void> {
    const { errorHandler, logger } = this.#config;
    const error = new ListenerExecutionFailedError<T, M>(deliveries, cause);
    let settlement = settlementAskedBy(cause) ?? fallback;
    try {
      if (errorHandler) await errorHandler(error);
      else if (settlement !== 'ack') this.#warn(error);
    } catch (thrown) {
      const asked = settlementAskedBy(thrown);
      if (asked !== undefined) settlement = asked;
      else if (thrown === error || thrown === cause) this.#warn(error);
      else logger.error(describeThrown(thrown), 'errorHandler threw.');
    }
    for (const delivery of deliveries) delivery.settle(settlement);
  }

  #warn({ cause, delivery: { queue, messageId, attempt }, deliveries }: ListenerExecutionFailedError<T, M>): void {
    const [culprit, thrown] =
      cause instanceof MessageConversionError ? ['converter', cause.cause] : ['listener', cause];
    this.#config.logger.warn(
      { queue, messageId, attempt, messages: deliveries.length, ...describeThrown(thrown) },
      `The ${culprit} threw. Give the container an errorHandler to see the whole error.`,
    );
  }
}
