import type { Gate } from './gate';

/** Why a message becomes a dead letter. The user's code did not ask for `undecodable`, so no broker may discard it. */
export type DeadLetterReason = 'retries exhausted' | 'rejected' | 'undecodable' | 'skipped';

/** What becomes of a message that was handed out. `release` gives it back without using up an attempt. */
export type Outcome =
  | { readonly kind: 'ack' }
  | { readonly kind: 'retry'; readonly delayMs?: number | undefined }
  | { readonly kind: 'deadLetter'; readonly reason: DeadLetterReason }
  | { readonly kind: 'release' };

/** Constants, so that settling a message allocates nothing. */
export const ACK: Outcome = { kind: 'ack' };
export const RETRY: Outcome = { kind: 'retry' };
export const REJECT: Outcome = { kind: 'deadLetter', reason: 'rejected' };
export const RELEASE: Outcome = { kind: 'release' };

/** How calls are made on a feed that is ordered by key. Each `take` begins a call, whose key is busy until `endCall`. */
export interface KeyedCalls<M> {
  /** The next message with the same key, for the call that began with `first`. */
  takeMore(first: M, at: number): M | undefined;
  /** The user's code has returned, or was never called. */
  endCall(first: M): void;
}

/** A source of messages that can be settled, such as an owned queue. A message stays in it until a worker is free. */
export interface Feed<M> {
  /** A feed that replaces another, as after a reset, has the same key. Orderly calls of one key never overlap. */
  readonly key: string;
  /** Whether only one call may run at a time, or with `byKey` one for each key. */
  readonly orderly: boolean;
  /** Set if the feed itself holds back each key whose call is running, or whose message is unsettled. */
  readonly byKey?: KeyedCalls<M>;
  /** Whether it holds retries only. It is mostly empty, so no worker is kept free for it. */
  readonly isRetry: boolean;
  /** Set if it is only filled for workers that are free, so that none has to be kept free for other feeds. */
  readonly mayUseAllWorkers?: boolean;
  readonly gate: Gate;
  /** True once it hands out nothing more. Messages that were taken can still be settled. */
  readonly stopped: boolean;
  /** Fires when `stopped` becomes true. */
  readonly stopping: AbortSignal;
  /** How many messages `take` could give now, at most. */
  available(at: number): number;
  /** The next message, if the gate is open at the time `at`. After undefined, the feed wakes its dispatcher. */
  take(at: number): M | undefined;
  /** Undoes the last `take`. */
  putBack(message: M): void;
  /** Call it at most once for each message taken. Work that it starts in the background is counted by the gate. */
  settle(message: M, outcome: Outcome): void;
  /** For statistics: how long a call took. */
  noteCall?(ms: number): void;
}

/** A message that the user's code is working on. */
export interface RunningWork<M> {
  readonly message: M;
  /** By `now()`, if its call is still running. */
  readonly startedAt: number | undefined;
  /** How often the dispatcher has tried it again in place. */
  readonly retries?: number;
  readonly timeoutMs?: number;
  /** Settles it for an operator. Its signal fires, and the feed stops waiting for the call, even if it is orderly. */
  readonly takeBack: (outcome: Outcome) => void;
}

/** Takes messages out of feeds, and gives them to the user's code. */
export interface Dispatcher<M> {
  /** `feed.take` may give something. */
  wake(feed: Feed<M>): void;
  /** Work on a stopped feed no longer counts. This fires its calls' signals, and releases what they have not settled. */
  abort(feed: Feed<M>): void;
  /** The unsettled message that passes `test`, among those that the user's code is working on. */
  findRunning?(test: (message: M) => boolean): RunningWork<M> | undefined;
}

/** A dispatcher that calls the user's code by itself. */
export interface WorkerDispatcher<M> extends Dispatcher<M> {
  /** True if it begins no more calls. */
  readonly closed?: boolean;
  /** How many calls could begin now. */
  freeCalls(): number;
}

/** How many messages these feeds could give now, at most. */
export function availableIn<M>(feeds: Iterable<Feed<M>>, at: number): number {
  let count = 0;
  for (const feed of feeds) count += feed.available(at);
  return count;
}
