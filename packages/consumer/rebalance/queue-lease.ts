import { BrokerError } from '../../client/errors';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { messageOf, RocketMQError } from '../../remoting/errors';
import { now } from '../../remoting/time';
import type { Health } from '../health';
import type { LockHolder } from './queue-locks';

/** Half of the broker's 60 s, as in Java. */
const TRUST_MS = 30_000;
/** How long a member that has lost its connection gets to come back before its queues are taken from it. */
export const ABSENCE_GRACE_MS = 700;
/** A handover that takes longer than this shows in the status. */
const NOTEWORTHY_WAIT_MS = 1000;

export interface LeaseOptions {
  readonly queue: MessageQueue;
  readonly health: Health;
  /** Never go on without the lock. */
  readonly strict: boolean;
  /** How long the previous owner may take to let go. */
  readonly patienceMs: number;
  /** Whether the broker lists no other member, so that the lock must be a dead process's. */
  readonly isAlone: () => boolean;
  /** Whether a slave can serve the queue while its master, which holds the locks, is down. */
  readonly hasSlave: () => boolean;
  /** The queue may be consumed, for the first time or again. */
  readonly onSecured: () => void;
  /** The first request has not brought the lock. */
  readonly onDelayed: () => void;
  /** Another member has the lock that we held. */
  readonly onLost: () => void;
}

/**
 * Our standing with one queue's lock.
 *
 * For an orderly consumer the lock is the right to consume. For others it is a fence: the next owner waits at it until
 * the last one has committed, so that a handover repeats nothing, and goes on without it when waiting cannot help.
 */
export class QueueLease implements LockHolder {
  readonly #options: LeaseOptions;
  readonly #source: string;
  readonly #wantedAt = now();
  #state: 'wanted' | 'held' | 'unfenced' = 'wanted';
  #refusedAt: number | undefined;
  #aloneAt: number | undefined;
  #trustUntil = 0;

  constructor(options: LeaseOptions) {
    this.#options = options;
    this.#source = `lock ${queueKey(options.queue)}`;
  }

  /** By `now()`: until when nobody else can have been given the queue. */
  get trustUntil(): number {
    return this.#state === 'unfenced' ? Infinity : this.#trustUntil;
  }

  get held(): boolean {
    return this.#state === 'held';
  }

  /** The connection was lost. The broker may have restarted without our lock, or a peer may have released it. */
  doubt(): void {
    this.#trustUntil = 0;
    this.#refusedAt = this.#aloneAt = undefined;
  }

  end(): void {
    this.#options.health.clear(this.#source);
  }

  granted(askedAt: number): void {
    this.#state = 'held';
    this.#trustUntil = askedAt + TRUST_MS;
    this.#options.health.clear(this.#source);
    this.#options.onSecured();
  }

  refused(): void {
    const { queue, health, strict, patienceMs, isAlone, onLost, onDelayed } = this.#options;
    if (this.#state === 'held') {
      onLost();
      return;
    }
    if (this.#state === 'unfenced') return;
    const at = now();
    const waitedMs = at - (this.#refusedAt ??= at);
    this.#aloneAt = isAlone() ? (this.#aloneAt ?? at) : undefined;
    if (!strict && at - (this.#aloneAt ?? at) > ABSENCE_GRACE_MS) {
      this.#unfence('Its last owner has died.');
      return;
    }
    if (!strict && waitedMs > patienceMs) {
      this.#unfence('Its last owner did not let go in time.');
      return;
    }
    if (waitedMs > NOTEWORTHY_WAIT_MS) {
      const message = `Another member still holds the lock of ${queueKey(queue)}. It lets go when it has drained, or 60 s after it died.`;
      health.raise(
        this.#source,
        queue.topic,
        new RocketMQError('WAITING_FOR_LOCK', message, { retriable: true }),
        'info',
      );
    }
    onDelayed();
  }

  failed(error: unknown): void {
    const { queue, health, strict, hasSlave, onDelayed } = this.#options;
    if (this.#state === 'unfenced') return;
    const neverGranted = error instanceof BrokerError && !error.retriable;
    const overdue = error instanceof BrokerError && now() - this.#wantedAt > this.#options.patienceMs;
    const masterDown = this.#state === 'wanted' && hasSlave() && now() - this.#wantedAt > ABSENCE_GRACE_MS;
    if (!strict && (neverGranted || overdue || masterDown)) {
      this.#unfence(messageOf(error));
      return;
    }
    health.raiseForBroker(this.#source, queue.brokerName, error);
    onDelayed();
  }

  #unfence(reason: string): void {
    const { queue, health, onSecured } = this.#options;
    this.#state = 'unfenced';
    health.clear(this.#source);
    const message = `Consuming ${queueKey(queue)} without its handover lock, so recent messages may repeat. ${reason}`;
    health.fault(queue.topic, new RocketMQError('HANDOVER_UNFENCED', message, { retriable: true }));
    onSecured();
  }
}
