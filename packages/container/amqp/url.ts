import type { Options } from 'amqplib';
import { InvalidArgumentError } from '../../support/errors';
import type { Rule } from '../../support/options';

/** One node of RabbitMQ, as an AMQP URL describes it. */
export interface AmqpNode {
  /** `host:port`, which is all of the URL that may be shown. */
  readonly address: string;
  /** For amqplib, which would read the URL's own user and password as Latin-1. */
  readonly target: Options.Connect;
}

/** The text is cut up here because `URL` rewrites what it reads: it drops tabs, and takes a vhost `a/..` for a path. */
const PARTS =
  /^(?<protocol>amqps?):\/\/(?:(?<user>[^:/?#]*)(?::(?<password>[^/?#]*))?@)?(?<host>[^@,/?#]+)(?![^/?#])(?:\/(?<vhost>[^?#]*))?(?<rest>.*)$/is;
const QUERY = /^(?:\?(?:[\w.-]+=[^&#]*&?)*)?$/;
const QUERY_OPTIONS = ['heartbeat', 'channelMax', 'frameMax', 'maxFrameSize', 'locale'];

/** Reads an AMQP URL. No error here quotes any part of it, as a mistake can move the password into any part. */
export const amqpUrl: Rule<AmqpNode> = (value, name) => {
  const fail = (problem: string): never => {
    throw new InvalidArgumentError(`${name} ${problem} Pass the user, password and vhost through encodeURIComponent.`);
  };
  const decode = (part: string, text: string): string => {
    let decoded = text;
    try {
      // Text without an escape, such as 100%, has only one meaning.
      if (/%[\da-f]{2}/i.test(text)) decoded = decodeURIComponent(text);
    } catch {
      fail(`has a % in its ${part} that may be itself or the start of a UTF-8 escape. Write %25 for the sign itself.`);
    }
    return decoded.includes('\0') ? fail(`has %00 in its ${part}, which AMQP cannot carry.`) : decoded;
  };

  const text = typeof value === 'string' ? value.trim() : '';
  const { protocol, user, password = '', host = '', vhost = '', rest = '' } = PARTS.exec(text)?.groups ?? {};
  if (/\p{Cc}/u.test(text)) fail('holds a line break or another control character, which may be there by mistake.');
  if (/:\/\/[^/?#]*[/?#].*@/.test(text)) {
    fail('has an @ after a /, ? or #, so it is not clear where its password ends. Several URLs go in an array.');
  }
  if (protocol === undefined || !URL.canParse(`amqp://${host}`)) {
    return fail('must look like amqp://user:password@host:5672/vhost, or be an array of such URLs.');
  }
  if (!QUERY.test(rest)) fail('has a # or ? that starts no name=value option, and may be part of its vhost.');
  const virtualHost = decode('vhost', vhost);
  if (Buffer.byteLength(virtualHost) > 255) fail('has a vhost of more than 255 bytes.');

  const { host: address, hostname, port, searchParams } = new URL(`amqp://${host}${rest}`);
  const target = {
    ...Object.fromEntries(QUERY_OPTIONS.map((key) => [key, searchParams.get(key) ?? undefined])),
    protocol: protocol.toLowerCase(),
    hostname: hostname.replace(/^\[|\]$/g, ''),
    port: Number(port) || undefined,
    // amqplib decodes this one part itself.
    vhost: virtualHost.replaceAll('%', '%25'),
    ...(user !== undefined && { username: decode('user', user), password: decode('password', password) }),
  };
  return { address, target };
};
