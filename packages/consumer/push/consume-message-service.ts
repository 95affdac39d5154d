import { setImmediate } from '../../support/timers';
import { MessageExt } from '../../protocol/message-ext';
import { describeThrown, RocketMQError } from '../../support/errors';
import { Roster } from '../../support/roster';
import { now, sleep } from '../../support/time';
import { TimeSlice } from '../../support/time-slice';
import type { Health } from '../health';
import type { Pauses } from '../pauses';
import type { ProcessQueue } from '../pull/process-queue';
import type { QueueReader } from '../queue-reader';
import type { DeadLetterReason, SendBack } from '../send-back';
import { type Lane, Lanes } from './lanes';
import { asksForRetry, type MessageBatch, type MessageListener } from './listener';
import { ListenerCall, type Settler } from './listener-call';
import type { PushConfig } from './push-options';

/** Going from queue to queue for each quick call would keep hundreds of replies half read, and out of the processor's cache. */
const STAY_MS = 1;

export interface ConsumeServiceOptions {
  readonly config: PushConfig;
  readonly health: Health;
  readonly sendBack: SendBack;
  readonly pauses: Pauses;
  /** The user's listener, with hooks around it. */
  readonly listener: MessageListener;
  /** Whether two messages may be in one call. */
  readonly belongTogether: (first: MessageExt, next: MessageExt) => boolean;
}

/** Runs one listener call after another for as long as there is work, so a message costs no task of its own. */
export interface Worker {
  slot: number;
  lane: Lane;
  queue: ProcessQueue;
  messages: MessageBatch;
  call: ListenerCall;
  startedAt: number;
  /** Until then it goes on with its lane, if that has more. */
  stayUntil: number;
  /** Its call has timed out or been aborted. */
  interrupted: boolean;
  /** Its place has been given to another worker, and it ends with its call. */
  abandoned: boolean;
}

/** Feeds buffered messages to the listener, and settles them. Subclasses say what a failure and a hung call mean. */
export abstract class ConsumeMessageService implements QueueReader, Settler {
  protected readonly options: ConsumeServiceOptions;
  readonly #lanes: Lanes;
  readonly #maxRetries: number;
  readonly #workers = new Roster<Worker>();
  readonly #slice = new TimeSlice();
  /** Workers whose calls have been given up on and still run, with the time from which each counts as hung. */
  readonly #abandoned = new Map<Worker, number>();
  #scheduled = false;

  constructor(options: ConsumeServiceOptions, defaultMaxRetries: number) {
    const { consumeConcurrency, consumeOrderly, maxReconsumeTimes } = options.config;
    this.options = options;
    this.#lanes = new Lanes(consumeConcurrency, consumeOrderly);
    this.#maxRetries = maxReconsumeTimes < 0 ? defaultMaxRetries : maxReconsumeTimes;
  }

  /** Has a message that has attempts left delivered again. */
  protected abstract redeliver(queue: ProcessQueue, message: MessageExt, delayMs: number | undefined): Promise<void>;
  /** Deals with a call that has timed out or whose queue was aborted. Its signal is about to fire. */
  protected abstract giveUpOn(worker: Worker, reason: RocketMQError): void;

