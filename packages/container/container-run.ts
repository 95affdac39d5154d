import { quote, RocketMQError, toRocketMQError } from '../support/errors';
import { Backoff, now, sleep, unlessAborted } from '../support/time';
import type { Delivery } from './delivery';
import { DeliveryDispatcher } from './delivery-dispatcher';
import { FatalListenerStartupError } from './errors';
import type { ContainerConfig } from './options';
import type { SourceSession } from './source';

/** What a run tells its container. */
export interface RunObserver {
  /** The source is consuming, for the first time or after a fault. */
  connected(): void;
  fault(error: RocketMQError): void;
  /** The run has given up, and must be stopped. */
  fatal(error: FatalListenerStartupError): void;
}

/** A queue that vanishes may only be being declared anew, so it gets this many recovery intervals to return. */
const MISSING_QUEUE_GRACE_INTERVALS = 3;

/** A container from one `start()` to the next `stop()`: its workers, and the loop that keeps its source connected. */
export class ContainerRun<T, M> {
  readonly dispatcher: DeliveryDispatcher<T, M>;
  readonly #config: ContainerConfig<T, M>;
  readonly #observer: RunObserver;
  readonly session: SourceSession<M>;
  readonly #stopping = new AbortController();
  readonly #supervising: Promise<void>;
  /** Aborted to have the source connected again: after a fault, a resize, or to end the loop. */
  #recheck = new AbortController();
  #everConnected = false;
  #healthy = false;
  #missing = '';
  #allMissingSince: number | undefined;
  #lastLogged: string | undefined;

  constructor(config: ContainerConfig<T, M>, workers: number, observer: RunObserver) {
    const { prefetchCount, batchSize, shutdownTimeoutMs, missingQueuesFatal, logger } = config;
    this.#config = config;
    this.#observer = observer;
    this.dispatcher = new DeliveryDispatcher(config, workers);
    this.session = config.source.open({
      prefetchCount,
      batchSize,
      shutdownTimeoutMs,
      missingQueuesFatal,
      logger,
      dispatcher: this.dispatcher,
      interrupted: (error) => {
        this.#fault(error);
        this.#recheck.abort();
      },
      noticed: (error) => observer.fault(error),
    });
    if (this.session.around) {
      this.dispatcher.wrapListener((deliveries, next) => {
        const messages = deliveries.map(({ message }) => message);
        return this.session.around?.(messages, deliveries[0] as Delivery<T, M>, next);
      });
    }
    this.#supervising = this.#supervise();
  }

  get ready(): boolean {
    return this.session.ready;
  }

  resize(workers: number): void {
    this.dispatcher.pool.resize(workers);
    this.#recheck.abort();
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    this.#recheck.abort();
    const drained = this.dispatcher.drain();
    await Promise.all([drained, this.session.close(drained), this.#supervising]);
  }

  async #supervise(): Promise<void> {
    const { recoveryIntervalMs } = this.#config;
    const { signal: stopping } = this.#stopping;
    const backoff = new Backoff(Math.min(100, recoveryIntervalMs), recoveryIntervalMs);
    while (!stopping.aborted) {
      const { signal: recheck } = (this.#recheck = new AbortController());
      try {
        const missing = await unlessAborted(this.session.connect(this.dispatcher.pool.size), stopping);
        if (stopping.aborted) return;
        this.#checkQueues(missing);
        if (!this.#everConnected || (!this.#healthy && missing.length === 0 && this.session.ready)) {
          this.#everConnected = true;
          this.#healthy = missing.length === 0;
          this.#lastLogged = undefined;
          this.#observer.connected();
        }
        if (missing.length === 0) {
          // A connection that breaks as soon as it is made keeps its backoff.
          await sleep(recoveryIntervalMs, recheck);
          if (!recheck.aborted) {
            backoff.reset();
            await new Promise((resolve) => recheck.addEventListener('abort', resolve));
          }
          if (this.#healthy) continue;
        }
      } catch (thrown) {
        if (stopping.aborted) return;
        if (thrown instanceof FatalListenerStartupError) {
          this.#observer.fatal(thrown);
          return;
        }
        this.#fault(toRocketMQError(thrown));
      }
      await backoff.wait(stopping);
    }
  }

  #checkQueues(missing: readonly string[]): void {
    const { source, missingQueuesFatal, recoveryIntervalMs } = this.#config;
    const names = missing.map((name) => quote(name)).join(', ');
    const problem = `The broker has no queue or topic named ${names}.`;
    this.#allMissingSince = missing.length === source.queues.length ? (this.#allMissingSince ?? now()) : undefined;
    const graceMs = this.#everConnected ? MISSING_QUEUE_GRACE_INTERVALS * recoveryIntervalMs : 0;
    if (missingQueuesFatal && this.#allMissingSince !== undefined && now() - this.#allMissingSince >= graceMs) {
      throw new FatalListenerStartupError(`${problem} Create it, or set missingQueuesFatal: false to wait for it.`);
    }
    if (names !== '' && names !== this.#missing) {
      this.#fault(new RocketMQError('QUEUE_NOT_FOUND', `${problem} It is read once it appears.`, { retriable: true }));
    }
    this.#missing = names;
  }

  #fault(error: RocketMQError): void {
    if (this.#stopping.signal.aborted) return;
    this.#healthy = false;
    // An outage is a few lines in the log, however long it lasts.
    if (error.message !== this.#lastLogged) this.#config.logger.warn({ code: error.code }, error.message);
    this.#lastLogged = error.message;
    this.#observer.fault(error);
  }
}
