import { ACK, type Dispatcher } from '../../dispatch/feed';
import { Poller, type PollRequest } from '../../dispatch/poller';
import type { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import { IllegalStateError } from '../../support/errors';
import type { Health } from '../health';
import { ProcessQueue } from '../pull/process-queue';
import type { QueueReader } from '../pull/queue-reader';
import { Acknowledgements } from './acknowledgements';
import type { LitePullConfig } from './lite-pull-options';
import { Notifier } from '../../support/notifier';
import { PolledQueues } from './polled-queues';
import { RebalanceCallbacks } from './rebalance-callbacks';

const ONE_MESSAGE = { timeoutMs: 60_000, minMessages: 1, maxMessages: 1 };

/** What the service asks the owner of a queue to do. */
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
  readonly dispatcher: Dispatcher<MessageExt> = {
    wake: (queue: ProcessQueue) => {
      this.#acks.add(queue);
      this.#poller.wake(queue);
    },
    abort: (queue: ProcessQueue) => {
      this.#poller.abort(queue);
      this.#polled.delete(queue);
      this.#acks.forget(queue);
      this.#progress.fire();
    },
  };
  readonly callbacks: RebalanceCallbacks;
  readonly #config: LitePullConfig;
  readonly #health: Health;
  readonly #control: QueueControl;
  readonly #poller = new Poller<MessageExt>((message) => this.#handOut(message));
  readonly #polled = new PolledQueues();
  readonly #acks: Acknowledgements;
  readonly #progress = new Notifier();
  /** The user was given messages and has not asked for more since. */
  #working = false;
  #openLoops = 0;
  /** The user has left the last loop, or the `await using` block, so unfinished messages are not waited for. */
  #givenUp = false;

  constructor(config: LitePullConfig, health: Health, control: QueueControl) {
    this.#config = config;
    this.#health = health;
    this.#control = control;
    this.#acks = new Acknowledgements(control.store);
    this.callbacks = new RebalanceCallbacks(config, health);
  }

  get closed(): boolean {
    return this.#poller.closed;
  }

  poll(request: PollRequest): Promise<MessageExt[]> {
    const { waiting } = this.#poller;
    if (this.#config.autoCommit && waiting && !waiting.signal?.aborted) {
      throw new IllegalStateError(
        "Another poll is still waiting, and with autoCommit each would commit the other's messages. Poll in one loop, or set autoCommit: false and call commit(messages).",
      );
    }
    this.#pollAgain();
    return this.#poller.poll(request);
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
    if (this.#poller.waiting) return undefined;
    this.#pollAgain();
    return this.#poller.takeNow();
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
    if (!messages) this.#polled.finish();
    for (const message of messages ?? []) ProcessQueue.of(message)?.settle(message, ACK);
    this.#progress.fire();
    return queues;
  }

  /** Call it before a queue is moved, as its acknowledgements end with it. */
  storeAcks(queue: ProcessQueue): void {
    this.#acks.storeNow(queue);
  }

  /** Ends pending polls and loops. */
  close(): void {
    this.#poller.close();
    this.#progress.fire();
  }

  /** Lite pull has no outcome but the acknowledgement. */
  settle(queue: ProcessQueue, message: MessageExt): void {
    queue.finish(message);
  }

  gained(queue: MessageQueue, leaving: AbortSignal): Promise<void> {
    return this.callbacks.assigned(queue, leaving);
  }

  async drain(queue: ProcessQueue): Promise<void> {
    // From the user's return until onRevoked has run, polls get nothing: it could commit their messages by accident.
    await (this.#config.onRevoked ? this.#poller.gate.hold(() => this.#revoke(queue)) : this.#revoke(queue));
    await queue.gate.idle();
    this.#acks.storeNow(queue);
    if (this.closed && this.#config.autoCommit && !queue.aborted && queue.hasUnfinished) this.#warnOfLastPoll();
  }

  lost(queue: MessageQueue): void {
    void this.callbacks.revoked(queue, true);
  }

  tick(at: number): void {
    this.#acks.tick(at);
    this.callbacks.tick();
    this.#progress.fire();
  }

  async #revoke(queue: ProcessQueue): Promise<void> {
    const { onRevoked, drainTimeoutMs } = this.#config;
    while (!queue.aborted && this.#isInUse(queue)) await this.#progress.wait(drainTimeoutMs);
    // A commit() in onRevoked must not cover work that was cut short, and may have failed.
    if (onRevoked && !queue.aborted && (this.#working || this.#givenUp)) {
      for (const other of this.#polled.abandon()) if (!other.stopped) this.#control.redeliver(other);
    }
    await this.callbacks.revoked(queue.queue, false);
  }

  /** Whether handing a queue on has to wait for the user. */
  #isInUse(queue: ProcessQueue): boolean {
    const { onRevoked, autoCommit } = this.#config;
    // Under autoCommit, the code that calls shutdown() is usually the code that would have to poll again.
    if (this.#givenUp || (autoCommit && this.closed)) return false;
    // onRevoked must not run in the middle of the work on a poll, whichever queue that came from.
    return onRevoked ? this.#working && this.#polled.hasUnfinished() : queue.hasUnfinished;
  }

  #warnOfLastPoll(): void {
    const message =
      'The last poll was not committed, so its messages will be delivered again. If the work on them is done, call commit() before shutdown().';
    this.#health.warn('last poll', {}, message);
  }

  #pollAgain(): void {
    if (this.#config.autoCommit) this.#polled.finish();
    else if (this.#givenUp && !this.closed) {
      for (const queue of this.#polled.abandon()) this.#control.redeliver(queue);
      this.#givenUp = false;
    }
    this.#working = false;
    this.#progress.fire();
  }

  /** The budget is freed only now, so that it also bounds what one poll inflates. */
  #handOut(message: MessageExt): void {
    const queue = ProcessQueue.of(message) as ProcessQueue;
    queue.release(message);
    this.#polled.add(queue);
    this.#health.counters.consumed++;
    this.#working = true;
  }
}
