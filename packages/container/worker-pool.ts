import { clearTimeout, setImmediate, setTimeout, soon } from '../support/timers';
import { TimeSlice } from '../support/time-slice';
import { now, within } from '../support/time';
import type { Delivery, TrackedDelivery } from './delivery';
import { type Call, FailurePolicy } from './failure-policy';
import { Inbox } from './inbox';
import type { ContainerConfig } from './options';

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | null | undefined)?.then === 'function';
}

function acknowledge<T, M>(deliveries: readonly TrackedDelivery<T, M>[]): void {
  for (const delivery of deliveries) delivery.settle('ack');
}

function finish<T, M>(deliveries: readonly TrackedDelivery<T, M>[]): void {
  for (const delivery of deliveries) delivery.finish();
}

/** Takes messages from the inbox through the converter and the listener. A worker exists only while it has work. */
export class WorkerPool<T, M> {
  readonly inbox: Inbox<M>;
  readonly #config: ContainerConfig<T, M>;
  readonly #call: Call<T, M>;
  readonly #failures: FailurePolicy<T, M>;
  readonly #slice = new TimeSlice();
  #size: number;
  #busy = 0;
  #wakeQueued = false;
  #yielding = false;
  #batchTimer: NodeJS.Timeout | undefined;
  #batchDue = false;
  #onIdle: (() => void) | undefined;

  constructor(config: ContainerConfig<T, M>, size: number) {
    const { listener, batchListener } = config;
    this.#config = config;
    this.#size = size;
    // A batch listener gets a copy, which it may sort or empty.
    this.#call = listener
      ? (deliveries) => listener(deliveries[0] as Delivery<T, M>)
      : (deliveries) => batchListener?.([...deliveries]);
    this.inbox = new Inbox(config.source.reader, () => this.#wakeSoon());
    this.#failures = new FailurePolicy(config, this.inbox, this.#call);
  }

  get size(): number {
    return this.#size;
  }

  get busy(): number {
    return this.#busy;
  }

  /** Workers past the new size finish their call first. */
  resize(size: number): void {
    this.#size = size;
    this.#wakeSoon();
  }

  /** Starts no more calls, waits up to `shutdownTimeoutMs` for what was started, and abandons the rest. */
  async drain(): Promise<void> {
    const { inbox } = this;
    const { shutdownTimeoutMs, logger } = this.#config;
    inbox.close();
    this.#resetBatchTimer();
    const idle = new Promise<void>((resolve) => (this.#onIdle = resolve));
    this.#wake();
    if (!(await within(shutdownTimeoutMs, idle))) {
      logger.warn(
        { running: this.#busy, unsettled: inbox.unsettled, shutdownTimeoutMs },
        'Stopped waiting for listeners; their unsettled messages will be delivered again',
      );
    }
    inbox.abandon();
  }

  /** Deferred, so that no listener runs inside a socket's parser or another listener's `ack()`. */
  #wakeSoon(): void {
    if (this.#wakeQueued) return;
    // When every worker is busy, each will look for more work by itself.
    if (this.#busy >= this.#size) return;
    if (this.inbox.waiting === 0 && !this.inbox.closed) return;
    this.#wakeQueued = true;
    soon(() => {
      this.#wakeQueued = false;
      this.#wake();
    });
  }

  #wake(): void {
    while (this.#busy < this.#size && this.#nextCount() > 0) void this.#work();
    this.#checkIdle();
  }

  #checkIdle(): void {
    if (this.#busy === 0 && this.inbox.unsettled === 0) this.#onIdle?.();
  }

  /** How many messages a free worker should take now. If a batch is short, it starts the wait for more. */
  #nextCount(): number {
    const { inbox } = this;
    const { batchSize, prefetchCount, receiveTimeoutMs } = this.#config;
    if (inbox.closed || this.#yielding) return 0;
    const available = Math.min(inbox.waiting, this.#size * prefetchCount - inbox.unsettled);
    if (available >= batchSize) return batchSize;
    if (available <= 0) return 0;
    if (this.#batchDue) return available;
    this.#batchTimer ??= setTimeout(() => {
      this.#batchDue = true;
      this.#wake();
    }, receiveTimeoutMs);
    return 0;
  }

  #resetBatchTimer(): void {
    clearTimeout(this.#batchTimer);
    this.#batchTimer = undefined;
    this.#batchDue = false;
  }

  /** The hot path: a message costs no promise but the one its listener returns. */
  async #work(): Promise<void> {
    const { acknowledgeMode } = this.#config;
    this.#busy++;
    for (let count; this.#busy <= this.#size && (count = this.#nextCount()) > 0;) {
      const taken = this.#take(count);
      const deliveries = Array.isArray(taken) ? taken : await taken;
      if (acknowledgeMode === 'NONE') acknowledge(deliveries);
      try {
        const result = deliveries.length > 0 ? this.#call(deliveries) : undefined;
        if (isThenable(result)) await result;
      } catch (thrown) {
        await this.#failures.listenerFailed(deliveries, thrown);
      }
      if (acknowledgeMode === 'AUTO') acknowledge(deliveries);
      finish(deliveries);
      if (this.#slice.isOver(now())) this.#yield();
    }
    this.#busy--;
    this.#checkIdle();
  }

  /** Takes `count` messages, and gives those that could be converted. */
  #take(count: number): TrackedDelivery<T, M>[] | Promise<TrackedDelivery<T, M>[]> {
    if (this.#batchTimer !== undefined) this.#resetBatchTimer();
    const deliveries = [this.inbox.take<T>()];
    while (deliveries.length < count) deliveries.push(this.inbox.take<T>());
    // Almost always every conversion succeeds at once, and this stays undefined.
    let outcomes: Map<TrackedDelivery<T, M>, boolean | Promise<boolean>> | undefined;
    for (const delivery of deliveries) {
      const outcome = this.#convert(delivery);
      if (outcome !== true) (outcomes ??= new Map()).set(delivery, outcome);
    }
    return outcomes === undefined ? deliveries : this.#converted(deliveries, outcomes);
  }

  async #converted(
    deliveries: TrackedDelivery<T, M>[],
    outcomes: Map<TrackedDelivery<T, M>, boolean | Promise<boolean>>,
  ): Promise<TrackedDelivery<T, M>[]> {
    const good = [];
    for (const delivery of deliveries) if (await (outcomes.get(delivery) ?? true)) good.push(delivery);
    // A converter can outlast `stop()` or the channel, and those messages are someone else's by now.
    finish(good.filter(({ lost }) => lost));
    return good.filter(({ lost }) => !lost);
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

  #yield(): void {
    if (this.#yielding) return;
    this.#yielding = true;
    setImmediate(() => {
      this.#yielding = false;
      this.#slice.begin();
      this.#wake();
    });
  }
}
