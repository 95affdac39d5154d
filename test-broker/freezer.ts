import { isPromise } from 'node:util/types';
import type { Answer, Handler } from './wire/peer';

/** Holds up one server's work, as SIGSTOP does. Connections are still accepted, as the kernel does that. */
export class Freezer {
  #backlog: { closes: (() => void)[]; work: ((isAlive: boolean) => void)[] } | undefined;

  get frozen(): boolean {
    return this.#backlog !== undefined;
  }

  freeze(): void {
    this.#backlog ??= { closes: [], work: [] };
  }

  /**
   * A real broker handles closes and requests on different threads, so a close may overtake the requests that came
   * before it. Here it always does.
   * @param isAlive false if the server has ended, so that the requests are lost
   */
  thaw(isAlive = true): void {
    const { closes = [], work = [] } = this.#backlog ?? {};
    this.#backlog = undefined;
    for (const close of closes) close();
    for (const resume of work) resume(isAlive);
  }

  /** Handles the close of a connection, now or at the thaw. */
  onClose(handle: () => void): void {
    if (this.#backlog) this.#backlog.closes.push(handle);
    else handle();
  }

  /** Makes requests wait for the thaw, and the replies to those that were under way too. */
  guard(handler: Handler): Handler {
    return (request, peer) =>
      this.#whenThawed(() => {
        const answer = handler(request, peer);
        return isPromise(answer) ? answer.then((reply) => this.#whenThawed(() => reply)) : answer;
      });
  }

  #whenThawed(run: () => Answer | Promise<Answer>): Answer | Promise<Answer> {
    const backlog = this.#backlog;
    if (!backlog) return run();
    return new Promise<boolean>((resolve) => backlog.work.push(resolve)).then((isAlive) =>
      isAlive ? this.#whenThawed(run) : undefined,
    );
  }
}
