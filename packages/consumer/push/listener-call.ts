import { ACK, type Feed, type Outcome, REJECT, RELEASE } from '../../dispatch/feed';
import type { MessageExt } from '../../protocol/message-ext';
import type { MessageQueue } from '../../protocol/message-queue';
import { InvalidArgumentError } from '../../support/errors';
import { duration, optional, readOptions } from '../../support/options';
import type { ConsumeContext, MessageBatch } from './listener';

const retryRules = { delayMs: optional(duration()) };

/**
 * One listener call. It is the listener's `context`, and costs nothing more until a method of that is used. What is not
 * for listeners is static.
 */
export class ListenerCall implements ConsumeContext {
  readonly #feed: Feed<MessageExt>;
  readonly #messages: MessageBatch;
  #unsettled: Set<MessageExt> | undefined;
  #controller: AbortController | undefined;
  #closed = false;

  constructor(feed: Feed<MessageExt>, messages: MessageBatch) {
    this.#feed = feed;
    this.#messages = messages;
  }

  /** A copy, as listeners sort and shift what they are given. */
  static copyMessages(call: ListenerCall): MessageBatch {
    return call.#messages.slice() as MessageBatch;
  }

  /** Settles the messages that a call has left unsettled, and gives them. Later settlements do nothing. */
  static close(call: ListenerCall, outcome: Outcome): readonly MessageExt[] {
    const messages = ListenerCall.unsettled(call);
    call.#closed = true;
    for (const message of messages) call.#feed.settle(message, outcome);
    return messages;
  }

  static unsettled(call: ListenerCall): readonly MessageExt[] {
    if (call.#closed) return [];
    return call.#unsettled ? [...call.#unsettled] : call.#messages;
  }

  static settle(call: ListenerCall, message: MessageExt, outcome: Outcome): void {
    call.#settle(message, outcome);
  }

  /** The listener has returned or thrown. */
  static end(call: ListenerCall): void {
    call.#feed.byKey?.endCall(call.#messages[0]);
  }

  static abort(call: ListenerCall, reason: Error): void {
    (call.#controller ??= new AbortController()).abort(reason);
  }

  static abortReason(call: ListenerCall): Error | undefined {
    return call.#controller?.signal.reason as Error | undefined;
  }

  get messageQueue(): MessageQueue {
    return this.#messages[0].messageQueue;
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  get stopping(): AbortSignal {
    return this.#feed.stopping;
  }

  ack(message: MessageExt): void {
    this.#settle(message, ACK);
  }

  retry(message: MessageExt, options: { readonly delayMs?: number | undefined } = {}): void {
    this.#settle(message, { kind: 'retry', ...readOptions('context.retry()', options, retryRules) });
  }

  deadLetter(message: MessageExt): void {
    this.#settle(message, REJECT);
  }

  release(message: MessageExt): void {
    this.#settle(message, RELEASE);
  }

  #settle(message: MessageExt, outcome: Outcome): void {
    if (this.#closed) return;
    if ((this.#unsettled ??= new Set(this.#messages)).delete(message)) this.#feed.settle(message, outcome);
    else if (!this.#messages.includes(message))
      throw new InvalidArgumentError('A context settles only the messages of its own listener call, one at a time.');
  }
}
