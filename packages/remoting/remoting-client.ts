import type { ConnectionOptions as TlsOptions } from 'node:tls';
import type { Command, Payload } from './command';
import { Connection } from './connection';
import { IllegalStateError, type RocketMQError } from './errors';
import { Backoff, now } from './time';

export interface RemotingClientOptions {
  readonly tls?: TlsOptions | undefined;
  /** Answers a request from a server. It must not reject. */
  readonly onRequest?: (request: Command) => Promise<Payload | undefined>;
  /** A connection was lost or could not be made. The next request to that address dials again. */
  readonly onDisconnect?: (address: string, error: RocketMQError) => void;
}

interface Server {
  connection: Connection | undefined;
  readonly backoff: Backoff;
  /** Set from a failure until the next answer. */
  redialAt: number | undefined;
}

/** Keeps one connection per server, dialled on demand and with backoff after a failure. */
export class RemotingClient {
  readonly #options: RemotingClientOptions;
  readonly #servers = new Map<string, Server>();
  readonly #open = new Set<Connection>();
  #closed = false;

  constructor(options: RemotingClientOptions = {}) {
    this.#options = options;
  }

  /** The connection to `address`, for immediate use. Throws once the client is closed. */
  to(address: string): Connection {
    let server = this.#servers.get(address);
    if (!server) {
      server = { connection: undefined, backoff: new Backoff(25, 500), redialAt: undefined };
      this.#servers.set(address, server);
    }
    return (server.connection ??= this.#connect(address, server));
  }

  /** Whether the last connection to `address` failed, with no answer since. */
  isFailing(address: string): boolean {
    return this.#servers.get(address)?.redialAt !== undefined;
  }

  /** Makes later requests use a new connection, so that a host name is looked up again. */
  redial(address: string): void {
    const connection = this.#servers.get(address)?.connection;
    this.#servers.delete(address);
    connection?.retire();
  }

  close(): void {
    this.#closed = true;
    this.#servers.clear();
    for (const connection of this.#open) connection.close();
  }

  #connect(address: string, server: Server): Connection {
    if (this.#closed) throw new IllegalStateError('The client has been shut down.');
    const connection: Connection = new Connection({
      address,
      tls: this.#options.tls,
      delayMs: (server.redialAt ?? 0) - now(),
      onRequest: this.#options.onRequest ?? (() => Promise.resolve(undefined)),
      onAnswered: () => {
        server.redialAt = undefined;
        server.backoff.reset();
      },
      onClose: (error) => {
        this.#open.delete(connection);
        if (this.#servers.get(address) !== server) return;
        server.connection = undefined;
        server.redialAt = now() + server.backoff.next();
        this.#options.onDisconnect?.(address, error);
      },
    });
    this.#open.add(connection);
    return connection;
  }
}
