import { EventEmitter } from 'node:events';
import { availableIn } from '../dispatch/feed';
import { emitSafely } from '../support/emit';
import { describeThrown, RocketMQError } from '../support/errors';
import { abortSignal, optional, readOptions } from '../support/options';
import { now } from '../support/time';
import { ContainerRun } from './container-run';
import type { Delivery } from './delivery';
import { FatalListenerStartupError } from './errors';
import { type ContainerConfig, type ContainerOptions, readContainerOptions, workerCount } from './options';
import type { MessageSource } from './source';

/** A container's state. It can be started and stopped any number of times. */
export type ContainerState = 'STOPPED' | 'STARTING' | 'RUNNING' | 'STOPPING';

/** A container's events. None is named `error`, so none has to be listened to. */
export interface ContainerEvents {
  /** It is consuming, and `start()` is about to resolve. */
  started: [];
  /** Something went wrong that it will try to recover from. */
  fault: [error: RocketMQError];
  /** It is consuming every queue again after a lost connection, a cancelled consumer or a missing queue. */
  recovered: [];
  /** It has given up, and is stopping. */
  fatal: [error: FatalListenerStartupError];
  /** It has disconnected from the broker. */
  stopped: [];
}

/** What `status()` gives. It is JSON-safe. */
export interface ContainerStatus {
  /** Its present state. */
  readonly state: ContainerState;
  /** Whether it is running and messages can arrive. */
  readonly ready: boolean;
  /** How many workers it has. */
  readonly concurrentConsumers: number;
  /** Workers that are in a call, or waiting to try one again. */
  readonly busyConsumers: number;
  /** Messages received and not yet given to a listener. */
  readonly prefetched: number;
  /** Deliveries given to a listener and not yet settled. */
  readonly unsettled: number;
}

/** A payload that is not a `Buffer` has to come from a converter. */
type ConverterIfNeeded<T> = Buffer extends T ? unknown : { readonly converter: unknown };

type ListenerWrapper<T, M> = (deliveries: readonly Delivery<T, M>[], next: () => unknown) => unknown;

/** One start, and the stop that ends it. */
interface Cycle<T, M> {
  readonly run: ContainerRun<T, M>;
  readonly started: Promise<void>;
  running: boolean;
  /** Why `started` rejects, if the cycle ends before it is running. */
  readonly refuseStart: (error: Error) => void;
  stopped?: Promise<void>;
}

/**
 * Runs one listener against a broker, and owns the consumers, prefetch, acknowledgements, errors and lifecycle.
 * `T` is the payload, and `M` the broker's own message type.
 */
