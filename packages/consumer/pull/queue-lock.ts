import { BrokerError } from '../../client/errors';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { messageOf, RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import type { ProblemSource } from '../health';
import type { Member } from '../group/member';
import { isDenied, type Term } from '../group/presence';
import type { LockHolder, QueueLocks } from '../group/queue-locks';
import { ABSENCE_GRACE_MS, ALONE_MS, HANDOVER_SLACK_MS, lockTimes } from '../group/timings';

/** A handover that takes longer than this shows in the status. */
const REPORTED_WAIT_MS = 1000;

export interface QueueLockOptions {
  readonly queue: MessageQueue;
  /** Undefined when the queue is not shared with other members, and so needs no lock. */
  readonly locks: QueueLocks | undefined;
  /** Whether the broker lists no other member, and releasing the locks of the known dead has not helped. */
  readonly isHolderUnknown: (refusedAt: number) => boolean;
  /** The queue may be consumed, for the first time or again. */
  readonly onSecured: () => void;
  /** The first request has not brought the lock. */
  readonly onDelayed: () => void;
  /** Another member has the lock of a queue that we were reading. */
  readonly onLost: () => void;
}

type LockState =
  | { readonly kind: 'wanted'; refusedAt?: number | undefined; aloneAt?: number | undefined }
  | { readonly kind: 'held'; readonly term: Term; readonly until: number }
  | { readonly kind: 'unfenced'; readonly untilMasterIsBack: boolean }
  | { readonly kind: 'ended' };

/**
 * Whether this member has one queue's lock, and what to do if not.
 *
 * For an orderly consumer the lock is the right to consume. For others it is a fence: the next owner waits at it until
 * the last one has committed, so that a handover repeats nothing, and goes on without it when waiting cannot help.
 */
export class QueueLock implements LockHolder {
  readonly #member: Member;
  readonly #options: QueueLockOptions;
  readonly #source: ProblemSource;
  /** How long the previous owner may take to release the lock. */
  readonly #maxWaitMs: number;
  #state: LockState = { kind: 'wanted' };
  /** Since when every request has failed. */
  #failingSince: number | undefined;

  constructor(member: Member, options: QueueLockOptions) {
    this.#member = member;
    this.#options = options;
    this.#source = `lock ${queueKey(options.queue)}`;
    this.#maxWaitMs = member.config.drainTimeoutMs + HANDOVER_SLACK_MS;
  }

  get isShared(): boolean {
    return this.#options.locks !== undefined;
  }

  get held(): boolean {
    return this.#state.kind === 'held';
  }

  /** True once the queue is no longer ours. */
  get ended(): boolean {
    return this.#state.kind === 'ended';
  }

  /** Which of the queue's servers this member is connected to. Only the master holds locks. */
  get servers(): 'master' | 'slave only' | 'none' {
    const [{ heartbeats }, { brokerName }] = [this.#member, this.#options.queue];
    if (heartbeats.session(brokerName)) return 'master';
    return heartbeats.sessions(brokerName).length > 0 ? 'slave only' : 'none';
  }

  request(): void {
    const { locks, queue, onSecured } = this.#options;
    if (locks) locks.want(queue, this);
    else onSecured();
  }

  /** This member's present term or session on the queue's master. It is only compared. */
  term(at: number): object | undefined {
    const { locks, queue } = this.#options;
    return locks ? locks.term(at) : this.#member.heartbeats.session(queue.brokerName);
  }

  /** By `now()`: until when nobody else can have been given the queue. A lock from an earlier term counts for nothing. */
  trustUntil(at: number): number {
    const state = this.#state;
    if (!this.isShared) return this.ended ? 0 : Infinity;
    if (state.kind === 'unfenced') return state.untilMasterIsBack && this.term(at) ? 0 : Infinity;
    return state.kind === 'held' && state.term === this.term(at) ? state.until : 0;
  }

  isTrusted(at: number): boolean {
    return at < this.trustUntil(at);
  }

  /** Without `unlock`, the lock is left to expire. */
  end(unlock: boolean): void {
    const { locks, queue } = this.#options;
    this.#state = { kind: 'ended' };
    if (unlock) locks?.release(queue);
    locks?.forget(queue);
    this.#member.health.clear(this.#source);
  }

  granted(askedAt: number, term: Term): void {
    const { traits, health } = this.#member;
    if (this.ended) return;
    this.#state = { kind: 'held', term, until: askedAt + lockTimes(traits.orderly, traits.orderlyLeaseMs).trustMs };
    this.#failingSince = undefined;
    health.clear(this.#source);
    this.#options.onSecured();
  }

  refused(): void {
    const { queue, isHolderUnknown, onLost, onDelayed } = this.#options;
    const { health, traits } = this.#member;
    this.#failingSince = undefined;
    const state = this.#state;
    if (state.kind === 'held' || (state.kind === 'unfenced' && state.untilMasterIsBack)) onLost();
    if (state.kind !== 'wanted') return;
    const at = now();
    const waitedMs = at - (state.refusedAt ??= at);
    state.aloneAt = isHolderUnknown(state.refusedAt) ? (state.aloneAt ?? at) : undefined;
    if (!traits.orderly && at - (state.aloneAt ?? at) > ALONE_MS) this.#unfence('Its last owner has died.', false);
    else if (!traits.orderly && waitedMs > this.#maxWaitMs)
      this.#unfence('Its last owner did not release it in time.', false);
    else {
      const message = `Another member still holds the lock of ${queueKey(queue)}. That member releases it when its running work has ended. If it has died, the lock expires within 60 s.`;
      const waiting = new RocketMQError('WAITING_FOR_LOCK', message, { retriable: true });
      if (waitedMs > REPORTED_WAIT_MS) health.raise(this.#source, queue.topic, waiting, 'info');
      else health.clear(this.#source);
      onDelayed();
    }
  }

  failed(error: unknown): void {
    const { queue, onDelayed } = this.#options;
    const { health, traits } = this.#member;
    const state = this.#state;
    const failingMs = now() - (this.#failingSince ??= now());
    if (state.kind === 'wanted') state.refusedAt = state.aloneAt = undefined;
    if (this.ended || (state.kind === 'unfenced' && !state.untilMasterIsBack)) return;
    if (!traits.orderly && (isDenied(error) || (error instanceof BrokerError && failingMs > this.#maxWaitMs))) {
      this.#unfence(messageOf(error), false);
    } else if (
      !traits.orderly &&
      state.kind === 'wanted' &&
      this.servers === 'slave only' &&
      failingMs > ABSENCE_GRACE_MS
    ) {
      this.#unfence(messageOf(error), true);
    } else if (state.kind !== 'unfenced') {
      health.raiseForBroker(this.#source, queue.brokerName, error);
      onDelayed();
    }
  }

  #unfence(reason: string, untilMasterIsBack: boolean): void {
    const { queue, onSecured } = this.#options;
    const { health } = this.#member;
    this.#state = { kind: 'unfenced', untilMasterIsBack };
    health.clear(this.#source);
    const message = `Consuming ${queueKey(queue)} without its handover lock, so recent messages may repeat. ${reason}`;
    health.fault(queue.topic, new RocketMQError('HANDOVER_UNFENCED', message, { retriable: true }));
    onSecured();
  }
}
