import type { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import { IllegalStateError } from '../../remoting/errors';
import { nextTurn, now, sleep } from '../../remoting/time';
import { TimeSlice } from '../../remoting/time-slice';
import type { Health } from '../health';
import { ProcessQueue } from '../pull/process-queue';
import type { QueueReader } from '../queue-reader';
import type { LitePullConfig, PollRequest } from './lite-pull-options';
import { Occasion } from './occasion';
import { PollBuffer } from './poll-buffer';
import { RebalanceCallbacks } from './rebalance-callbacks';
import { STREAM_TRAIL, StreamTrail } from './stream-trail';

/** Keeps a loop that polls on after a shutdown from spinning. */
const CLOSED_POLL_MS = 10;
/** Inflating several bodies of this size for one poll would hold up the event loop. */
const LARGE_BODY_BYTES = 256 * 1024;
const ONE_MESSAGE = { timeoutMs: 60_000, minMessages: 1, maxMessages: 1 };

/** Gives buffered messages to whoever polls, and knows when the user is between polls, so that a queue can be handed on. */
export class PollService implements QueueReader {
  closed = false;
  readonly #config: LitePullConfig;
  readonly #health: Health;
  readonly #redeliver: (queue: ProcessQueue) => void;
  readonly #buffer = new PollBuffer();
  readonly #callbacks: RebalanceCallbacks;
  readonly #slice = new TimeSlice();
  readonly #arrival = new Occasion();
  readonly #progress = new Occasion();
  /** The user was given messages and has not been back since. */
  #working = false;
  #iterating = false;
  /** Set while a stream iterates. */
  #trail: StreamTrail | undefined;
  /** A loop was left early, so what it has not finished must not be finished by the next poll. */
  #abandoned = false;
  /** The user commits message by message, so may be working on any that is uncommitted. */
  #pooled = false;
  /** The user has said that no more commits will come. */
  #settled = false;
  #waiting: PollRequest | undefined;
  #revoking = 0;

  /** @param redeliver starts a queue again at its first unfinished message */
  constructor(config: LitePullConfig, health: Health, redeliver: (queue: ProcessQueue) => void) {
    this.#config = config;
    this.#health = health;
    this.#redeliver = redeliver;
    this.#callbacks = new RebalanceCallbacks(config, health);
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

  iterationBegan(byStream: boolean): void {
    this.#iterating = true;
    if (!byStream || !this.#config.autoCommit) return;
    this.#pollAgain();
    this.#trail = new StreamTrail();
    const message = `A stream reads ahead of its sink, so autoCommit stays ${STREAM_TRAIL} messages behind and a restart repeats those. To repeat none, set autoCommit: false and call commit(message) in the sink.`;
    this.#health.warn('stream', {}, message);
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

  /** A loop was left early. A `break` looks just like a throw, so its last message does not count as done. */
  iterationEnded(): void {
    this.#abandoned = this.#config.autoCommit;
    this.#iterating = false;
    this.#trail = undefined;
    this.#settled ||= this.closed;
    this.#returned();
  }

  /** Marks these messages, or all that were polled, as finished. Gives the queues concerned, or undefined for all. */
  finish(messages: readonly MessageExt[] | undefined): Set<ProcessQueue> | undefined {
    const queues = messages && new Set<ProcessQueue>();
    if (!messages) this.#buffer.finishPolled();
    for (const message of messages ?? []) {
      const queue = ProcessQueue.of(message);
      if (!queue) continue;
      queue.finish(message);
      queues?.add(queue);
    }
    this.#pooled = messages !== undefined;
    if (!this.#buffer.hasUnfinished()) this.#working = false;
    this.#progress.fire();
    return queues;
  }

  /** Ends pending polls. Work on what was handed out is still waited for. */
  close(): void {
    this.closed = true;
    this.#arrival.fire();
    this.#progress.fire();
  }

  /** The user has stopped working, so nothing is waited for. An iteration says that by itself, at its next step. */
  settle(lastPoll: 'done' | 'abandoned'): void {
    if (this.#iterating) return;
    this.#settled = true;
    // Whoever commits message by message has left the rest out on purpose.
    if (lastPoll === 'done' && this.#working && !this.#pooled) this.#pollAgain();
    else this.#returned();
  }

  wake(queue: ProcessQueue): void {
    this.#buffer.offer(queue);
    this.#arrival.fire();
  }

  gained(queue: MessageQueue, leaving: AbortSignal): Promise<void> {
    return this.#callbacks.assigned(queue, leaving);
  }

  async drain(queue: ProcessQueue): Promise<void> {
    const { onRevoked, drainTimeoutMs } = this.#config;
    // From the user's return until onRevoked has run, polls get nothing: it could commit their messages by accident.
    if (onRevoked) this.#revoking++;
    while (!queue.aborted && this.#isInUse(queue)) await this.#progress.wait(drainTimeoutMs);
    await this.#callbacks.revoked(queue.queue, false);
    if (onRevoked) this.#revoking--;
    this.#arrival.fire();
    await queue.gate.idle();
  }

  aborted(queue: ProcessQueue): void {
    this.#buffer.forget(queue);
    this.#progress.fire();
  }

  lost(queue: MessageQueue): void {
    void this.#callbacks.revoked(queue, true);
  }

  tick(): void {
    // Polls keep their own time.
  }

  /** Whether handing a queue on has to wait for the user. */
  #isInUse(queue: ProcessQueue): boolean {
    const { onRevoked, autoCommit } = this.#config;
    // onRevoked must not run in the middle of the work on a poll, whichever queue that came from.
    if (onRevoked) return this.#working;
    if (!queue.hasUnfinished || this.#settled) return false;
    return this.#working || (this.#pooled && !this.#abandoned) || (!autoCommit && !this.closed);
  }

  #isOpen(): boolean {
    return !this.closed && this.#revoking === 0;
  }

  #pollAgain(): void {
    if (this.#abandoned) for (const queue of this.#buffer.abandonPolled()) this.#redeliver(queue);
    else if (this.#config.autoCommit && !this.#trail) this.#buffer.finishPolled();
    this.#abandoned = false;
    this.#returned();
  }

  #returned(): void {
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
    const queue = ProcessQueue.of(message) as ProcessQueue;
    queue.release(message);
    if (!this.#pooled) this.#trail?.add(queue);
    this.#health.counters.consumed++;
    this.#working = true;
  }
}
