import type { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import { IllegalStateError } from '../../support/errors';
import { nextTurn, now, sleep } from '../../support/time';
import { TimeSlice } from '../../support/time-slice';
import type { Health } from '../health';
import { ProcessQueue } from '../pull/process-queue';
import type { QueueReader } from '../queue-reader';
import { Acknowledgements } from './acknowledgements';
import type { LitePullConfig, PollRequest } from './lite-pull-options';
import { Notifier } from './notifier';
import { PollBuffer } from './poll-buffer';
import { RebalanceCallbacks } from './rebalance-callbacks';

/** Keeps a loop that polls on after a shutdown from spinning. */
const CLOSED_POLL_MS = 10;
/** Inflating several bodies of this size for one poll would hold up the event loop. */
const LARGE_BODY_BYTES = 256 * 1024;
const ONE_MESSAGE = { timeoutMs: 60_000, minMessages: 1, maxMessages: 1 };

/** What the service has the owner of a queue do. */
export interface QueueControl {
  /** Commits what has finished, in the background. */
  readonly store: (queue: ProcessQueue) => void;
  /** Starts the queue again at its first unfinished message. */
  readonly redeliver: (queue: ProcessQueue) => void;
}

/**
 * Gives buffered messages to whoever polls, and keeps a queue from being handed on while the user works on it.
 *
 * A message is finished by `ack`, by `finish`, or under `autoCommit` by the next `poll`, and by nothing else.
 */
export class PollService implements QueueReader {
  closed = false;
  readonly callbacks: RebalanceCallbacks;
  readonly #config: LitePullConfig;
  readonly #health: Health;
  readonly #control: QueueControl;
  readonly #buffer = new PollBuffer();
  readonly #acks: Acknowledgements;
  readonly #slice = new TimeSlice();
  readonly #arrival = new Notifier();
  readonly #progress = new Notifier();
  /** The user was given messages and has not asked for more since. */
  #working = false;
  #openLoops = 0;
  /** The user has left the last loop, or the `await using` block, so unfinished messages are not waited for. */
  #givenUp = false;
  #waiting: PollRequest | undefined;
  #revoking = 0;

  constructor(config: LitePullConfig, health: Health, control: QueueControl) {
    this.#config = config;
    this.#health = health;
    this.#control = control;
    this.#acks = new Acknowledgements(control.store);
    this.callbacks = new RebalanceCallbacks(config, health);
  }

  async poll(request: PollRequest): Promise<MessageExt[]> {
    const { timeoutMs, minMessages, maxMessages, signal } = request;
    if (this.#config.autoCommit && this.#waiting && !this.#waiting.signal?.aborted) {
      throw new IllegalStateError(
        "Another poll is still waiting, and with autoCommit each would commit the other's messages. Poll in one loop, or set autoCommit: false and call commit(messages).",
      );
    }
    this.#pollAgain();
    signal?.throwIfAborted();
    let at = now();
    const deadline = at + timeoutMs;
    let messages = this.#slice.isOver(at) ? [] : this.#collect(at, minMessages, maxMessages);
    if (messages.length > 0) return messages;
    this.#waiting = request;
    try {
      // Even a poll that does not wait lets the event loop run, or a loop of them would stop it for good.
      await (this.closed ? sleep(CLOSED_POLL_MS) : nextTurn());
      for (;;) {
        this.#slice.begin();
        at = now();
        signal?.throwIfAborted();
        messages = this.#collect(at, at < deadline ? minMessages : 1, maxMessages);
        if (messages.length > 0 || at >= deadline || this.closed) return messages;
        await this.#arrival.wait(deadline - at, signal);
      }
    } finally {
      if (this.#waiting === request) this.#waiting = undefined;
    }
  }

  loopBegan(): void {
    if (this.#config.autoCommit) {
      throw new IllegalStateError(
        'Iterating needs autoCommit: false, because asking for the next message does not show that the last one is done. Set it, and call ack(message) after the work on each message.',
      );
    }
    this.#openLoops++;
  }

  /** The next message of an iteration if one can be had at once. */
  takeNow(): MessageExt | undefined {
    if (this.#waiting) return undefined;
    this.#pollAgain();
    const at = now();
    const message = this.#slice.isOver(at) || !this.#isOpen() ? undefined : this.#buffer.take(at);
    if (message) this.#handOut(message);
    return message;
  }

  /** The next message of an iteration; undefined once it is to end. */
  async takeLater(signal: AbortSignal): Promise<MessageExt | undefined> {
    try {
      let message: MessageExt | undefined;
      while (!message && !this.closed) [message] = await this.poll({ ...ONE_MESSAGE, signal });
      return message;
    } catch (error) {
      if (signal.aborted) return undefined;
      throw error;
    }
  }

  /** A loop was left by `break` or `throw`. While other loops are open, unfinished messages may be theirs. */
  loopLeft(): void {
    if (--this.#openLoops === 0) this.giveUp();
  }

  /** Nobody works on the unfinished messages any more. They come again, unless they are finished first. */
  giveUp(): void {
    this.#givenUp = true;
    this.#progress.fire();
  }

  ack(message: MessageExt): void {
    const queue = this.#acks.ack(message);
    if (queue?.stopped && !queue.hasUnfinished) this.#progress.fire();
  }

  /** Marks these messages, or all that were polled, as finished. Gives the queues concerned, or undefined for all. */
  finish(messages: readonly MessageExt[] | undefined): Set<ProcessQueue> | undefined {
    const queues = messages && new Set(messages.flatMap((message) => this.#acks.queueOf(message) ?? []));
    if (!messages) this.#buffer.finishPolled();
    for (const message of messages ?? []) ProcessQueue.of(message)?.finish(message);
    this.#progress.fire();
    return queues;
  }

  /** Call it before a queue is moved, as its acknowledgements end with it. */
  storeAcks(queue: ProcessQueue): void {
    this.#acks.storeNow(queue);
  }

  /** Ends pending polls and loops. */
  close(): void {
    this.closed = true;
    this.#arrival.fire();
    this.#progress.fire();
  }

  wake(queue: ProcessQueue): void {
    this.#acks.add(queue);
    this.#buffer.offer(queue);
    this.#arrival.fire();
  }

  gained(queue: MessageQueue, leaving: AbortSignal): Promise<void> {
    return this.callbacks.assigned(queue, leaving);
  }

  async drain(queue: ProcessQueue): Promise<void> {
    const { onRevoked, drainTimeoutMs } = this.#config;
    // From the user's return until onRevoked has run, polls get nothing: it could commit their messages by accident.
    if (onRevoked) this.#revoking++;
    while (!queue.aborted && this.#isInUse(queue)) await this.#progress.wait(drainTimeoutMs);
    // A commit() in onRevoked must not cover work that was cut short, and may have failed.
    if (onRevoked && !queue.aborted && (this.#working || this.#givenUp)) {
      for (const other of this.#buffer.abandonPolled()) if (!other.stopped) this.#control.redeliver(other);
    }
    await this.callbacks.revoked(queue.queue, false);
    if (onRevoked) this.#revoking--;
    this.#arrival.fire();
    await queue.gate.idle();
    this.#acks.storeNow(queue);
    if (this.closed && this.#config.autoCommit && !queue.aborted && queue.hasUnfinished) this.#warnOfLastPoll();
  }

  aborted(queue: ProcessQueue): void {
    this.#buffer.forget(queue);
    this.#acks.forget(queue);
    this.#progress.fire();
  }

  lost(queue: MessageQueue): void {
    void this.callbacks.revoked(queue, true);
  }

  tick(at: number): void {
    this.#acks.tick(at);
    this.callbacks.tick();
    this.#progress.fire();
  }

  /** Whether handing a queue on has to wait for the user. */
  #isInUse(queue: ProcessQueue): boolean {
    const { onRevoked, autoCommit } = this.#config;
    // Under autoCommit, the code that calls shutdown() is usually the code that would have to poll again.
    if (this.#givenUp || (autoCommit && this.closed)) return false;
    // onRevoked must not run in the middle of the work on a poll, whichever queue that came from.
    return onRevoked ? this.#working && this.#buffer.hasUnfinished() : queue.hasUnfinished;
  }

  #warnOfLastPoll(): void {
    const message =
      'The last poll was not committed, so its messages will be delivered again. If the work on them is done, call commit() before shutdown().';
    this.#health.warn('last poll', {}, message);
  }

  #isOpen(): boolean {
    return !this.closed && this.#revoking === 0;
  }

  #pollAgain(): void {
    if (this.#config.autoCommit) this.#buffer.finishPolled();
    else if (this.#givenUp && !this.closed) {
      for (const queue of this.#buffer.abandonPolled()) this.#control.redeliver(queue);
      this.#givenUp = false;
    }
    this.#working = false;
    this.#progress.fire();
  }

  #collect(at: number, min: number, max: number): MessageExt[] {
    const messages: MessageExt[] = [];
    if (!this.#isOpen() || (min > 1 && this.#buffer.available(at) < min)) return messages;
    for (let message; messages.length < max && (message = this.#buffer.take(at));) {
      messages.push(message);
      if (message.body.length > LARGE_BODY_BYTES && messages.length >= min && this.#slice.isOver(now())) break;
    }
    // Only now, so that the budget also bounds what one poll inflates.
    for (const message of messages) this.#handOut(message);
    return messages;
  }

  #handOut(message: MessageExt): void {
    ProcessQueue.of(message)?.release(message);
    this.#health.counters.consumed++;
    this.#working = true;
  }
}
