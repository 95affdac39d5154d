import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import type { ProblemSource } from '../health';
import type { Member } from '../group/member';
import type { ProcessQueue } from './process-queue';
import type { PullLoop } from './pull-loop';
import type { QueueStatus } from '../status';

/** Longer than any long poll, so that only a queue that is not being pulled has its end asked for. */
const STALE_END_MS = 12_000;
const PAUSED_STALE_END_MS = 2000;
const WHY_MOVED = {
  expired: 'The broker deleted messages before they were consumed.',
  reset: 'The broker moved the offset.',
  moved: 'Another member or a tool stored a later offset.',
};

/** A queue's buffer and pulls, from one starting offset on. */
export interface Run {
  readonly queue: ProcessQueue;
  readonly loop: PullLoop;
}

/** Watches one owned queue's progress, for the status and for events. It changes nothing about consumption. */
export class QueueMonitor {
  readonly #member: Member;
  readonly #queue: MessageQueue;
  readonly #source: ProblemSource;
  #offset = -1;
  #movedAt = now();
  #askedAt = now();
  #stalled = false;

  constructor(member: Member, queue: MessageQueue) {
    this.#member = member;
    this.#queue = queue;
    this.#source = `stall ${queueKey(queue)}`;
  }

  tick({ queue, loop }: Run, at: number): void {
    const { committable: offset, gate } = queue;
    // A lite pull consumer that commits by hand may leave messages unfinished for as long as it likes.
    const expected = this.#member.traits.autoCommit ? queue.hasUnfinished : queue.blockedByUnfinished;
    if (offset !== this.#offset || !queue.hasUnfinished) this.#movedAt = at;
    this.#offset = offset;
    const stalledMs = Math.round(at - this.#movedAt);
    const stalled = expected && !gate.paused && stalledMs > this.#member.config.stalledAfterMs;
    if (stalled && !this.#stalled) this.#reportStall(offset, stalledMs);
    if (this.#stalled && !stalled) this.end();
    this.#stalled = stalled;

    if (at - Math.max(loop.answeredAt, this.#askedAt) < (gate.paused ? PAUSED_STALE_END_MS : STALE_END_MS)) return;
    this.#askedAt = at;
    this.#member.instance.queues.maxOffset(this.#queue).then(
      (maxOffset) => (loop.maxOffset = Math.max(loop.maxOffset ?? 0, maxOffset)),
      // Heartbeats report the outage.
      () => undefined,
    );
  }

  /** The position has jumped from `from` to `to` without the messages between being consumed. */
  moved(from: number, to: number, reason: keyof typeof WHY_MOVED): void {
    const { health } = this.#member;
    const queue = this.#queue;
    // 0 is how "from the beginning" is asked for, wherever the beginning is.
    if (from === to || (from === 0 && reason === 'expired')) return;
    health.warn(`${reason} ${queue.topic}`, { queue, from, to }, WHY_MOVED[reason]);
    if (to > from) health.emit('messagesSkipped', { queue, from, to, reason });
  }

  describe(run: Run | undefined): Omit<QueueStatus, keyof MessageQueue | 'state' | 'committedOffset'> {
    const consumedOffset = run?.queue.committable ?? null;
    const maxOffset = run?.loop.maxOffset ?? null;
    const ageMs = consumedOffset === this.#offset ? Math.round(now() - this.#movedAt) : 0;
    return {
      consumedOffset,
      pullOffset: run?.queue.cursor ?? null,
      maxOffset,
      lag: maxOffset === null || consumedOffset === null ? null : Math.max(0, maxOffset - consumedOffset),
      buffered: run?.queue.waiting ?? 0,
      oldestUnfinished: run?.queue.hasUnfinished ? { offset: run.queue.committable, ageMs } : null,
    };
  }

  end(): void {
    this.#member.health.clear(this.#source);
  }

  #reportStall(offset: number, stalledMs: number): void {
    const { health } = this.#member;
    const key = queueKey(this.#queue);
    const message = `${key} has not moved from offset ${offset} for ${stalledMs} ms. The work on that message has not finished. The command "why" tells whether it is still running or keeps failing.`;
    health.raise(this.#source, key, new RocketMQError('STALLED', message, { retriable: true }));
    health.emit('stalled', { queue: this.#queue, offset, stalledMs });
  }
}
