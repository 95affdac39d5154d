import { isRetryTopic } from '../../protocol/names';
import type { ProcessQueue } from '../pull/process-queue';

/** One queue's place among the workers. It outlives an ownership while a call still runs, so orderly calls never overlap. */
export interface Lane {
  queue: ProcessQueue;
  readonly isRetry: boolean;
  running: number;
  listed: boolean;
}

/** Chooses the queue that a free worker serves next: in turn, and never one that already has more than its share. */
export class Lanes {
  /** How many calls may run at once. */
  concurrency: number;
  readonly #serial: boolean;
  readonly #byKey = new Map<string, Lane>();
  /** Lanes that may have messages. */
  readonly #listed: Lane[] = [];
  #turn = 0;
  #ordinaryLanes = 0;

  constructor(concurrency: number, serial: boolean) {
    this.concurrency = concurrency;
    this.#serial = serial;
  }

  get anyListed(): boolean {
    return this.#listed.length > 0;
  }

  resize(concurrency: number): void {
    this.concurrency = concurrency;
    for (const lane of this.#byKey.values()) this.list(lane);
  }

  offer(queue: ProcessQueue): void {
    let lane = this.#byKey.get(queue.key);
    if (!lane) {
      lane = { queue, isRetry: isRetryTopic(queue.queue.topic), running: 0, listed: false };
      this.#byKey.set(queue.key, lane);
      if (!lane.isRetry) this.#ordinaryLanes++;
    }
    lane.queue = queue;
    this.list(lane);
  }

  list(lane: Lane): void {
    if (lane.listed) return;
    lane.listed = true;
    this.#listed.push(lane);
  }

  /** The lane to serve, for a caller that has a free worker. If it has nothing after all, call `unlistLast`. */
  next(at: number): Lane | undefined {
    const listed = this.#listed;
    for (;;) {
      if (this.#turn >= listed.length) this.#turn = 0;
      const lane = listed[this.#turn++];
      if (!lane) return undefined;
      if (!this.#admits(lane, at)) this.unlistLast();
      // A worker is free, so some lane is below an even share, and the loop ends.
      else if (this.#isBelowShare(lane)) return lane;
    }
  }

  /** Whether a worker that has just served `lane` may do so again, out of turn. */
  mayStay(lane: Lane, at: number): boolean {
    return this.#admits(lane, at) && this.#isBelowShare(lane);
  }

  /** Takes the lane that `next` gave last off the list, until it is offered or listed again. */
  unlistLast(): void {
    const [lane] = this.#listed.splice(--this.#turn, 1);
    if (lane) lane.listed = false;
  }

  /** Forgets the lanes of queues that have been left. */
  sweep(): void {
    for (const [key, lane] of this.#byKey) {
      if (!lane.queue.stopped || lane.running > 0 || lane.listed) continue;
      this.#byKey.delete(key);
      if (!lane.isRetry) this.#ordinaryLanes--;
    }
  }

  #isBelowShare(lane: Lane): boolean {
    return lane.running * this.#listed.length < this.concurrency;
  }

  #admits(lane: Lane, at: number): boolean {
    return lane.queue.gate.isOpen(at) && lane.running < this.#capOf(lane);
  }

  /** One worker is kept from any single queue, so that a queue whose listeners all hang cannot stop the others. */
  #capOf(lane: Lane): number {
    if (this.#serial) return 1;
    const hasRivals = this.#ordinaryLanes > (lane.isRetry ? 0 : 1);
    return hasRivals && this.concurrency > 1 ? this.concurrency - 1 : this.concurrency;
  }
}
