import { BrokerError } from '../../client/errors';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { messageOf, RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import type { Health } from '../health';
import { isDenied, type Term } from '../group/presence';
import type { LockHolder } from '../group/queue-locks';
import { ABSENCE_GRACE_MS, ALONE_MS } from '../group/timings';

/** A handover that takes longer than this shows in the status. */
const NOTEWORTHY_WAIT_MS = 1000;

export interface LeaseOptions {
  readonly queue: MessageQueue;
  readonly health: Health;
  /** Never go on without the lock. */
  readonly strict: boolean;
  /** How long a granted lock is trusted. */
  readonly trustMs: number;
  /** How long the previous owner may take to let go. */
  readonly patienceMs: number;
  /** Whether the broker lists no other member, so that the lock must be a dead process's. */
  readonly isAlone: () => boolean;
  /** Whether a slave serves the queue while its master, which holds the locks, is down. */
  readonly onlySlaveIsUp: () => boolean;
  /** The queue may be consumed, for the first time or again. */
  readonly onSecured: () => void;
  /** The first request has not brought the lock. */
  readonly onDelayed: () => void;
  /** Another member has the lock of a queue that we were reading. */
  readonly onLost: () => void;
}

type LeaseState =
  | { readonly kind: 'wanted'; refusedAt?: number | undefined; aloneAt?: number | undefined }
  | { readonly kind: 'held'; readonly term: Term; readonly until: number }
  | { readonly kind: 'unfenced'; readonly untilMasterIsBack: boolean };

/**
 * Whether this member has one queue's lock, and what to do if not.
 *
 * For an orderly consumer the lock is the right to consume. For others it is a fence: the next owner waits at it until
 * the last one has committed, so that a handover repeats nothing, and goes on without it when waiting cannot help.
 */
export class QueueLease implements LockHolder {
  readonly #options: LeaseOptions;
  readonly #source: string;
  #state: LeaseState = { kind: 'wanted' };
  /** Since when every request has failed. */
  #failingSince: number | undefined;

  constructor(options: LeaseOptions) {
    this.#options = options;
    this.#source = `lock ${queueKey(options.queue)}`;
  }

  get held(): boolean {
    return this.#state.kind === 'held';
  }

  /** By `now()`: until when nobody else can have been given the queue. A lock from an earlier term counts for nothing. */
  trustUntil(term: Term | undefined): number {
    const state = this.#state;
    if (state.kind === 'unfenced') return state.untilMasterIsBack && term ? 0 : Infinity;
    return state.kind === 'held' && state.term === term ? state.until : 0;
  }

  end(): void {
    this.#options.health.clear(this.#source);
  }

  granted(askedAt: number, term: Term): void {
    this.#state = { kind: 'held', term, until: askedAt + this.#options.trustMs };
    this.#failingSince = undefined;
    this.#options.health.clear(this.#source);
    this.#options.onSecured();
  }

  refused(): void {
    const { queue, health, strict, patienceMs, isAlone, onLost, onDelayed } = this.#options;
    this.#failingSince = undefined;
    const state = this.#state;
    if (state.kind === 'held' || (state.kind === 'unfenced' && state.untilMasterIsBack)) onLost();
    if (state.kind !== 'wanted') return;
    const at = now();
    const waitedMs = at - (state.refusedAt ??= at);
    state.aloneAt = isAlone() ? (state.aloneAt ?? at) : undefined;
    if (!strict && at - (state.aloneAt ?? at) > ALONE_MS) this.#unfence('Its last owner has died.', false);
    else if (!strict && waitedMs > patienceMs) this.#unfence('Its last owner did not let go in time.', false);
    else {
      const message = `Another member still holds the lock of ${queueKey(queue)}. It lets go when it has drained, or at most 60 s after it died.`;
      const waiting = new RocketMQError('WAITING_FOR_LOCK', message, { retriable: true });
      if (waitedMs > NOTEWORTHY_WAIT_MS) health.raise(this.#source, queue.topic, waiting, 'info');
      else health.clear(this.#source);
      onDelayed();
    }
  }

  failed(error: unknown): void {
    const { queue, health, strict, patienceMs, onlySlaveIsUp, onDelayed } = this.#options;
    const state = this.#state;
    const failingMs = now() - (this.#failingSince ??= now());
    if (state.kind === 'wanted') state.refusedAt = state.aloneAt = undefined;
    if (state.kind === 'unfenced' && !state.untilMasterIsBack) return;
    if (!strict && (isDenied(error) || (error instanceof BrokerError && failingMs > patienceMs))) {
      this.#unfence(messageOf(error), false);
    } else if (!strict && state.kind === 'wanted' && onlySlaveIsUp() && failingMs > ABSENCE_GRACE_MS) {
      this.#unfence(messageOf(error), true);
    } else if (state.kind !== 'unfenced') {
      health.raiseForBroker(this.#source, queue.brokerName, error);
      onDelayed();
    }
  }

  #unfence(reason: string, untilMasterIsBack: boolean): void {
    const { queue, health, onSecured } = this.#options;
    this.#state = { kind: 'unfenced', untilMasterIsBack };
    health.clear(this.#source);
    const message = `Consuming ${queueKey(queue)} without its handover lock, so recent messages may repeat. ${reason}`;
    health.fault(queue.topic, new RocketMQError('HANDOVER_UNFENCED', message, { retriable: true }));
    onSecured();
  }
}
