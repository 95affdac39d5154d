import type { EventEmitter } from 'node:events';
import type { Outcome } from '../dispatch/feed';
import { emitSafely } from '../support/emit';
import type { ErrorCode } from '../support/error-codes';
import { describeThrown, isOutage, RocketMQError, toRocketMQError } from '../support/errors';
import type { Logger } from '../support/logger';
import { now, wallClock } from '../support/time';
import type { ConsumerEvents } from './events';
import type { Counters, Problem } from './status';
import type { Tally } from './topic-stats';

/** The same problem with the same subject is logged at most this often. */
const LOG_GAP_MS = 60_000;
const NOT_READY: readonly ErrorCode[] = [
  'BROKER_UNREACHABLE',
  'BROKER_REFUSED',
  'ACCESS_DENIED',
  'TLS_FAILED',
  'OFFSET_STORE_FAILED',
  'CODEC_UNAVAILABLE',
  'NOT_SUPPORTED',
];

/** What can have a lasting problem. The second word, where there is one, names a queue, a topic or a broker. */
export type ProblemSource =
  | ('start' | 'name servers' | 'share' | 'subscriptions' | 'codec' | 'listeners' | 'onAssigned')
  | `${'pull' | 'pop' | 'offset' | 'lock' | 'stall' | 'route' | 'rebalance' | 'broker'} ${string}`;

interface ActiveProblem extends Problem {
  readonly code: ErrorCode;
  message: string;
  readonly id: string;
  /** How many sources have it now. */
  sources: number;
}

/** A consumer's problems, counters, events and log. An outage that hits every queue is one problem and one line. */
export class Health {
  readonly counters: Counters = { consumed: 0, failed: 0, retried: 0, deadLettered: 0 };
  readonly #emitter: EventEmitter<ConsumerEvents>;
  readonly #logger: Logger;
  readonly #consumerGroup: string;
  readonly #bySource = new Map<ProblemSource, ActiveProblem>();
  readonly #byId = new Map<string, ActiveProblem>();
  readonly #logged = new Map<string, { at: number; repeats: number }>();

  constructor(emitter: EventEmitter<ConsumerEvents>, logger: Logger, consumerGroup: string) {
    this.#emitter = emitter;
    this.#logger = logger;
    this.#consumerGroup = consumerGroup;
  }

  get problems(): Problem[] {
    return [...this.#byId.values()].map(({ code, message, since }) => ({ code, message, since }));
  }

  get ready(): boolean {
    return ![...this.#byId.values()].some(({ code }) => NOT_READY.includes(code));
  }

  /** Counts a message's outcome, for the status and for its topic's rates. */
  count({ kind }: Outcome, tally: Tally): void {
    if (kind === 'ack') {
      this.counters.consumed++;
      tally.consumed++;
    } else if (kind !== 'release') {
      this.counters.failed++;
      tally.failed++;
      if (kind === 'retry') this.counters.retried++;
    }
  }

  /**
   * Notes a lasting problem, until `clear(source)`.
   * @param source what has the problem, such as one queue's pulls
   * @param subject what it is about, such as a broker: sources with the same code and subject share a problem
   * @param level `info` for a state that is normal but explains why nothing arrives; it emits no fault
   */
  raise(source: ProblemSource, subject: string, thrown: unknown, level: 'warn' | 'info' = 'warn'): void {
    const error = toRocketMQError(thrown);
    const id = `${error.code} ${subject}`;
    const known = this.#byId.get(id);
    if (known) known.message = error.message;
    if (known && this.#bySource.get(source) === known) return;
    this.clear(source);
    const since = new Date(wallClock()).toISOString();
    const problem = known ?? { id, code: error.code, message: error.message, since, sources: 0 };
    problem.sources++;
    this.#byId.set(id, problem);
    this.#bySource.set(source, problem);
    if (known) return;
    if (level === 'warn') this.fault(subject, error);
    else this.log('info', { code: error.code }, error.message);
  }

  /** As `raise`, for a failed request to a broker. */
  raiseForBroker(source: ProblemSource, brokerName: string, thrown: unknown): void {
    this.raise(source, brokerName, asOutage('BROKER_UNREACHABLE', thrown));
  }

  clear(source: ProblemSource): void {
    const problem = this.#bySource.get(source);
    if (!problem) return;
    this.#bySource.delete(source);
    if (--problem.sources > 0) return;
    this.#byId.delete(problem.id);
    this.log('info', { code: problem.code }, `The problem has ended: ${problem.id}`);
  }

  /** Clears the sources that start with `prefix` and whose remainder passes `test`. */
  clearWhere(prefix: string, test: (rest: string) => boolean): void {
    for (const source of this.#bySource.keys())
      if (source.startsWith(prefix) && test(source.slice(prefix.length))) this.clear(source);
  }

  /** Reports something that happened once. Its cause is left out of the log, as it may hold anything. */
  fault(subject: string, error: RocketMQError): void {
    this.warn(`${error.code} ${subject}`, { code: error.code }, error.message);
    this.emit('fault', error);
  }

  /** Logs a warning, unless one of the same `kind` was logged lately. */
  warn(kind: string, fields: object, message: string): void {
    const last = this.#logged.get(kind);
    if (last && now() - last.at < LOG_GAP_MS) {
      last.repeats++;
      return;
    }
    this.#logged.set(kind, { at: now(), repeats: 0 });
    this.log('warn', last?.repeats ? { ...fields, repeatsNotLogged: last.repeats } : fields, message);
  }

  log(level: keyof Logger, fields: object, message: string): void {
    this.#logger[level]({ consumerGroup: this.#consumerGroup, ...fields }, message);
  }

  emit<E extends keyof ConsumerEvents>(event: E, payload: ConsumerEvents[E][0]): void {
    emitSafely(this.#emitter, event, [payload], (error) =>
      this.warn(`event ${event}`, describeThrown(error), `A listener of the ${event} event threw.`),
    );
  }
}

/** Gives a lost connection or a timeout the code of the problem that it amounts to. */
export function asOutage(code: 'BROKER_UNREACHABLE' | 'NAMESRV_UNREACHABLE', thrown: unknown): unknown {
  if (!isOutage(thrown)) return thrown;
  return new RocketMQError(code, thrown.message, { cause: thrown, retriable: true });
}
