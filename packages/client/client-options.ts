import type { ConnectionOptions as TlsOptions } from 'node:tls';
import { groupRule } from '../protocol/names';
import type { Command, ExtFields } from '../remoting/command';
import { InvalidArgumentError } from '../support/errors';
import { type Logger, loggerRule } from '../support/logger';
import {
  boolean,
  duration,
  optional,
  refuse,
  type Resolved,
  type Rule,
  type Rules,
  withDefault,
} from '../support/options';
import { type Credentials, type CredentialsProvider, credentialsRule } from '../remoting/signer';
import { namesrvAddrRule } from './namesrv-address';

/** A request that is about to be sent. */
export interface OutgoingRequest {
  readonly code: number;
  /** Header fields. Those that a hook adds are covered by the ACL signature. */
  readonly ext: ExtFields;
  readonly body?: Buffer | undefined;
}

/** Sees every request and reply. A promise that it returns is awaited. If it throws or rejects, the request fails. */
export interface RPCHook {
  /** Called before the request is signed and sent. */
  doBeforeRequest?(remoteAddr: string, request: OutgoingRequest): unknown;
  /** Called with each reply, whatever its code. */
  doAfterResponse?(remoteAddr: string, request: OutgoingRequest, response: Command): unknown;
}

/** How to reach a cluster. Consumers, the producer and the admin all take these. */
export interface ClientOptions {
  /** Name servers (port 9876 by default) as a list or separated by `;` or `,`, or an address server's URL. Default: `NAMESRV_ADDR`. */
  readonly namesrvAddr?: string | readonly string[] | undefined;
  /** Put in front of topic and group names on the wire, and hidden from your code. An `MQ_INST_…` host sets it. */
  readonly namespace?: string | undefined;
  /** The 5.x form of namespace, which is sent in a header field and leaves names alone. */
  readonly namespaceV2?: string | undefined;
  /** Part of the client id. Clients with the same name and connection options share connections. */
  readonly instanceName?: string | undefined;
  /** An ACL account, or a function that gives the current one. */
  readonly credentials?: Credentials | CredentialsProvider | undefined;
  /** `true`, or options for `tls.connect`. The server is verified unless `rejectUnauthorized` is false. */
  readonly tls?: boolean | TlsOptions | undefined;
  /** Sees every request and reply. */
  readonly rpcHook?: RPCHook | undefined;
  /** How long to wait for a server's answer. Long polls, lite pulls and bytes on a slow link get more time. */
  readonly requestTimeoutMs?: number | undefined;
  /** Marks the client id and each request as a stream client's, as Java does. On by default for lite pull. */
  readonly enableStreamRequestType?: boolean | undefined;
  /** Any pino-compatible logger. Default: pino at `warn`, on standard error. */
  readonly logger?: Logger | undefined;
}

/** Never repeats a value, and gives no cause: Node's own errors quote a key or passphrase of the wrong type. */
const tlsRule: Rule<TlsOptions | undefined> = (value, name) => {
  if (value === undefined || value === false) return undefined;
  if (value === true) return {};
  if (typeof value !== 'object' || value === null || Array.isArray(value) || ArrayBuffer.isView(value)) {
    throw new InvalidArgumentError(`${name} must be true, false, or options for tls.connect such as { ca }.`);
  }
  const options: TlsOptions = { ...value };
  const { ca, cert, key } = options;
  for (const [field, pems] of Object.entries({ ca, cert, key })) {
    if ([pems].flat().some((pem) => typeof pem === 'string' && !pem.includes('-----BEGIN'))) {
      throw new InvalidArgumentError(`${name}.${field} must be PEM text, not a path. Write readFileSync(path).`);
    }
  }
  if (!cert !== !key) throw new InvalidArgumentError(`${name}.cert and ${name}.key must be given together.`);
  try {
    process.getBuiltinModule('node:tls').createSecureContext(options);
  } catch (error) {
    const { code = 'unreadable' } = error as NodeJS.ErrnoException;
    throw new InvalidArgumentError(
      `${name} cannot be used (${code}). Check that key belongs to cert, and that passphrase is the key's, as a string.`,
    );
  }
  return options;
};

const rpcHookRule: Rule<RPCHook> = (value, name) => {
  const { doBeforeRequest, doAfterResponse } = (value ?? {}) as Record<string, unknown>;
  const given = [doBeforeRequest, doAfterResponse].filter((method) => method !== undefined);
  if (given.length > 0 && given.every((method) => typeof method === 'function')) return value as RPCHook;
  return refuse(name, 'an object with doBeforeRequest or doAfterResponse', value);
};

const instanceNameRule: Rule<string> = (value, name) =>
  typeof value === 'string' && /^[^\s\p{C}]{1,120}$/u.test(value)
    ? value
    : refuse(name, '1 to 120 characters with no spaces', value);

/** An empty environment variable stands for no namespace. */
const namespaceRule: Rule<string | undefined> = (value, name) =>
  value === undefined || value === '' ? undefined : groupRule(value, name);

export const clientRules = {
  namesrvAddr: namesrvAddrRule,
  namespace: namespaceRule,
  namespaceV2: namespaceRule,
  instanceName: withDefault(instanceNameRule, 'DEFAULT'),
  credentials: optional(credentialsRule),
  tls: tlsRule,
  rpcHook: optional(rpcHookRule),
  requestTimeoutMs: withDefault(duration(1), 3000),
  enableStreamRequestType: withDefault(boolean, false),
  logger: loggerRule,
} satisfies Rules<ClientOptions>;

export type ClientConfig = Resolved<typeof clientRules>;

const inCredentials = 'Write credentials: { accessKey, secretKey }.';

/** What to tell users who bring another client's option names. */
export const clientAdvice = {
  accessKey: inCredentials,
  secretKey: inCredentials,
  accessKeyId: inCredentials,
  accessKeySecret: inCredentials,
  nameServer: 'Write namesrvAddr.',
  nameSrv: 'Write namesrvAddr.',
  endpoints: 'Write namesrvAddr.',
  useTLS: 'Write tls.',
  mqClientApiTimeout: 'Write requestTimeoutMs.',
};
