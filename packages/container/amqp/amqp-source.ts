import { ConnectionError, InvalidArgumentError, messageOf, quote } from '../../support/errors';
import { FatalListenerStartupError } from '../errors';
import type { MessageReader, MessageSource, SourceHost, SourceSession } from '../source';
import { AmqpConnection } from './amqp-connection';
import { ReplyCode, replyCodeOf } from './dial';
import { type AmqpConfig, type AmqpMessage, type AmqpSourceOptions, readAmqpOptions } from './options';
import { earlierDeliveries } from './redelivery';
import type { AmqpNode } from './url';

const reader: MessageReader<AmqpMessage> = {
  body: ({ content }) => content,
  headers: ({ properties }) => properties.headers ?? {},
  queue: ({ queue }) => queue,
  messageId: ({ properties }) => properties.messageId as string | undefined,
  earlierDeliveries,
};

/** Keeps one connection at a time, and moves on to the next node when it fails. */
class AmqpSession implements SourceSession<AmqpMessage> {
  readonly #config: AmqpConfig;
  readonly #host: SourceHost<AmqpMessage>;
  #connection: AmqpConnection | undefined;
  #dials = 0;
  #everConsumed = false;

  constructor(config: AmqpConfig, host: SourceHost<AmqpMessage>) {
    this.#config = config;
    this.#host = host;
  }

  get ready(): boolean {
    return this.#connection?.consuming ?? false;
  }

  async connect(workers: number): Promise<string[]> {
    const { url } = this.#config;
    if (!this.#connection?.open) {
      this.#connection = new AmqpConnection(url[this.#dials++ % url.length] as AmqpNode, this.#config, this.#host);
    }
    const { address } = this.#connection;
    try {
      const missing = await this.#connection.consume(workers);
      this.#everConsumed = true;
      return missing;
    } catch (cause) {
      const advice = this.#adviceIfFatal(cause);
      // A refused connection to a name with two addresses has a code and no message.
      const reason = messageOf(cause) || String(replyCodeOf(cause));
      const problem = `Cannot consume from RabbitMQ at ${address}: ${quote(reason, 400)}`;
      throw advice === undefined
        ? new ConnectionError(problem, { cause })
        : new FatalListenerStartupError(`${problem}. ${advice}`, { cause });
    }
  }

  async close(drained: Promise<void>): Promise<void> {
    await this.#connection?.close(drained);
  }

  /** amqplib gives no code for a failed handshake, so those are told apart by their text. */
  #adviceIfFatal(thrown: unknown): string | undefined {
    const message = messageOf(thrown);
    const code = replyCodeOf(thrown);
    if (thrown instanceof InvalidArgumentError) return 'Fix consumerTagStrategy.';
    if (message.includes('Handshake terminated by server: 403'))
      return 'Check the user and password in url, where a % must be written as %25.';
    if (code === ReplyCode.ACCESS_REFUSED && !message.includes('exclusive use')) return "Check the user's permissions.";
    if (code === ReplyCode.PRECONDITION_FAILED) return 'Make declare agree with what the broker has.';
    // A vhost that worked before may only be starting up again.
    if (!this.#everConsumed && message.includes('Expected ConnectionOpenOk')) {
      return 'Check that the vhost in url exists and that the user may use it.';
    }
    return undefined;
  }
}

/** Reads RabbitMQ queues through amqplib, over one connection and channel, with a consumer for each worker. */
export function amqpSource(options: AmqpSourceOptions): MessageSource<AmqpMessage> {
  // The URL stays in this closure, so that logging a source or a container shows no password.
  const config = readAmqpOptions(options);
  return { queues: config.queues, reader, open: (host) => new AmqpSession(config, host) };
}
