import {
  ACK,
  type Feed,
  type Outcome,
  RELEASE,
  RETRY,
  type RunningWork,
  type WorkerDispatcher,
} from '../../dispatch/feed';
import { noteError } from '../../dispatch/last-error';
import { type Caller, type Worker, WorkerPool } from '../../dispatch/worker-pool';
import type { MessageExt } from '../../protocol/message-ext';
import { describeThrown, messageOf, RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import type { Health } from '../health';
import type { Pauses } from '../pauses';
import { asksForRetry, type MessageBatch, type MessageListener } from './listener';
import { ListenerCall } from './listener-call';
import type { PushConfig } from './push-options';

const MAX_LOGGED_LENGTH = 1000;

export interface ListenerDispatcherOptions {
  readonly config: PushConfig;
  readonly health: Health;
  readonly pauses: Pauses;
  /** The user's listener, with hooks around it. */
  readonly listener: MessageListener;
  /** Whether two messages may be in one call. */
  readonly belongTogether: (first: MessageExt, next: MessageExt) => boolean;
}

/** Calls the push consumer's listener on the worker pool, and ends the calls that run for too long. */
export class ListenerDispatcher implements WorkerDispatcher<MessageExt>, Caller<MessageExt, ListenerCall> {
  readonly pool: WorkerPool<MessageExt, ListenerCall>;
  readonly holdsFeed = true;
  readonly #options: ListenerDispatcherOptions;
  /** Calls that are no longer waited for and still run, with the time from which each counts as hung. */
  readonly #abandoned = new Map<ListenerCall, number>();

  constructor(options: ListenerDispatcherOptions) {
    this.#options = options;
    this.pool = new WorkerPool(this, { size: options.config.consumeConcurrency, keepsWorkerFree: true });
  }

  /** False while as many calls as may run at once are hung. A call that a reset has just aborted is not hung yet. */
  get responsive(): boolean {
    if (this.mayBegin()) return true;
    const at = now();
    return [...this.#abandoned.values()].filter((hungAt) => hungAt <= at).length < this.pool.size;
  }

  freeCalls(): number {
    return this.mayBegin() ? this.pool.free : 0;
  }

  wake(feed: Feed<MessageExt>): void {
    this.pool.wake(feed);
  }

  abort(feed: Feed<MessageExt>): void {
    for (const worker of this.pool.workers) {
      if (worker.feed !== feed) continue;
      ListenerCall.close(worker.call, RELEASE);
      const message = `${feed.key} was reassigned, or its offset was reset.`;
      this.#interrupt(worker, new RocketMQError('CONSUME_ABORTED', message));
    }
    this.pool.wake(feed);
  }

  findRunning(test: (message: MessageExt) => boolean): RunningWork<MessageExt> | undefined {
    for (const worker of this.pool.workers) {
      const message = ListenerCall.unsettled(worker.call).find(test);
      if (!message) continue;
      const takeBack = (outcome: Outcome): void => {
        ListenerCall.settle(worker.call, message, outcome);
        ListenerCall.close(worker.call, RELEASE);
        const reason = `An operator skipped offset ${message.queueOffset} of ${worker.feed.key}.`;
        this.#interrupt(worker, new RocketMQError('CONSUME_ABORTED', reason), true);
      };
      return { message, startedAt: worker.startedAt, timeoutMs: this.#options.config.consumeTimeoutMs, takeBack };
    }
    return undefined;
  }

  tick(at: number): void {
    const { config, health } = this.#options;
    for (const worker of this.pool.workers) {
      if (at - worker.startedAt < config.consumeTimeoutMs || ListenerCall.abortReason(worker.call)) continue;
      const message = `A listener of ${worker.feed.key} ran for over consumeTimeoutMs (${config.consumeTimeoutMs} ms).`;
      const error = new RocketMQError('CONSUME_TIMEOUT', message, { retriable: true });
      health.fault(worker.call.messageQueue.topic, error);
      this.#interrupt(worker, error);
    }
    if (this.responsive) {
      health.clear('listeners');
      return;
    }
    const message = `${this.#abandoned.size} listener calls have ignored their signal and never returned, so no more are made.`;
    health.raise('listeners', '', new RocketMQError('STALLED', message));
  }

  /** The abandoned calls may be as many as the others, and no more. */
  mayBegin(): boolean {
    return this.#abandoned.size < this.pool.size;
  }

  begin(feed: Feed<MessageExt>, at: number): ListenerCall | undefined {
    const { config, pauses, belongTogether } = this.#options;
    const first = feed.take(at);
    if (!first) return undefined;
    if (feed.isRetry && pauses.coversTopic(first.topic)) {
      feed.putBack(first);
      feed.byKey?.endCall(first);
      return undefined;
    }
    const messages: MessageBatch = [first];
    while (messages.length < config.consumeMessageBatchMaxSize) {
      const next = feed.byKey ? feed.byKey.takeMore(first, at) : feed.take(at);
      if (!next) break;
      if (!belongTogether(first, next)) {
        feed.putBack(next);
        break;
      }
      messages.push(next);
    }
    return new ListenerCall(feed, messages);
  }

  run(call: ListenerCall): unknown {
    return this.#options.listener(ListenerCall.copyMessages(call), call);
  }

  returned(call: ListenerCall, result: unknown): void {
    // A listener that returns because its signal fired has not done the work.
    if (asksForRetry(result) || ListenerCall.abortReason(call)) this.#failed(call, undefined);
    else ListenerCall.close(call, ACK);
    ListenerCall.end(call);
  }

  threw(call: ListenerCall, error: unknown): undefined {
    this.#failed(call, error ?? new RocketMQError('LISTENER_FAILED', 'The listener threw nothing.'));
    ListenerCall.end(call);
  }

  #failed(call: ListenerCall, error: unknown): void {
    this.#abandoned.delete(call);
    this.#retry(call, ListenerCall.abortReason(call) ?? error);
  }

  /** Retries whatever a call has not settled. */
  #retry(call: ListenerCall, error: unknown): void {
    const { health, config } = this.#options;
    if (error !== undefined)
      for (const it of ListenerCall.unsettled(call)) noteError(it, error, config.logErrorMessages);
    const messages = [...ListenerCall.close(call, RETRY)];
    const [first] = messages;
    if (!first) return;
    if (error !== undefined) {
      const fields = { topic: first.topic, msgId: first.msgId, ...describeThrown(error) };
      const detail = config.logErrorMessages && { errorMessage: messageOf(error).slice(0, MAX_LOGGED_LENGTH) };
      const text = `A listener failed.${detail ? '' : ' The consumeFailed event has the error, and logErrorMessages logs its message.'}`;
      health.warn(`listener ${first.topic}`, { ...fields, ...detail }, text);
    }
    health.emit('consumeFailed', { messages, error });
  }

  /** An orderly feed waits for the call to return, however long that takes: anything else would let two overlap. */
  #interrupt(worker: Worker<MessageExt, ListenerCall>, reason: RocketMQError, abandon = !worker.feed.orderly): void {
    const { call, startedAt } = worker;
    const { consumeTimeoutMs, stalledAfterMs } = this.#options.config;
    if (abandon) {
      this.#retry(call, reason);
      this.#abandoned.set(call, Math.min(startedAt + consumeTimeoutMs, now() + stalledAfterMs));
      this.pool.abandon(worker);
      ListenerCall.end(call);
    }
    ListenerCall.abort(call, reason);
  }
}