  /** False while as many calls as may run at once are hung. A call that a reset has just aborted is not hung yet. */
  get responsive(): boolean {
    if (this.#mayCall) return true;
    const at = now();
    return [...this.#abandoned.values()].filter((hungAt) => hungAt <= at).length < this.#lanes.concurrency;
  }

  /** Calls that have been given up on may be as many as the others, and no more. */
  get #mayCall(): boolean {
    return this.#abandoned.size < this.#lanes.concurrency;
  }

  setConcurrency(concurrency: number): void {
    this.#lanes.resize(concurrency);
    this.#schedule();
  }

  /** Whether a message has had all its attempts. */
  isExhausted(message: MessageExt): boolean {
    return message.reconsumeTimes >= this.#maxRetries;
  }

  wake(queue: ProcessQueue): void {
    this.#lanes.offer(queue);
    this.#schedule();
  }

  gained(): undefined {
    return undefined;
  }

  lost(): void {
    // `aborted` has ended its calls.
  }

  drain(queue: ProcessQueue): Promise<void> {
    return queue.gate.idle();
  }

  aborted(queue: ProcessQueue): void {
    this.abortCalls(queue);
  }

  /** Ends the calls that run on a queue, and puts back what they have not settled. */
  protected abortCalls(queue: ProcessQueue): void {
    for (const worker of this.#workers.list()) {
      if (worker.queue !== queue) continue;
      for (const message of ListenerCall.close(worker.call)) queue.putBack(message);
      this.#interrupt(worker, new RocketMQError('CONSUME_ABORTED', `${queue.key} was given up or moved.`));
    }
  }

  tick(at: number): void {
    const { config, health } = this.options;
    this.#lanes.sweep();
    for (const worker of this.#workers.list()) {
      if (worker.interrupted || at - worker.startedAt < config.consumeTimeoutMs) continue;
      const message = `A listener of ${worker.queue.key} ran for over consumeTimeoutMs (${config.consumeTimeoutMs} ms).`;
      const error = new RocketMQError('CONSUME_TIMEOUT', message, { retriable: true });
      health.fault(worker.queue.queue.topic, error);
      this.#interrupt(worker, error);
    }
    if (this.responsive) {
      health.clear('listeners');
      return;
    }
    const message = `${this.#abandoned.size} listener calls have ignored their signal and never returned, so no more are made.`;
    health.raise('listeners', '', new RocketMQError('STALLED', message));
  }

  consumed(queue: ProcessQueue, message: MessageExt): void {
    this.options.health.counters.consumed++;
    queue.tally.consumed++;
    queue.complete(message);
  }

  retry(queue: ProcessQueue, message: MessageExt, delayMs: number | undefined): void {
    const { counters } = this.options.health;
    counters.failed++;
    queue.tally.failed++;
    if (this.isExhausted(message)) return void queue.park(this.bury(queue, message, 'retries exhausted'));
    counters.retried++;
    void queue.park(this.redeliver(queue, message, delayMs));
  }

  deadLetter(queue: ProcessQueue, message: MessageExt): void {
    this.options.health.counters.failed++;
    queue.tally.failed++;
    void queue.park(this.bury(queue, message, 'rejected'));
  }

  release(queue: ProcessQueue, message: MessageExt): void {
    if (queue.stopped) queue.putBack(message);
    else void queue.park(this.postpone(queue, message));
  }

  /** Delivers a released message again after a pause, without which a listener that keeps releasing would spin. */
  protected async postpone(queue: ProcessQueue, message: MessageExt): Promise<void> {
    await sleep(this.options.config.suspendCurrentQueueTimeMs, queue.stopping);
    queue.putBack(message);
    queue.wake();
  }

  protected bury(queue: ProcessQueue, message: MessageExt, reason: DeadLetterReason): Promise<void> {
    return this.options.sendBack.deadLetter(queue, message, reason, () => queue.complete(message));
  }

  /** Delivers a message again from the buffer. Until then the offset stays at it. */
  protected redeliverLocally(queue: ProcessQueue, message: MessageExt): void {
    MessageExt.countLocalRetry(message);
    queue.putBack(message);
    queue.wake();
  }

  /** Retries whatever a call has not settled. */
  protected fail({ call, queue }: Worker, error: unknown): void {
    const messages = [...ListenerCall.close(call)];
    const [first] = messages;
    if (!first) return;
    const { health } = this.options;
    for (const message of messages) this.retry(queue, message, undefined);
    if (error !== undefined) {
      const fields = { topic: first.topic, msgId: first.msgId, ...describeThrown(error) };
      health.warn(`listener ${first.topic}`, fields, 'A listener failed. The consumeFailed event has the error.');
    }
    health.emit('consumeFailed', { messages, error });
  }

  /** Stops waiting for a worker's call, and lets another worker take its place. */
  protected abandon(worker: Worker): void {
    worker.abandoned = true;
    const { consumeTimeoutMs, stalledAfterMs } = this.options.config;
    this.#abandoned.set(worker, Math.min(worker.startedAt + consumeTimeoutMs, now() + stalledAfterMs));
    this.#workers.delete(worker);
    this.#vacate(worker);
    this.#schedule();
  }

  #interrupt(worker: Worker, reason: RocketMQError): void {
    if (worker.interrupted) return;
    worker.interrupted = true;
    this.giveUpOn(worker, reason);
    ListenerCall.abort(worker.call, reason);
  }

