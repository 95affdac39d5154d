import type { MQClientInstance } from '../client/mq-client-instance';
import { cancelSend, type CheckedMessage, newSend, type PendingSend, type SendResult } from '../sending/pending-send';
import type { Publisher } from '../sending/publisher';
import { TimeoutError } from '../support/errors';
import { now, wallClock } from '../support/time';
import { type AroundSend, runAroundSend, type SendContext } from './around-send';
import { checkBatch } from './check-batch';
import { watchDeadline } from './deadline';
import { checkMessage, type Message } from './message';
import type { ProducerConfig } from './producer-options';
import { queuePickerOf, type SendOptions } from './queue-choice';

/** The same kind of warning is logged at most this often. */
const WARNING_GAP_MS = 60_000;

/** What a running producer's sends, transactions and requests share: checks, `aroundSend`, deadlines and the log. */
export class ProducerCore {
  readonly config: ProducerConfig;
  readonly instance: MQClientInstance;
  readonly publisher: Publisher;
  readonly #wrappers: readonly AroundSend[];
  readonly #warnedAt = new Map<string, number>();
  #calls = 0;
  #onCallsEnded: (() => void) | undefined;

  constructor(
    config: ProducerConfig,
    instance: MQClientInstance,
    publisher: Publisher,
    wrappers: readonly AroundSend[],
  ) {
    this.#wrappers = wrappers;
    this.config = config;
    this.instance = instance;
    this.publisher = publisher;
  }

  /** Checks messages and hands them to the publisher. Throws if they are wrong, and otherwise settles through the callbacks. */
  submit(
    kind: PendingSend['kind'],
    messages: readonly Message[],
    options: SendOptions,
    resolve: PendingSend['resolve'],
    reject: PendingSend['reject'],
  ): void {
    const message = messages[0] as Message;
    const checked =
      kind === 'BATCH' ? checkBatch(messages, this.config.maxMessageSize, wallClock()) : [this.check(message)];
    const [first] = checked;
    if (!first) resolve([]);
    else
      this.#publish(
        kind,
        checked as [CheckedMessage],
        queuePickerOf(message, first, options),
        options,
        resolve,
        reject,
      );
  }

  check(message: Message): CheckedMessage {
    return checkMessage(message, this.config.maxMessageSize, wallClock());
  }

  /**
   * Sends a message that has been checked, and resolves once it is stored.
   * @param onSubmitted gets the send, to cancel it by
   */
  store(
    message: Message,
    checked: CheckedMessage,
    options: SendOptions,
    onSubmitted?: (send: PendingSend) => void,
  ): Promise<SendResult> {
    return new Promise((resolve, reject) => {
      const pickQueue = queuePickerOf(message, checked, options);
      const send = this.#publish('SINGLE', [checked], pickQueue, options, resolve as PendingSend['resolve'], reject);
      onSubmitted?.(send);
    });
  }

  /** Runs `send` inside the wrappers from `depth` on. */
  wrap<T>(
    method: SendContext['method'],
    messages: readonly Message[],
    send: (messages: readonly Message[]) => Promise<T>,
    depth = 0,
  ): Promise<T> {
    const aroundSend = this.#wrappers[depth];
    if (!aroundSend || messages.length === 0) return send(messages);
    return runAroundSend({ aroundSend, warn: this.warn }, method, messages, (given) =>
      this.wrap(method, given, send, depth + 1),
    );
  }

  /** Makes a shutdown wait for a call. */
  async track<T>(call: Promise<T>): Promise<T> {
    this.#calls++;
    try {
      return await call;
    } finally {
      if (--this.#calls === 0) this.#onCallsEnded?.();
    }
  }

  /** Resolves when the tracked calls have ended. Call it once. */
  async callsEnded(): Promise<void> {
    if (this.#calls > 0) await new Promise<void>((resolve) => (this.#onCallsEnded = resolve));
  }

  /** Logs a warning, unless one of the same `kind` was logged lately. */
  readonly warn = (kind: string, fields: object, message: string): void => {
    if (now() - (this.#warnedAt.get(kind) ?? -Infinity) < WARNING_GAP_MS) return;
    this.#warnedAt.set(kind, now());
    this.config.logger.warn({ producerGroup: this.config.producerGroup, ...fields }, message);
  };

  #publish(
    kind: PendingSend['kind'],
    messages: readonly [CheckedMessage, ...CheckedMessage[]],
    pickQueue: PendingSend['pickQueue'],
    options: SendOptions,
    resolve: PendingSend['resolve'],
    reject: PendingSend['reject'],
  ): PendingSend {
    if (options.timeoutMs === undefined && !options.signal) {
      const send = newSend(kind, messages, pickQueue, resolve, reject);
      this.publisher.submit(send);
      return send;
    }
    options.signal?.throwIfAborted();
    const settling =
      <T>(settle: (value: T) => void) =>
      (value: T) => {
        stopWatching();
        settle(value);
      };
    const send = newSend(kind, messages, pickQueue, settling(resolve), settling(reject));
    const timeOut = (ms: number): void => {
      const error = new TimeoutError(`A send was not confirmed within its timeoutMs, ${ms}. It may still be stored.`);
      cancelSend(send, error, { failsFollowers: true });
    };
    const stopWatching = watchDeadline(options, timeOut, (reason) =>
      cancelSend(send, reason, { failsFollowers: false }),
    );
    try {
      this.publisher.submit(send);
    } catch (error) {
      send.reject(error);
    }
    return send;
  }
}
