import { callAround } from '../dispatch/around';
import {
  ACK,
  availableIn,
  type Feed,
  type Outcome,
  RELEASE,
  type RunningWork,
  type WorkerDispatcher,
} from '../dispatch/feed';
import { type Caller, WorkerPool } from '../dispatch/worker-pool';
import { within } from '../support/time';
import { clearTimeout, setTimeout } from '../support/timers';
import { type DeliveryOwner, TrackedDelivery } from './delivery';
import { type CallListener, FailurePolicy } from './failure-policy';
import type { ContainerConfig } from './options';
import type { MessageReader } from './source';

/** The deliveries that a worker has taken, and those of them that reach the listener. */
interface Call<T, M> {
  readonly taken: TrackedDelivery<T, M>[];
  converted: TrackedDelivery<T, M>[];
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | null | undefined)?.then === 'function';
}

/** Takes messages through a container's converter and listener, on the worker pool. */
export class DeliveryDispatcher<T, M> implements WorkerDispatcher<M>, Caller<M, Call<T, M>>, DeliveryOwner<M> {
  readonly pool: WorkerPool<M, Call<T, M>>;
  readonly reader: MessageReader<M>;
  /** Each delivery holds its feed, and only until it is settled. */
  readonly holdsFeed = false;
  /** Deliveries that have been taken and not settled. */
  unsettled = 0;
  /** Workers that are in a call. */
  busy = 0;
  readonly #config: ContainerConfig<T, M>;
  readonly #failures: FailurePolicy<T, M>;
  readonly #closing = new AbortController();
  /** Unsettled deliveries whose call has ended. */
  readonly #leftOpen = new Set<TrackedDelivery<T, M>>();
  #callListener: CallListener<T, M>;
  #state: 'open' | 'at prefetch limit' | 'closed' = 'open';
  /** The wait for a short batch to fill. */
  #batchWait: NodeJS.Timeout | 'over' | undefined;
  #onIdle: (() => void) | undefined;

  constructor(config: ContainerConfig<T, M>, size: number) {
    const { listener, batchListener, aroundConsume } = config;
    this.#config = config;
    this.reader = config.source.reader;
    this.pool = new WorkerPool(this, { size, keepsWorkerFree: false });
    // The user's code gets a copy, which it may sort or empty.
    this.#callListener = listener
      ? (deliveries) => listener(deliveries[0] as TrackedDelivery<T, M>)
      : (deliveries) => batchListener?.([...deliveries]);
    if (aroundConsume) this.wrapListener((deliveries, next) => callAround(aroundConsume, [...deliveries], next));
    this.#failures = new FailurePolicy(config, this.#closing.signal, (deliveries) => this.#callListener(deliveries));
  }

  wrapListener(wrapper: (deliveries: readonly TrackedDelivery<T, M>[], next: () => unknown) => unknown): void {
    const inner = this.#callListener;
    this.#callListener = (deliveries) => wrapper(deliveries, () => inner(deliveries));
  }

  get closed(): boolean {
    return this.#state === 'closed';
  }

