import { integer, oneOf } from '../../packages/support/options';
import type { FrameServer } from './frame-server';
import { type InterceptHandler, type Interception, Interceptors, type RequestMatcher } from './interceptors';
import { SlowLink } from './slow-link';

/** Controls over the traffic between clients and servers. Where a `server` may be named, the default is all of them. */
export abstract class Faults {
  /** @internal */
  protected readonly interceptors = new Interceptors();
  /** @internal */
  protected readonly servers: FrameServer[] = [];
  readonly #refusing = new Set<FrameServer>();

  /** Hands every matching request to `handler` before it is carried out. With no handler, only records them. */
  intercept(matcher: RequestMatcher, handler: InterceptHandler = () => undefined): Interception {
    return this.interceptors.add(matcher, handler, false);
  }

  /** Like `intercept`, for the next matching request only. */
  interceptOnce(matcher: RequestMatcher, handler: InterceptHandler = () => undefined): Interception {
    return this.interceptors.add(matcher, handler, true);
  }

  /** How many client connections are open. */
  connectionCount(server?: string): number {
    return this.select(server).reduce((sum, { peers }) => sum + peers.size, 0);
  }

  /** Closes the open connections. Clients may connect again at once. */
  cutConnections(server?: string): void {
    for (const target of this.select(server)) target.cut();
  }

  /** Makes the open connections swallow everything, as when a firewall forgets them. New connections work. */
  silenceConnections(server?: string): void {
    for (const { peers } of this.select(server)) for (const peer of peers) peer.silent = true;
  }

  /** Makes open and new connections swallow everything, until `heal`. */
  goSilent(server?: string): void {
    for (const target of this.select(server)) target.silent = true;
    this.silenceConnections(server);
  }

  /**
   * Puts a slow link in front of the servers, until `heal`. All their connections share it, and each direction carries
   * `bytesPerSecond`: 1_000_000 is 8 Mbit/s.
   */
  limitBandwidth(bytesPerSecond: number, server?: string): void {
    const rate = integer(1000)(bytesPerSecond, 'bytesPerSecond');
    const bandwidth = { up: new SlowLink(rate), down: new SlowLink(rate) };
    for (const target of this.select(server)) target.limit(bandwidth);
  }

  /** Closes the open connections and refuses new ones, until `heal`. Routes and broker state stay as they are. */
  async refuseConnections(server?: string): Promise<void> {
    const targets = this.select(server).filter(({ listening }) => listening);
    for (const target of targets) this.#refusing.add(target);
    await Promise.all(targets.map((target) => target.close()));
  }

  /** Ends silence, refusal and a bandwidth limit. With no server named, it also removes every interceptor. */
  async heal(server?: string): Promise<void> {
    if (server === undefined) this.interceptors.clear();
    for (const target of this.select(server)) {
      target.silent = false;
      for (const peer of target.peers) peer.silent = false;
      target.limit(undefined);
      if (this.#refusing.delete(target)) await target.listen();
    }
  }

  /** Closes every port and connection. Rejects if an interceptor has thrown. It may be called again. */
  async stop(): Promise<void> {
    await Promise.all(this.servers.map((server) => this.closeServer(server)));
    const failures = this.interceptors.failures.splice(0);
    if (failures.length > 0) throw failures[0];
  }

  /** Stops, at the end of an `await using` block. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
  }

  /** @internal Closes a server so that `heal` does not reopen it. */
  protected closeServer(server: FrameServer): Promise<void> {
    this.#refusing.delete(server);
    return server.close();
  }

  /** @internal */
  protected select(server: string | undefined): FrameServer[] {
    if (server === undefined) return this.servers;
    const chosen = oneOf(this.servers.map(({ name }) => name))(server, 'server');
    return this.servers.filter(({ name }) => name === chosen);
  }
}
