import type { ConnectionOptions as TlsOptions } from 'node:tls';
import type { Command, Payload } from '../remoting/command';
import { RemotingClient } from '../remoting/remoting-client';

const BACKLOG_CONNECTIONS = 16;
const LONG_POLL_CONNECTIONS = 8;
/** Safely below the 64 KiB at which the proxy starts to drop. */
const SAFE_BYTES = 48 * 1024;
const MAX_PULLS_PER_CONNECTION = 8;

interface PullConnection {
  readonly client: RemotingClient;
  pulls: number;
}

/**
 * Carries the pulls for one proxy.
 *
 * A proxy drops any reply that is ready while 64 KiB are still being written to the same connection. So pulls stay off
 * the connection that carries commits, locks and sends, and share one of their own only while their replies are small.
 * Each connection is dialled when it is first needed.
 */
export class ProxyPulls {
  readonly #address: string;
  readonly #backlog: PullConnection[];
  /** Long polls cannot wait for a free connection. They are spread out, so that two replies seldom coincide. */
  readonly #longPolls: PullConnection[];
  readonly #waiting: ((connection: PullConnection) => void)[] = [];
  /** The size of the largest recent reply. */
  #replyBytes = SAFE_BYTES;

  constructor(address: string, tls: TlsOptions | undefined) {
    this.#address = address;
    const create = (): PullConnection => ({ client: new RemotingClient({ tls }), pulls: 0 });
    this.#backlog = Array.from({ length: BACKLOG_CONNECTIONS }, create);
    this.#longPolls = Array.from({ length: LONG_POLL_CONNECTIONS }, create);
  }

  /** `timeoutMs` runs from when the pull has a connection. */
  async request(pull: Payload, timeoutMs: number): Promise<Command> {
    const connection = pull.ext?.suspendTimeoutMillis ? this.#takeForLongPoll() : await this.#takeForBacklog();
    try {
      const reply = await connection.client.to(this.#address).request(pull, timeoutMs);
      this.#replyBytes = Math.max(reply.body.length, this.#replyBytes * 0.98);
      return reply;
    } finally {
      connection.pulls--;
      this.#admit();
    }
  }

  close(): void {
    for (const { client } of [...this.#backlog, ...this.#longPolls]) client.close();
  }

  #takeForLongPoll(): PullConnection {
    const connection = this.#longPolls.reduce((best, other) => (other.pulls < best.pulls ? other : best));
    connection.pulls++;
    return connection;
  }

  #takeForBacklog(): Promise<PullConnection> {
    return new Promise((resolve) => {
      this.#waiting.push(resolve);
      this.#admit();
    });
  }

  #admit(): void {
    const room = Math.min(MAX_PULLS_PER_CONNECTION, Math.max(1, Math.floor(SAFE_BYTES / this.#replyBytes)));
    for (let connection; this.#waiting.length > 0 && (connection = this.#backlog.find(({ pulls }) => pulls < room));) {
      connection.pulls++;
      this.#waiting.shift()?.(connection);
    }
  }
}
