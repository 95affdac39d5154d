import type { MessageExt } from '../protocol/message-ext';
import { within } from '../support/time';

/** The messages that wait in this process to be delivered again. */
export class WaitingMessages {
  readonly #cancels = new Map<MessageExt, () => void>();

  /** Waits for `ms`, or until `signal` aborts. False if the message was taken out meanwhile, and must not be delivered. */
  async wait(message: MessageExt, ms: number, signal: AbortSignal): Promise<boolean> {
    await within(ms, new Promise<void>((resolve) => this.#cancels.set(message, resolve)), signal);
    return this.#cancels.delete(message);
  }

  find(test: (message: MessageExt) => boolean): MessageExt | undefined {
    return [...this.#cancels.keys()].find(test);
  }

  /** The caller has to settle the message. */
  takeOut(message: MessageExt): void {
    this.#cancels.get(message)?.();
    this.#cancels.delete(message);
  }
}
