import { ACK, type Outcome, REJECT, RETRY } from '../dispatch/feed';
import { messageOf, quote, RocketMQError } from '../support/errors';
import type { Delivery } from './delivery';

/** What `errorHandler` receives. `cause` is what the listener threw, or a `MessageConversionError`. */
export class ListenerExecutionFailedError<T = unknown, M = unknown> extends RocketMQError {
  override readonly name = 'ListenerExecutionFailedError';
  // Private, so that a logger which walks the error's fields never writes a body.
  readonly #deliveries: readonly Delivery<T | undefined, M>[];

  constructor(deliveries: readonly Delivery<T | undefined, M>[], cause: unknown) {
    const what = deliveries.length === 1 ? 'a message' : `a batch of ${deliveries.length}`;
    const queues = [...new Set(deliveries.map(({ queue }) => quote(queue)))].join(', ');
    super('LISTENER_EXECUTION_FAILED', `Handling ${what} from ${queues} failed: ${quote(messageOf(cause))}`, { cause });
    this.#deliveries = deliveries;
  }

  /** The delivery that failed, or the first of a batch. It has no `payload` if conversion failed. */
  get delivery(): Delivery<T | undefined, M> {
    return this.#deliveries[0] as Delivery<T | undefined, M>;
  }

  /** Every delivery of the call that failed. */
  get deliveries(): readonly Delivery<T | undefined, M>[] {
    return this.#deliveries;
  }
}

/** The converter threw `cause`. Its text is left out of this message, because parsers quote the body. */
export class MessageConversionError extends RocketMQError {
  override readonly name = 'MessageConversionError';

  constructor(bytes: number, cause: unknown) {
    super('MESSAGE_CONVERSION_FAILED', `The converter could not read a body of ${bytes} bytes.`, { cause });
  }
}

/** The container cannot run, and trying again will not help. */
export class FatalListenerStartupError extends RocketMQError {
  override readonly name = 'FatalListenerStartupError';

  constructor(message: string, options?: ErrorOptions) {
    super('FATAL_LISTENER_STARTUP', message, options);
  }
}

/** Throw it, or anything it caused, to make the message a dead letter without further tries. */
export class RejectAndDontRequeueError extends RocketMQError {
  override readonly name = 'RejectAndDontRequeueError';

  constructor(message = 'The message was rejected.', options?: ErrorOptions) {
    super('REJECT_AND_DONT_REQUEUE', message, options);
  }
}

/** Throw it, or anything it caused, to requeue the message whatever `retry` and `defaultRequeueRejected` say. */
export class ImmediateRequeueError extends RocketMQError {
  override readonly name = 'ImmediateRequeueError';

  constructor(message = 'The message was requeued.', options?: ErrorOptions) {
    super('IMMEDIATE_REQUEUE', message, options);
  }
}

/** Throw it, or anything it caused, to acknowledge the message although it failed. */
export class ImmediateAcknowledgeError extends RocketMQError {
  override readonly name = 'ImmediateAcknowledgeError';

  constructor(message = 'The message was acknowledged.', options?: ErrorOptions) {
    super('IMMEDIATE_ACKNOWLEDGE', message, options);
  }
}

/** What a thrown value asks for. An acknowledgement anywhere among its causes wins; then the outermost request. */
export function outcomeAskedBy(thrown: unknown): Outcome | undefined {
  let asked: Outcome | undefined;
  const seen = new Set<unknown>();
  for (let link = thrown; typeof link === 'object' && link !== null && !seen.has(link); link = (link as Error).cause) {
    seen.add(link);
    if (link instanceof ImmediateAcknowledgeError) return ACK;
    if (link instanceof RejectAndDontRequeueError) asked ??= REJECT;
    if (link instanceof ImmediateRequeueError) asked ??= RETRY;
  }
  return asked;
}
