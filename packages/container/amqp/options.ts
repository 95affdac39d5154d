import type { Channel, ConsumeMessage } from 'amqplib';
import { InvalidArgumentError, quote } from '../../support/errors';
import {
  boolean,
  callback,
  duration,
  integer,
  oneOrMore,
  optional,
  readOptions,
  refuse,
  type Resolved,
  type Rule,
  type Rules,
  text,
  withDefault,
} from '../../support/options';
import { type SocketOptions, socketOptions } from './socket-options';
import { amqpUrl } from './url';

/** amqplib's message, and the queue it came from. */
export interface AmqpMessage extends ConsumeMessage {
  /** The queue it came from. */
  readonly queue: string;
}

/** The options of `amqpSource`. */
export interface AmqpSourceOptions {
  /** An `amqp://` or `amqps://` URL, or one for each node of a cluster, tried in turn. */
  readonly url: string | readonly string[];
  /** The queue or queues to read. */
  readonly queues: string | readonly string[];
  /** Declares queues, exchanges and bindings. It runs before consumers are started, also on recovery. */
  readonly declare?: (channel: Channel) => unknown;
  /** Names each consumer. A tag that is taken gets `#2`, `#3` and so on. Default: the broker chooses. */
  readonly consumerTagStrategy?: (queue: string) => string;
  /** How long a message is held before its second requeue. On a quorum queue it doubles each time. Default 1,000. */
  readonly requeueDelayMs?: number;
  /** Where that delay stops growing. Default 60,000, or `requeueDelayMs` if that is more. */
  readonly maxRequeueDelayMs?: number;
  /**
   * Whether a message that cannot be converted, or that nears its delivery limit, is copied to `<queue>.parked` before
   * it is rejected. Without it the broker discards those, unless the queue has a dead-letter exchange. Default true.
   */
  readonly parking?: boolean;
  /** The quorum queues' delivery limit, which a client cannot read, or `Infinity`. Default: 20 from RabbitMQ 4 on. */
  readonly deliveryLimit?: number;
  /** Passed to amqplib's `connect`: TLS settings, `clientProperties`, `credentials`, `timeout`. */
  readonly socketOptions?: SocketOptions;
}

/** AMQP's short string, as queue names and consumer tags are. */
export const shortString: Rule<string> = (value, name) =>
  Buffer.byteLength(text(value, name)) <= 255 ? (value as string) : refuse(name, 'at most 255 bytes long', value);

/** Errors and logs name queues, so a URL or JSON settings that were given as one by mistake must not get that far. */
const queueName: Rule<string> = (value, name) =>
  /amqps?:\/\/|^\s*[{[].*"\s*:/is.test(shortString(value, name))
    ? refuse(name, 'the name of a queue', value)
    : (value as string);

const rules = {
  url: oneOrMore(amqpUrl),
  queues: oneOrMore(queueName),
  declare: optional(callback<(channel: Channel) => unknown>()),
  consumerTagStrategy: optional(callback<(queue: string) => string>()),
  requeueDelayMs: withDefault(duration(10), 1000),
  maxRequeueDelayMs: optional(duration(10)),
  parking: withDefault(boolean, true),
  deliveryLimit: optional((value, name) => (value === Infinity ? Infinity : integer(1)(value, name))),
  socketOptions,
} satisfies Rules<AmqpSourceOptions>;

/** The options of `amqpSource`, checked and with defaults filled in. */
export type AmqpConfig = Resolved<typeof rules> & { readonly maxRequeueDelayMs: number };

/** The queue in which the messages of `queue` are parked. */
export function parkedQueueOf(queue: string): string {
  return `${queue}.parked`;
}

/** Checks the options of `amqpSource`. */
export function readAmqpOptions(options: AmqpSourceOptions): AmqpConfig {
  const config = readOptions('amqpSource', options, rules, {
    prefetchCount: 'Give it to the container.',
    queueNames: 'Write queues.',
    uri: 'Write url.',
  });
  if (config.socketOptions.credentials && config.url.some(({ target }) => target.username !== undefined)) {
    throw new InvalidArgumentError('Both url and socketOptions.credentials say who logs in. Keep only one of them.');
  }
  for (const queue of config.parking ? config.queues : []) {
    if (!queue.startsWith('amq.') && Buffer.byteLength(parkedQueueOf(queue)) <= 255) continue;
    throw new InvalidArgumentError(
      `The messages of ${quote(queue)} cannot be parked: RabbitMQ allows no new queue whose name starts with "amq." ` +
        'or is over 255 bytes long. Rename the queue, or set parking: false.',
    );
  }
  return { ...config, maxRequeueDelayMs: config.maxRequeueDelayMs ?? Math.max(60_000, config.requeueDelayMs) };
}
