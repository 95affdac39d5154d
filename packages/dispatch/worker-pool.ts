import { Roster } from '../support/roster';
import { now } from '../support/time';
import { TimeSlice } from '../support/time-slice';
import { setImmediate } from '../support/timers';
import type { Feed } from './feed';
import { FeedTurns, type Place } from './feed-turns';

/** Changing feeds for each quick call would keep hundreds of replies half read, and out of the processor's cache. */
const STAY_MS = 1;

/** Says what a call `C` is: which messages it has, what it runs, and what its end means. Only `run` may throw. */
export interface Caller<M, C> {
  /** Whether leaving a feed waits for its calls to end. An orderly feed always waits. */
  readonly holdsFeed: boolean;
  /** Whether a call may begin now. After false, call the pool's `schedule` when that may have changed. */
  mayBegin(at: number): boolean;
  /** Takes the messages of one call, beginning with this feed. Undefined if the feed gives none. */
  begin(feed: Feed<M>, at: number): C | undefined;
  /** Calls the user's code. The pool awaits the result. */
  run(call: C): unknown;
  returned(call: C, result: unknown): void;
  /** The worker stays busy until the result has resolved. */
  threw(call: C, error: unknown): Promise<void> | undefined;
}

/** Runs one call after another for as long as there is work, so a message costs no task of its own. */
export interface Worker<M, C> {
  /** -1 once the worker has been abandoned. */
  slot: number;
  place: Place<M>;
  feed: Feed<M>;
  call: C;
  startedAt: number;
  /** Until then it goes on with its feed, if that has more. */
  stayUntil: number;
}

/** The workers of a push consumer or a container. A worker exists only while it has work. */
export class WorkerPool<M, C> {
  readonly #caller: Caller<M, C>;
  readonly #turns: FeedTurns<M>;
  readonly #workers = new Roster<Worker<M, C>>();
  readonly #slice = new TimeSlice();
  #scheduled = false;

  constructor(caller: Caller<M, C>, options: { readonly size: number; readonly keepsWorkerFree: boolean }) {
    this.#caller = caller;
    this.#turns = new FeedTurns(options.size, options.keepsWorkerFree);
  }

  get size(): number {
    return this.#turns.concurrency;
  }

  /** How many more workers could be in a call. */
  get free(): number {
    return Math.max(0, this.size - this.#workers.size);
  }

  /** The workers that are in a call. */
  get workers(): Worker<M, C>[] {
    return this.#workers.list();
  }

  /** The feeds that may have messages. */
  get feeds(): Feed<M>[] {
    return this.#turns.listed.map(({ feed }) => feed);
  }

  /** Workers past the new size finish their call first. */
  resize(size: number): void {
    this.#turns.resize(size);
    this.schedule();
  }

  /** Has the workers look at a feed. They forget one that has stopped. */
  wake(feed: Feed<M>): void {
    this.#turns.offer(feed);
    this.schedule();
  }

  /** Starts workers at the end of this turn of the event loop, so that one start serves all its replies. */
  schedule(): void {
    if (this.#scheduled || this.#turns.listed.length === 0) return;
    this.#scheduled = true;
    setImmediate(this.#startWorkers);
  }

  /** Stops waiting for a worker's call, and lets another worker take its place. */
  abandon(worker: Worker<M, C>): void {
    this.#workers.delete(worker);
    this.#vacate(worker);
    this.schedule();
  }

  readonly #startWorkers = (): void => {
    this.#scheduled = false;
    this.#slice.begin();
    for (let worker; this.#workers.size < this.size && (worker = this.#assign(undefined));) void this.#work(worker);
  };

  async #work(worker: Worker<M, C>): Promise<void> {
    const caller = this.#caller;
    this.#workers.add(worker);
    do {
      const { call } = worker;
      try {
        const result = caller.run(call);
        caller.returned(call, typeof result === 'object' && result !== null ? await Promise.resolve(result) : result);
      } catch (error) {
        // No await without need: the worker must not be abandoned after its call has ended.
        const handled = caller.threw(call, error);
        if (handled) await handled;
      }
      if (worker.slot < 0) {
        this.schedule();
        return;
      }
      this.#vacate(worker);
    } while (this.#workers.size <= this.size && this.#assign(worker));
    this.#workers.delete(worker);
  }

  #vacate({ place, feed }: Worker<M, C>): void {
    place.running--;
    if (this.#caller.holdsFeed || feed.orderly) feed.gate.leave();
    this.#turns.list(place);
  }

  /** Gives a worker, or a new one, its next call. */
  #assign(worker: Worker<M, C> | undefined): Worker<M, C> | undefined {
    const at = now();
    worker?.feed.noteCall?.(at - worker.startedAt);
    if (this.#slice.isOver(at)) {
      this.schedule();
      return undefined;
    }
    if (!this.#caller.mayBegin(at)) return undefined;
    if (worker && at < worker.stayUntil && this.#turns.mayStay(worker.place)) {
      if (this.#begin(worker, worker.place, at)) return worker;
    }
    for (let place; (place = this.#turns.next());) {
      const assigned = this.#begin(worker, place, at);
      if (assigned) {
        assigned.stayUntil = at + STAY_MS;
        return assigned;
      }
      this.#turns.unlistLast();
    }
    return undefined;
  }

  #begin(worker: Worker<M, C> | undefined, place: Place<M>, startedAt: number): Worker<M, C> | undefined {
    const { feed } = place;
    const call = this.#caller.begin(feed, startedAt);
    if (call === undefined) return undefined;
    place.running++;
    if (this.#caller.holdsFeed || feed.orderly) feed.gate.enter();
    if (!worker) return { slot: -1, place, feed, call, startedAt, stayUntil: 0 };
    worker.place = place;
    worker.feed = feed;
    worker.call = call;
    worker.startedAt = startedAt;
    return worker;
  }
}
