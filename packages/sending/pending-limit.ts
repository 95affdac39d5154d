import { RocketMQError } from '../support/errors';
import { setImmediate } from '../support/timers';
import type { PendingSend } from './pending-send';

export interface PendingLimits {
  readonly maxPendingMessages: number;
  readonly maxPendingBytes: number;
}

function bytesOf({ first, batch }: PendingSend): number {
  if (!batch) return first.body.length + first.properties.length;
  return batch.reduce((sum, { body, properties }) => sum + body.length + properties.length, 0);
}

/** Counts the messages that have not settled, refuses more than the limits, and lets senders wait for room. */
export class PendingLimit {
  messages = 0;
  bytes = 0;
  readonly #limits: PendingLimits;
  /** Set from reaching a limit until half of it is free, so that sends are not accepted and refused by turns. */
  #full: RocketMQError | undefined;
  readonly #waiters = new Set<() => void>();
  /** How many waiters were let through in this turn of the event loop. Each is expected to send like the last one. */
  #granted = 0;
  #lastSend = { messages: 1, bytes: 0 };
  #onEmpty: (() => void) | undefined;

  constructor(limits: PendingLimits) {
    this.#limits = limits;
  }

  /** The error that sends are refused with now, if they are. */
  get full(): RocketMQError | undefined {
    return this.#full;
  }

  /** Throws PRODUCER_FULL if there is no room. */
  add(send: PendingSend): void {
    const { maxPendingMessages, maxPendingBytes } = this.#limits;
    if (this.messages >= maxPendingMessages) this.#full ??= fullError(`maxPendingMessages, ${maxPendingMessages}`);
    if (this.bytes >= maxPendingBytes) this.#full ??= fullError(`maxPendingBytes, ${maxPendingBytes}`);
    if (this.#full) throw this.#full;
    this.messages += this.#lastSend.messages = send.batch?.length ?? 1;
    this.bytes += this.#lastSend.bytes = bytesOf(send);
  }

  /** Gives how many messages the sends had. */
  remove(sends: readonly PendingSend[]): number {
    const before = this.messages;
    for (const send of sends) {
      this.messages -= send.batch?.length ?? 1;
      this.bytes -= bytesOf(send);
    }
    if (this.#full && this.#isBelowHalf(0)) this.#full = undefined;
    this.#admit();
    if (this.messages === 0) this.#onEmpty?.();
    return before - this.messages;
  }

  /** Resolves when less than half of each limit is in use. Waiters go on in the order of their calls. */
  waitForRoom(signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const abort = (): void => {
        this.#waiters.delete(wake);
        reject(signal?.reason as Error);
      };
      const wake = (): void => {
        signal?.removeEventListener('abort', abort);
        resolve();
      };
      signal?.addEventListener('abort', abort, { once: true });
      this.#waiters.add(wake);
      this.#admit();
    });
  }

  /** Resolves when nothing is pending. Call it once. */
  async empty(): Promise<void> {
    if (this.messages > 0) await new Promise<void>((resolve) => (this.#onEmpty = resolve));
  }

  #isBelowHalf(moreSends: number): boolean {
    return (
      (this.messages + moreSends * this.#lastSend.messages) * 2 < this.#limits.maxPendingMessages &&
      (this.bytes + moreSends * this.#lastSend.bytes) * 2 < this.#limits.maxPendingBytes
    );
  }

  #admit(): void {
    for (const wake of this.#waiters) {
      if (!this.#isBelowHalf(this.#granted)) return;
      if (this.#granted++ === 0) setImmediate(this.#nextTurn);
      this.#waiters.delete(wake);
      wake();
    }
  }

  readonly #nextTurn = (): void => {
    this.#granted = 0;
    this.#admit();
  };
}

function fullError(limit: string): RocketMQError {
  const problem = `The producer's unsettled sends have reached ${limit}, so new ones are refused until half have settled.`;
  const advice = 'Await producer.waitForRoom() before each send, or raise the limit.';
  return new RocketMQError('PRODUCER_FULL', `${problem} ${advice}`, { retriable: true });
}
