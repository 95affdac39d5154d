import type { Channel, ConsumeMessage } from 'amqplib';
import type { ConnectionOptions } from 'node:tls';
import { InvalidArgumentError } from '../../remoting/errors';
import {
  callback,
  duration,
  oneOrMore,
  optional,
  readOptions,
  refuse,
  type Resolved,
  type Rule,
  type Rules,
  text,
  withDefault,
} from '../../remoting/options';

/** amqplib's message, and the queue it came from. */
export interface AmqpMessage extends ConsumeMessage {
  /** The queue it came from. */
  readonly queue: string;
}

/** The options of `amqpSource`. */
export interface AmqpSourceOptions {
  /** An `amqp://` or `amqps://` URL as amqplib reads it, or one for each node of a cluster, tried in turn. */
  readonly url: string | readonly string[];
  /** The queue or queues to read. */
  readonly queues: string | readonly string[];
  /** Declares queues, exchanges and bindings. It runs before consumers are started, also on recovery. */
  readonly declare?: (channel: Channel) => unknown;
  /** Names each consumer. Tags must differ between queues. Default: the broker chooses. */
  readonly consumerTagStrategy?: (queue: string) => string;
  /** How long a message that was delivered before is held until it is requeued again. Default 1,000. */
  readonly requeueDelayMs?: number;
  /** Passed to amqplib's `connect`: TLS settings, `clientProperties`, `credentials`, `timeout`. */
  readonly socketOptions?: ConnectionOptions & Readonly<Record<string, unknown>>;
}

/** No error here quotes the value, which holds a password. */
const url: Rule<string> = (value, name) => {
  const parsed = typeof value === 'string' && URL.canParse(value) ? new URL(value) : undefined;
  // An @ after the host means that the password's own / ? or # ended the host early, and left part of it there.
  if (
    !parsed ||
    !['amqp:', 'amqps:'].includes(parsed.protocol) ||
    parsed.hostname === '' ||
    parsed.hostname.includes(',') ||
    `${parsed.pathname}${parsed.search}${parsed.hash}`.includes('@')
  ) {
    throw new InvalidArgumentError(
      `${name} must look like amqp://user:password@host:5672/vhost, or be an array of such URLs. ` +
        'Pass the user, password and vhost through encodeURIComponent.',
    );
  }
  return parsed.href;
};

/** AMQP's short string, as queue names and consumer tags are. */
export const shortString: Rule<string> = (value, name) =>
  Buffer.byteLength(text(value, name)) <= 255 ? (value as string) : refuse(name, 'at most 255 bytes long', value);

const rules = {
  url: oneOrMore(url),
  queues: oneOrMore(shortString),
  declare: optional(callback<(channel: Channel) => unknown>()),
  consumerTagStrategy: optional(callback<(queue: string) => string>()),
  requeueDelayMs: withDefault(duration(10), 1000),
  socketOptions: (value = {}, name) =>
    typeof value === 'object' && value !== null ? value : refuse(name, 'an object', value),
} satisfies Rules<AmqpSourceOptions>;

/** The options of `amqpSource`, checked and with defaults filled in. */
export type AmqpConfig = Resolved<typeof rules>;

/** Checks the options of `amqpSource`. */
export function readAmqpOptions(options: AmqpSourceOptions): AmqpConfig {
  return readOptions('amqpSource', options, rules, {
    prefetchCount: 'Give it to the container.',
    queueNames: 'Write queues.',
    uri: 'Write url.',
  });
}