export class SimpleMessageListenerContainer<T = Buffer, M = unknown>
  extends EventEmitter<ContainerEvents>
  implements AsyncDisposable
{
  readonly #config: ContainerConfig<T, M>;
  #workers: number;
  #wrapper: ListenerWrapper<T, M> | undefined;
  #cycle: Cycle<T, M> | undefined;
  /** Counts calls of `stop()`, so that a start which is waiting for an earlier stop can see a later one. */
  #stops = 0;

  /** Throws if an option is unknown or wrong. */
  constructor(options: ContainerOptions<T, M> & NoInfer<ConverterIfNeeded<T>>) {
    super();
    this.#config = readContainerOptions(options);
    this.#workers = this.#config.concurrentConsumers;
  }

  /** Its present state. */
  get state(): ContainerState {
    if (this.#cycle === undefined) return 'STOPPED';
    if (this.#cycle.stopped) return 'STOPPING';
    return this.#cycle.running ? 'RUNNING' : 'STARTING';
  }

  /**
   * Resolves once the container is consuming, and keeps trying while the broker is out of reach.
   * Rejects with `FatalListenerStartupError`, or with the code START_CANCELLED on `stop()` or `signal`.
   */
  async start(options: { readonly signal?: AbortSignal } = {}): Promise<void> {
    const { signal } = readOptions('start', options, { signal: optional(abortSignal) });
    if (!this.#config.listener && !this.#config.batchListener) {
      throw new FatalListenerStartupError('The container has no listener. Give it listener or batchListener.');
    }
    const stops = this.#stops;
    if (this.#cycle?.stopped) await this.#cycle.stopped;
    if (signal?.aborted || stops !== this.#stops) throw startCancelled(signal?.reason);
    const cycle = (this.#cycle ??= this.#begin());
    const cancel = (): void => {
      if (!cycle.running) void this.#end(cycle, startCancelled(signal?.reason));
    };
    signal?.addEventListener('abort', cancel);
    try {
      await cycle.started;
    } finally {
      signal?.removeEventListener('abort', cancel);
    }
  }

  /** Ends intake, waits up to `shutdownTimeoutMs` for running listeners, and leaves the rest to be delivered again. */
  async stop(): Promise<void> {
    this.#stops++;
    if (this.#cycle) await this.#end(this.#cycle, startCancelled());
  }

  /** Changes the number of workers, now and for later starts. No call is cut short, and nothing is repeated. */
  setConcurrentConsumers(count: number): void {
    this.#workers = workerCount(count, 'concurrentConsumers');
    this.#cycle?.run.resize(count);
  }

  /** What the container is doing now. */
  status(): ContainerStatus {
    const { state } = this;
    const run = this.#cycle?.run;
    return {
      state,
      ready: state === 'RUNNING' && run?.ready === true,
      concurrentConsumers: this.#workers,
      busyConsumers: run?.dispatcher.busy ?? 0,
      prefetched: availableIn(run?.dispatcher.pool.feeds ?? [], now()),
      unsettled: run?.dispatcher.unsettled ?? 0,
    };
  }

  /** @internal */
  get source(): MessageSource<M> {
    return this.#config.source;
  }

  /** @internal The parts of the present start. */
  get run(): ContainerRun<T, M> | undefined {
    return this.#cycle?.run;
  }

  /** @internal Puts a wrapper outside `aroundConsume`, from the next start on. */
  wrapListener(wrapper: ListenerWrapper<T, M>): void {
    this.#wrapper = wrapper;
  }

  /** Calls `stop`, for `await using`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  #begin(): Cycle<T, M> {
    let confirmStart!: () => void;
    let refuseStart!: (error: Error) => void;
    const started = new Promise<void>((resolve, reject) => ([confirmStart, refuseStart] = [resolve, reject]));
    const run = new ContainerRun(this.#config, this.#workers, {
      connected: () => {
        const event = cycle.running ? 'recovered' : 'started';
        cycle.running = true;
        confirmStart();
        this.#announce(event);
      },
      fault: (error) => this.#announce('fault', error),
      fatal: (error) => {
        if (cycle.running) this.#config.logger.error({ code: error.code }, `The container stops. ${error.message}`);
        void this.#end(cycle, error);
        this.#announce('fatal', error);
      },
    });
    if (this.#wrapper) run.dispatcher.wrapListener(this.#wrapper);
    const cycle: Cycle<T, M> = { run, started, refuseStart, running: false };
    return cycle;
  }

  /** A start in progress rejects only once nothing of it is left. */
  #end(cycle: Cycle<T, M>, startError: Error): Promise<void> {
    return (cycle.stopped ??= cycle.run.stop().finally(() => {
      this.#cycle = undefined;
      cycle.refuseStart(startError);
      this.#announce('stopped');
    }));
  }

  #announce<E extends keyof ContainerEvents>(event: E, ...args: ContainerEvents[E]): void {
    emitSafely(this, event, args, (error) =>
      this.#config.logger.error({ event, ...describeThrown(error) }, 'An event listener threw.'),
    );
  }
}

function startCancelled(cause?: unknown): RocketMQError {
  return new RocketMQError('START_CANCELLED', 'The container was stopped before it had started.', { cause });
}
