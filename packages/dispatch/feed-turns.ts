import type { Feed } from './feed';

/** One key's place among the workers. It outlives its feed while a call still runs, so orderly calls never overlap. */
export interface Place<M> {
  feed: Feed<M>;
  running: number;
  listed: boolean;
}

/** Chooses the feed that a free worker serves next: in turn, and never one that already has more than its share. */
export class FeedTurns<M> {
  /** How many calls may run at once. */
  concurrency: number;
  /** Places whose feeds may have messages. */
  readonly listed: Place<M>[] = [];
  readonly #keepsWorkerFree: boolean;
  readonly #byKey = new Map<string, Place<M>>();
  #turn = 0;
  /** How many places are not for retries. */
  #ordinary = 0;

  /** @param keepsWorkerFree no feed gets all workers, so that one whose calls all hang cannot stop the others */
  constructor(concurrency: number, keepsWorkerFree: boolean) {
    this.concurrency = concurrency;
    this.#keepsWorkerFree = keepsWorkerFree;
  }

  resize(concurrency: number): void {
    this.concurrency = concurrency;
    for (const place of this.#byKey.values()) this.list(place);
  }

  offer(feed: Feed<M>): void {
    let place = this.#byKey.get(feed.key);
    if (!place) {
      this.#byKey.set(feed.key, (place = { feed, running: 0, listed: false }));
      if (!feed.isRetry) this.#ordinary++;
    }
    if (!feed.stopped) place.feed = feed;
    this.list(place);
  }

  list(place: Place<M>): void {
    if (place.listed) return;
    place.listed = true;
    this.listed.push(place);
  }

  /** The place to serve, for a caller that has a free worker. If its feed has nothing after all, call `unlistLast`. */
  next(): Place<M> | undefined {
    for (;;) {
      if (this.#turn >= this.listed.length) this.#turn = 0;
      const place = this.listed[this.#turn++];
      if (!place) return undefined;
      if (!this.#isBelowLimit(place)) this.unlistLast();
      // A worker is free, so some place is below an even share, and the loop ends.
      else if (this.#isBelowShare(place)) return place;
    }
  }

  /** Whether a worker that has just served `place` may do so again, out of turn. */
  mayStay(place: Place<M>): boolean {
    return this.#isBelowLimit(place) && this.#isBelowShare(place);
  }

  /** Takes the place that `next` gave last off the list, until it is offered or listed again. */
  unlistLast(): void {
    const [place] = this.listed.splice(--this.#turn, 1) as [Place<M>];
    place.listed = false;
    if (!place.feed.stopped || place.running > 0) return;
    this.#byKey.delete(place.feed.key);
    if (!place.feed.isRetry) this.#ordinary--;
  }

  #isBelowShare(place: Place<M>): boolean {
    return place.running * this.listed.length < this.concurrency;
  }

  #isBelowLimit({ feed, running }: Place<M>): boolean {
    if (running === 0) return true;
    const hasRivals = this.#keepsWorkerFree && !feed.mayUseAllWorkers && this.#ordinary > (feed.isRetry ? 0 : 1);
    return (!feed.orderly || feed.byKey !== undefined) && running < this.concurrency - (hasRivals ? 1 : 0);
  }
}
