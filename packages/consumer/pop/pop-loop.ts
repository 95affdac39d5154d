import type { PopResult, PopSource } from '../../client/pop-api';
import { queueKey } from '../../protocol/message-queue';
import { randomHex } from '../../support/random';
import { Backoff, now, sleep } from '../../support/time';
import type { ProblemSource } from '../health';
import type { PopContext } from './pop-context';
import type { WindowUser } from './pop-window';
import type { PopTiming } from './receipt';

/** A broker wakes one waiting member for a message, and now and then none. The others look again after this long. */
const HOLD_MS = 500;
/** A reset shows only in a pop, so an idle loop makes one after this many waits. */
const WAITS_PER_IDLE_POP = 6;
const MAX_DEPTH = 128;
/** A broker that has not answered a pop for this long no longer keeps the other brokers from filling the workers. */
const OVERDUE_MS = 1000;

export interface PopLoopOptions {
  readonly source: PopSource;
  /** Resolves when the broker may be popped. After a failure it is called again. */
  readonly prepare: () => Promise<unknown>;
  /** Takes the messages of a reply. In orderly mode the result resolves when they have all been settled. */
  readonly onPopped: (result: PopResult, timing: PopTiming) => Promise<void> | undefined;
}

/**
 * Pops one queue, or any queue of a broker, whenever the window has room.
 *
 * It waits for messages with a notification and never with a held pop. A held pop cannot be cancelled, so it would take
 * messages that no worker is free for, or after the member has left.
 */
export class PopLoop implements WindowUser {
  readonly #context: PopContext;
  readonly #options: PopLoopOptions;
  readonly #key: ProblemSource;
  readonly #stopping = new AbortController();
  readonly #backoff = new Backoff(100, 1000);
  /** For a broker that keeps announcing messages which a pop does not get. */
  readonly #emptyBackoff = new Backoff(1, HOLD_MS / 2);
  /** The pops in flight. */
  readonly #pops = new Map<Promise<void>, { sentAt: number; free: () => void }>();
  /** What the next turn does. While it is `nothing`, something that is under way will set it. */
  #next: 'pop' | 'wait' | 'nothing' = 'nothing';
  /** How many pops may be in flight. */
  #depth = 1;
  #idleWaits = 0;
  /** The last reply's count of messages left, if that reply was empty. */
  #restWhenEmpty: number | undefined;
  #attemptId = randomHex(16);
  #hasPopped = false;

  constructor(context: PopContext, options: PopLoopOptions) {
    this.#context = context;
    this.#options = options;
    this.#key = `pop ${queueKey(options.source.queue)}`;
    void this.#after(options.prepare().then(() => 'wait'));
  }

  takeTurn(maxMessages: number): void {
    if (this.#next === 'wait') return void this.#after(this.#wait());
    const { window } = this.#context;
    const { orderly, queue } = this.#options.source;
    if (this.#next === 'nothing' || this.#context.acksOf(queue.brokerName).isBackedUp) return;
    // An orderly pop counts an attempt for every message of the last one that it takes again. Beginning with one message
    // clears the counts of those that only waited behind a message that crashed the process.
    const size = orderly && !this.#hasPopped ? 1 : maxMessages;
    const flight = { sentAt: now(), free: window.reserve(size) };
    const pop = this.#pop(size, flight.sentAt).then(() => {
      flight.free();
      this.#pops.delete(pop);
      this.resume();
    });
    this.#pops.set(pop, flight);
    this.resume();
  }

  /** Asks for a turn, if it has something to do. */
  resume(): void {
    const limit = { pop: this.#depth, wait: 1, nothing: 0 }[this.#next];
    if (this.#pops.size < limit && !this.#stopping.signal.aborted) this.#context.window.join(this);
    else this.#context.window.leave(this);
  }

  tick(at: number): void {
    for (const { sentAt, free } of this.#pops.values())
      if (at - sentAt > OVERDUE_MS + this.#context.window.aheadMs) free();
  }

  /** Resolves when the pops in flight have ended, and their messages have been passed on. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    this.resume();
    this.#context.health.clear(this.#key);
    await Promise.all(this.#pops.keys());
  }

  /** Makes no request until `step` has said which is next. */
  async #after(step: Promise<'pop' | 'wait'>): Promise<void> {
    this.#next = 'nothing';
    try {
      this.#next = await step;
    } catch (error) {
      const { signal } = this.#stopping;
      if (signal.aborted) return;
      this.#context.health.raiseForBroker(this.#key, this.#options.source.queue.brokerName, error);
      this.#idleWaits = WAITS_PER_IDLE_POP;
      await this.#backoff.wait(signal);
      if (!signal.aborted) void this.#after(this.#options.prepare().then(() => 'wait'));
      return;
    }
    this.resume();
  }

  async #wait(): Promise<'pop' | 'wait'> {
    // After a failure only a pop shows that all is well again, and only a pop can fetch an orderly reply that was lost.
    const isPopDue = this.#idleWaits >= WAITS_PER_IDLE_POP;
    const hasMessages = await this.#context.api.awaitMessages(this.#options.source, isPopDue ? 0 : HOLD_MS);
    this.#idleWaits = hasMessages || isPopDue ? 0 : this.#idleWaits + 1;
    return hasMessages || isPopDue ? 'pop' : 'wait';
  }

  async #pop(maxMessages: number, sentAt: number): Promise<void> {
    const { api, demand, window, health } = this.#context;
    const { source, onPopped } = this.#options;
    const invisibleMs = demand.invisibleMs();
    const attemptId = source.orderly ? this.#attemptId : undefined;
    try {
      const result = await api.pop(source, { maxMessages, invisibleMs, autoRenew: demand.autoRenew, attemptId });
      // The same id gets the same messages again, which is wanted only after a reply was lost.
      if (source.orderly) this.#attemptId = randomHex(16);
      health.clear(this.#key);
      this.#backoff.reset();
      const largest = Math.max(0, ...result.parts.map(({ records, offsets }) => records.length / offsets.length));
      window.noteReply(now() - sentAt, largest);
      if (result.parts.length === 0) {
        this.#foundNothing(result.rest);
        return;
      }
      this.#hasPopped = true;
      this.#restWhenEmpty = undefined;
      this.#emptyBackoff.reset();
      // It pops on until a reply is empty, even with nothing left: the KV engine stores an offset only at the next pop.
      const settled = onPopped(result, { sentAt, invisibleMs });
      if (settled) void this.#after(settled.then(() => 'pop'));
      else this.#depth = Math.max(1, Math.min(MAX_DEPTH, this.#depth + 1, Math.ceil(result.rest / maxMessages)));
    } catch (cause) {
      this.#depth = 1;
      if (this.#next === 'pop') void this.#after(Promise.reject(cause as Error));
    }
  }

  #foundNothing(rest: number): void {
    // It may only have met another pop at the broker's lock.
    this.#depth = Math.ceil(this.#depth * 0.75) - Number(this.#depth > 1 && this.#depth < 4);
    if (this.#pops.size > 1 || this.#next !== 'pop') return;
    const isStuck = rest === this.#restWhenEmpty;
    this.#restWhenEmpty = rest;
    if (isStuck) void this.#after(sleep(this.#emptyBackoff.next(), this.#stopping.signal).then(() => 'wait'));
    else this.#next = 'wait';
  }
}