  /** Waits for the end of this turn of the event loop, so that one start of the workers serves all its replies. */
  #schedule(): void {
    if (this.#scheduled || !this.#lanes.anyListed) return;
    this.#scheduled = true;
    setImmediate(this.#startWorkers);
  }

  readonly #startWorkers = (): void => {
    this.#scheduled = false;
    this.#slice.begin();
    while (this.#workers.size < this.#lanes.concurrency) {
      const worker = this.#assign(undefined);
      if (!worker) return;
      void this.#work(worker);
    }
  };

  async #work(worker: Worker): Promise<void> {
    const { listener } = this.options;
    this.#workers.add(worker);
    do {
      let result: unknown;
      let error: unknown;
      try {
        // A copy, as listeners sort and shift what they are given.
        result = listener(worker.messages.slice() as MessageBatch, worker.call);
        if (typeof result === 'object' && result !== null) result = await Promise.resolve(result);
      } catch (thrown) {
        error = thrown ?? new RocketMQError('LISTENER_FAILED', 'The listener threw nothing.');
      }
      if (worker.abandoned) {
        this.#abandoned.delete(worker);
        this.#schedule();
        return;
      }
      // A listener that returns because its signal fired has not done the work.
      if (worker.interrupted) this.fail(worker, worker.call.signal.reason);
      else if (error !== undefined || asksForRetry(result)) this.fail(worker, error);
      else for (const message of ListenerCall.close(worker.call)) this.consumed(worker.queue, message);
      this.#vacate(worker);
    } while (this.#workers.size <= this.#lanes.concurrency && this.#assign(worker));
    this.#workers.delete(worker);
  }

  #vacate({ lane, queue }: Worker): void {
    lane.running--;
    queue.gate.leave();
    this.#lanes.list(lane);
  }

  /** Gives a worker, or a new one, its next call. */
  #assign(worker: Worker | undefined): Worker | undefined {
    const startedAt = now();
    worker?.queue.tally.addCall(startedAt - worker.startedAt);
    if (this.#slice.isOver(startedAt)) {
      this.#schedule();
      return undefined;
    }
    if (!this.#mayCall) return undefined;
    if (worker && startedAt < worker.stayUntil && this.#lanes.mayStay(worker.lane, startedAt)) {
      const messages = this.#takeBatch(worker.lane);
      if (messages) return this.#begin(worker, worker.lane, messages, startedAt);
    }
    for (let lane; (lane = this.#lanes.next(startedAt));) {
      const messages = this.#takeBatch(lane);
      if (!messages) {
        this.#lanes.unlistLast();
        continue;
      }
      const assigned = this.#begin(worker, lane, messages, startedAt);
      assigned.stayUntil = startedAt + STAY_MS;
      return assigned;
    }
    return undefined;
  }

  #begin(worker: Worker | undefined, lane: Lane, messages: MessageBatch, startedAt: number): Worker {
    const { queue } = lane;
    const call = new ListenerCall(queue, this, messages);
    lane.running++;
    queue.gate.enter();
    if (!worker) {
      return { slot: -1, lane, queue, messages, call, startedAt, stayUntil: 0, interrupted: false, abandoned: false };
    }
    worker.lane = lane;
    worker.queue = queue;
    worker.messages = messages;
    worker.call = call;
    worker.startedAt = startedAt;
    worker.interrupted = false;
    return worker;
  }

  #takeBatch({ queue, isRetry }: Lane): MessageBatch | undefined {
    const { config, pauses, belongTogether } = this.options;
    const first = queue.take();
    if (!first) return undefined;
    if (isRetry && pauses.coversTopic(first.topic)) {
      queue.putBack(first);
      return undefined;
    }
    const messages: MessageBatch = [first];
    for (let next; messages.length < config.consumeMessageBatchMaxSize && (next = queue.take()); messages.push(next)) {
      if (belongTogether(first, next)) continue;
      queue.putBack(next);
      break;
    }
    return messages;
  }
}
