import { setImmediate as nextTurn } from 'node:timers/promises';
import type { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import { now } from '../../remoting/time';
import type { Health } from '../health';
import { ProcessQueue } from '../pull/process-queue';
import type { QueueReader } from '../queue-reader';
import { TimeSlice } from '../time-slice';
import type { LitePullConfig, PollRequest } from './lite-pull-options';
import { Occasion } from './occasion';
import { PollBuffer } from './poll-buffer';
import { RebalanceCallbacks } from './rebalance-callbacks';

const ONE_MESSAGE: PollRequest = { timeoutMs: 60_000, minMessages: 1, maxMessages: 1, signal: undefined };

/** Gives buffered messages to whoever polls, and knows when the user is between polls, so that a queue can be handed on. */
export class PollService implements QueueReader {
  closed = false;
  readonly #config: LitePullConfig;
  readonly #health: Health;
  readonly #buffer = new PollBuffer();
  readonly #callbacks: RebalanceCallbacks;
  readonly #slice = new TimeSlice();
  readonly #arrival = new Occasion();
  readonly #progress = new Occasion();
  /** Who was last given messages and has not been back since. */
  #workingOn: 'poll' | 'iteration' | undefined;
  /** The user commits message by message, so may be working on any that is uncommitted. */
  #pooled = false;
  #revoking = 0;
  /** Counts the times that the user has been back. */
  #returns = 0;

  constructor(config: LitePullConfig, health: Health) {
    this.#config = config;
    this.#health = health;
    this.#callbacks = new RebalanceCallbacks(config, health);
  }

  async poll({ timeoutMs, minMessages, maxMessages, signal }: PollRequest): Promise<MessageExt[]> {
    signal?.throwIfAborted();
    this.#pollAgain();
    let at = now();
    const deadline = at + timeoutMs;
    if (this.#slice.isOver(at)) await nextTurn();
    else {
      const messages = this.#collect(at, minMessages, maxMessages);
      if (messages.length > 0) return messages;
      // Even a poll that does not wait lets replies in, or a loop of them would never get any.
      if (timeoutMs === 0) await nextTurn();
    }
    for (;;) {
      this.#slice.begin();
      at = now();
      signal?.throwIfAborted();
      const messages = this.#collect(at, at < deadline ? minMessages : 1, maxMessages);
      if (messages.length > 0 || at >= deadline || this.closed) return messages;
      await this.#arrival.wait(deadline - at, signal);
    }
  }

  /** The next message of an iteration if one can be had at once. */
  takeNow(): MessageExt | undefined {
    this.#pollAgain();
    const at = now();
    const message = this.#slice.isOver(at) || this.#revoking > 0 ? undefined : this.#buffer.take(at);
    if (!message) return undefined;
    ProcessQueue.of(message)?.release(message);
    this.#health.counters.consumed++;
    this.#workingOn = 'iteration';
    return message;
  }

  /** The next message of an iteration; undefined once it is to end. */
  async takeLater(signal: AbortSignal): Promise<MessageExt | undefined> {
    while (!this.closed && !signal.aborted) {
      const [message] = await this.poll({ ...ONE_MESSAGE, signal }).catch(() => []);
      if (!message) continue;
      this.#workingOn = 'iteration';
      return message;
    }
    if (!signal.aborted) this.#pollAgain();
    return undefined;
  }

  /** A loop was left early. A `break` looks just like a throw, so its last message does not count as done. */
  iterationEnded(): void {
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
    this.#returned();
    return queues;
  }

  /**
   * Ends pending polls. A loop's current message is still waited for.
   * @param lastPollDone whether the work on the last poll is known to have ended well
   */
  close(lastPollDone: boolean): void {
    this.closed = true;
    if (this.#workingOn === 'poll' && lastPollDone) this.#pollAgain();
    else if (this.#workingOn === 'poll') this.#returned();
    this.#arrival.fire();
  }

  wake(queue: ProcessQueue): void {
    this.#buffer.offer(queue);
    this.#arrival.fire();
  }

  gained(queue: MessageQueue, leaving: AbortSignal): Promise<void> {
    return this.#callbacks.assigned(queue, leaving);
  }

  async drain(queue: ProcessQueue): Promise<void> {
    const { onRevoked, autoCommit, drainTimeoutMs } = this.#config;
    const returns = this.#returns;
    const mustWait = (): boolean => {
      // onRevoked must not run in the middle of the work on a poll, whichever queue that came from.
      if (onRevoked) return this.#workingOn !== undefined;
      if (this.#pooled && !autoCommit) return queue.hasUnfinished;
      return queue.hasUnfinished && this.#workingOn !== undefined && this.#returns === returns;
    };
    // From the user's return until onRevoked has run, polls get nothing: it could commit their messages by accident.
    if (onRevoked) this.#revoking++;
    while (mustWait() && !queue.aborted) await this.#progress.wait(drainTimeoutMs);
    if (!queue.aborted) await this.#callbacks.revoked(queue.queue, false);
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

  #pollAgain(): void {
    if (this.#config.autoCommit) this.#buffer.finishPolled();
    this.#returned();
  }

  #returned(): void {
    this.#workingOn = undefined;
    this.#returns++;
    this.#progress.fire();
  }

  #collect(at: number, min: number, max: number): MessageExt[] {
    const messages: MessageExt[] = [];
    if (this.closed || this.#revoking > 0 || (min > 1 && this.#buffer.available(at) < min)) return messages;
    for (let message; messages.length < max && (message = this.#buffer.take(at));) messages.push(message);
    // Only now, so that the budget also bounds what one poll inflates.
    for (const message of messages) ProcessQueue.of(message)?.release(message);
    this.#health.counters.consumed += messages.length;
    if (messages.length > 0) this.#workingOn = 'poll';
    return messages;
  }
}
