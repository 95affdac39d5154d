import type { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import { InvalidArgumentError } from '../../support/errors';
import { duration, optional, readOptions } from '../../support/options';
import type { ProcessQueue } from '../pull/process-queue';
import type { ConsumeContext, MessageBatch } from './listener';

/** Carries out the settlements that take more than moving the offset. */
export interface Settler {
  consumed(queue: ProcessQueue, message: MessageExt): void;
  retry(queue: ProcessQueue, message: MessageExt, delayMs: number | undefined): void;
  deadLetter(queue: ProcessQueue, message: MessageExt): void;
  release(queue: ProcessQueue, message: MessageExt): void;
}

const retryRules = { delayMs: optional(duration()) };

/** One listener call. It is the listener's `context`, and costs nothing more until a method of that is used. */
export class ListenerCall implements ConsumeContext {
  readonly #queue: ProcessQueue;
  readonly #settler: Settler;
  readonly #messages: MessageBatch;
  #unsettled: Set<MessageExt> | undefined;
  #controller: AbortController | undefined;
  #over = false;

  constructor(queue: ProcessQueue, settler: Settler, messages: MessageBatch) {
    this.#queue = queue;
    this.#settler = settler;
    this.#messages = messages;
  }

  /** Ends a call, and gives the messages that it left unsettled. Later settlements do nothing. */
  static close(call: ListenerCall): readonly MessageExt[] {
    if (call.#over) return [];
    call.#over = true;
    return call.#unsettled ? [...call.#unsettled] : call.#messages;
  }

  static abort(call: ListenerCall, reason: Error): void {
    (call.#controller ??= new AbortController()).abort(reason);
  }

  get messageQueue(): MessageQueue {
    return this.#queue.queue;
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  get stopping(): AbortSignal {
    return this.#queue.stopping;
  }

  ack(message: MessageExt): void {
    if (this.#claim(message)) this.#settler.consumed(this.#queue, message);
  }

  retry(message: MessageExt, options?: { readonly delayMs?: number | undefined }): void {
    const delayMs = options === undefined ? undefined : readOptions('context.retry()', options, retryRules).delayMs;
    if (this.#claim(message)) this.#settler.retry(this.#queue, message, delayMs);
  }

  deadLetter(message: MessageExt): void {
    if (this.#claim(message)) this.#settler.deadLetter(this.#queue, message);
  }

  release(message: MessageExt): void {
    if (this.#claim(message)) this.#settler.release(this.#queue, message);
  }

  #claim(message: MessageExt): boolean {
    if (this.#over) return false;
    if ((this.#unsettled ??= new Set(this.#messages)).delete(message)) return true;
    if (this.#messages.includes(message)) return false;
    throw new InvalidArgumentError('A context settles only the messages of its own listener call, one at a time.');
  }
}