  freeCalls(): number {
    if (this.closed) return 0;
    return Math.max(0, Math.min(this.pool.free, Math.ceil(this.#room() / this.#config.batchSize)));
  }

  wake(feed: Feed<M>): void {
    this.pool.wake(feed);
  }

  /** Work on a delivery that is already settled still counts when its feed is lost, so only `drain` aborts that. */
  abort(feed: Feed<M>): void {
    for (const delivery of this.#live()) if (delivery.feed === feed && !delivery.settled) delivery.abort();
    this.pool.wake(feed);
  }

  findRunning(test: (message: M) => boolean): RunningWork<M> | undefined {
    const delivery = this.#live().find((it) => !it.settled && test(it.message));
    if (!delivery) return undefined;
    const worker = this.pool.workers.find(({ call }) => call.taken.includes(delivery));
    const takeBack = (outcome: Outcome): void => {
      delivery.settle(outcome);
      for (const taken of worker?.call.taken ?? [delivery]) taken.abort();
      if (worker) this.pool.abandon(worker);
      delivery.feed.byKey?.endCall(delivery.message);
    };
    const retries = delivery.attempt - 1 - this.reader.earlierDeliveries(delivery.message);
    return { message: delivery.message, startedAt: worker?.startedAt, retries, takeBack };
  }

  /** Starts no more calls, waits up to `shutdownTimeoutMs` for what was started, and aborts the rest. */
  async drain(): Promise<void> {
    const { shutdownTimeoutMs, logger } = this.#config;
    this.#state = 'closed';
    this.#closing.abort();
    this.#endBatchWait();
    const idle = new Promise<void>((resolve) => (this.#onIdle = resolve));
    this.#checkIdle();
    if (await within(shutdownTimeoutMs, idle)) return;
    logger.warn(
      { running: this.busy, unsettled: this.unsettled, shutdownTimeoutMs },
      'Stopped waiting for listeners; their unsettled messages will be delivered again',
    );
    for (const delivery of this.#live()) delivery.abort();
  }

  /** A short batch starts the wait for more. */
  mayBegin(at: number): boolean {
    const { batchSize, receiveTimeoutMs } = this.#config;
    if (this.#state === 'closed') return false;
    const room = this.#room();
    this.#state = room < batchSize ? 'at prefetch limit' : 'open';
    if (batchSize === 1) return room > 0;
    const available = Math.min(room, availableIn(this.pool.feeds, at));
    if (available >= batchSize || available <= 0 || this.#batchWait === 'over') return available > 0;
    this.#batchWait ??= setTimeout(() => {
      this.#batchWait = 'over';
      this.pool.schedule();
    }, receiveTimeoutMs);
    return false;
  }

  begin(feed: Feed<M>, at: number): Call<T, M> | undefined {
    const { batchSize } = this.#config;
    const first = feed.take(at);
    if (first === undefined) return undefined;
    const taken = [new TrackedDelivery<T, M>(first, feed, this)];
    if (batchSize > 1) {
      const size = Math.min(batchSize, this.#room());
      for (const from of [feed, ...this.pool.feeds]) {
        for (let message; taken.length < size && (message = from.take(at)) !== undefined;)
          taken.push(new TrackedDelivery(message, from, this));
      }
      this.#endBatchWait();
    }
    this.unsettled += taken.length;
    this.busy++;
    return { taken, converted: taken };
  }

  /** The hot path: a message costs no promise but the one its listener returns. */
  run(call: Call<T, M>): unknown {
    // Almost always every conversion succeeds at once, and this stays undefined.
    let outcomes: Map<TrackedDelivery<T, M>, boolean | Promise<boolean>> | undefined;
    for (const delivery of call.taken) {
      const outcome = this.#convert(delivery);
      if (outcome !== true) (outcomes ??= new Map()).set(delivery, outcome);
    }
    return outcomes ? this.#runLater(call, outcomes) : this.#deliver(call.converted);
  }

  returned({ taken, converted }: Call<T, M>): void {
    if (this.#config.acknowledgeMode === 'AUTO') for (const delivery of converted) delivery.settle(ACK);
    for (const delivery of taken) if (delivery.leaveOpen()) this.#leftOpen.add(delivery);
    const first = taken[0] as TrackedDelivery<T, M>;
    first.feed.byKey?.endCall(first.message);
    this.busy--;
    this.#checkIdle();
  }

  async threw(call: Call<T, M>, error: unknown): Promise<void> {
    await this.#failures.listenerFailed(call.converted, error);
    this.returned(call);
  }

  settled(delivery: TrackedDelivery<unknown, M>, wasLeftOpen: boolean): void {
    this.unsettled--;
    if (this.#state === 'at prefetch limit') this.pool.schedule();
    if (!wasLeftOpen) return;
    this.#leftOpen.delete(delivery as TrackedDelivery<T, M>);
    this.#checkIdle();
  }

  #live(): TrackedDelivery<T, M>[] {
    return [...this.pool.workers.flatMap(({ call }) => call.taken), ...this.#leftOpen];
  }

  #room(): number {
    return this.pool.size * this.#config.prefetchCount - this.unsettled;
  }

  #checkIdle(): void {
    if (this.busy === 0 && this.unsettled === 0) this.#onIdle?.();
  }

  #endBatchWait(): void {
    if (this.#batchWait !== 'over') clearTimeout(this.#batchWait);
    this.#batchWait = undefined;
  }

  #deliver(deliveries: TrackedDelivery<T, M>[]): unknown {
    if (this.#config.acknowledgeMode === 'NONE') for (const delivery of deliveries) delivery.settle(ACK);
    return deliveries.length > 0 ? this.#callListener(deliveries) : undefined;
  }

  /** While a converter runs, the container may stop or lose its channel or lock, so that is checked afterwards. */
  async #runLater(call: Call<T, M>, outcomes: Map<unknown, boolean | Promise<boolean>>): Promise<unknown> {
    const converted = [];
    for (const delivery of call.taken) if (await (outcomes.get(delivery) ?? true)) converted.push(delivery);
    await this.#failures.wait(converted);
    for (const delivery of converted) if (!delivery.isTrusted) delivery.settle(RELEASE);
    return this.#deliver((call.converted = converted.filter(({ isTrusted }) => isTrusted)));
  }

  #convert(delivery: TrackedDelivery<T, M>): boolean | Promise<boolean> {
    try {
      const payload = this.#config.converter(delivery.body, delivery);
      if (isThenable(payload)) return this.#convertLater(delivery, payload);
      delivery.payload = payload;
      return true;
    } catch (thrown) {
      return this.#refuse(delivery, thrown);
    }
  }

  async #convertLater(delivery: TrackedDelivery<T, M>, payload: PromiseLike<T>): Promise<boolean> {
    try {
      delivery.payload = await payload;
      return true;
    } catch (thrown) {
      return this.#refuse(delivery, thrown);
    }
  }

  /** Not awaited: a slow `errorHandler` must not hold up the message's neighbours. */
  #refuse(delivery: TrackedDelivery<T, M>, thrown: unknown): false {
    void this.#failures.conversionFailed(delivery, thrown);
    return false;
  }
}
