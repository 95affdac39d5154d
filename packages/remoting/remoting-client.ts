import type { ConnectionOptions as TlsOptions } from 'node:tls';
import type { Command, Payload } from './command';
import { Connection } from './connection';
import { ConnectionError, IllegalStateError, messageOf, quote, type RocketMQError } from '../support/errors';
import { Backoff, now } from '../support/time';

const PROBE_TIMEOUT_MS = 3000;

export interface RemotingClientOptions {
  readonly tls?: TlsOptions | undefined;
  readonly maxFrameBytes?: number;
  /** Answers a request from a server. It must not reject. */
  readonly onRequest?: (request: Command, address: string) => Promise<Payload | undefined>;
  /** What to tell the user about an address that has never answered. */
  readonly adviceFor?: (address: string) => string | undefined;
  /** A harmless request that every server answers in some way. It shows whether an upload is slow or the server has stopped. */
  readonly probe?: Payload;
  /** A connection was lost or could not be made. The next request to that address dials again. */
  readonly onDisconnect?: (address: string, error: RocketMQError) => void;
}

interface Server {
  connection: Connection | undefined;
  readonly backoff: Backoff;
  /** Set from a failure until the next answer. */
  redialAt: number | undefined;
  hasAnswered: boolean;
}

/** Keeps one connection per server, dialled on demand and with backoff after a failure. */
export class RemotingClient {
  readonly #options: RemotingClientOptions;
  readonly #servers = new Map<string, Server>();
  readonly #open = new Set<Connection>();
  /** By the connection whose server each one is asking. */
  readonly #probes = new Map<Connection, RemotingClient>();
  #closed = false;

  constructor(options: RemotingClientOptions = {}) {
    this.#options = options;
  }

  /** The connection to `address`, for immediate use. Throws once the client is closed. */
  to(address: string): Connection {
    let server = this.#servers.get(address);
    if (!server) {
      server = { connection: undefined, backoff: new Backoff(25, 500), redialAt: undefined, hasAnswered: false };
      this.#servers.set(address, server);
    }
    return (server.connection ??= this.#connect(address, server));
  }

  /** The present connection to `address`, without dialling. While it stays the same, so does the server's process. */
  current(address: string): Connection | undefined {
    return this.#servers.get(address)?.connection;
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

  /** Closes the connection to `address`, unless bytes are coming in on it. Its requests reject with `error`. */
  dropIfQuiet(address: string, error: RocketMQError): void {
    const connection = this.#servers.get(address)?.connection;
    if (connection?.quiet) connection.close(error);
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
      maxFrameBytes: this.#options.maxFrameBytes,
      delayMs: (server.redialAt ?? 0) - now(),
      onRequest: (request) => this.#options.onRequest?.(request, address) ?? Promise.resolve(undefined),
      adviceIfUnreachable: () => (server.hasAnswered ? undefined : this.#options.adviceFor?.(address)),
      onAnswered: () => {
        server.hasAnswered = true;
        server.redialAt = undefined;
        server.backoff.reset();
      },
      onSlowUpload: () => void this.#probe(address, connection),
      onClose: (error) => {
        this.#probes.get(connection)?.close();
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

  /** Closes `connection` if its server does not answer on a new connection either. */
  async #probe(address: string, connection: Connection): Promise<void> {
    const { tls, probe } = this.#options;
    if (!probe || this.#probes.has(connection)) return;
    const client = new RemotingClient({ tls });
    this.#probes.set(connection, client);
    try {
      await client.to(address).request(probe, PROBE_TIMEOUT_MS);
    } catch (cause) {
      const message = `${quote(address)} went silent while a large request was being sent. ${messageOf(cause)}`;
      connection.close(new ConnectionError(message, { cause }));
    } finally {
      this.#probes.delete(connection);
      client.close();
    }
  }
}
