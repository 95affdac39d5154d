import { readFileSync } from 'node:fs';
import type { ConnectionOptions as TlsOptions } from 'node:tls';
import type { ClientOptions } from '../client/client-options';
import { InvalidArgumentError, messageOf } from '../support/errors';
import type { Logger } from '../support/logger';
import type { Credentials } from '../remoting/signer';
import type { Flags, FlagValues, Io } from './command';
import type { Output } from './output';

export const connectionFlags = {
  namesrv: { short: 'n', value: 'ADDRESS', help: 'name servers, separated by ; or , (default: NAMESRV_ADDR)' },
  namespace: { value: 'NAME', help: 'namespace of topics and groups (default: ROCKETMQ_NAMESPACE)' },
  'reader-group': { value: 'GROUP', help: 'name to read messages under, for ACL (default: TOOLS_CONSUMER)' },
  tls: { help: 'connect with TLS; each option below implies it' },
  'tls-ca': { value: 'FILE', help: 'certificates to trust' },
  'tls-cert': { value: 'FILE', help: 'client certificate' },
  'tls-key': { value: 'FILE', help: "the client certificate's key" },
  'tls-servername': { value: 'NAME', help: "name to expect in the servers' certificates" },
  'tls-insecure': { help: 'do not verify the servers', risky: true },
} as const satisfies Flags;

type Values = FlagValues<typeof connectionFlags>;

export const CREDENTIALS_HINT =
  'Credentials come from ROCKETMQ_ACCESS_KEY, ROCKETMQ_SECRET_KEY and ROCKETMQ_SECURITY_TOKEN in the environment.';

/** The library's errors name its own options. This says what stands for them on the command line. */
export function connectionHint(code: string, message: string): string | undefined {
  if (code === 'ACCESS_DENIED') return CREDENTIALS_HINT;
  if (!/(^| )tls\b/.test(message)) return undefined;
  return 'On the command line, the TLS options are --tls, --tls-ca, --tls-servername, --tls-cert and --tls-key.';
}

export function readConnection(flags: Values, env: Io['env'], out: Output): ClientOptions {
  const namesrvAddr = flags.namesrv ?? env.NAMESRV_ADDR;
  if (!namesrvAddr) throw new InvalidArgumentError('No name server is given. Set NAMESRV_ADDR, or pass -n HOST:PORT.');
  return {
    namesrvAddr,
    namespace: flags.namespace ?? env.ROCKETMQ_NAMESPACE,
    credentials: readCredentials(env),
    tls: readTls(flags),
    logger: plainLogger(out),
  };
}

/** The connection options that were given, as words of a command line. */
export function connectionWords(flags: Values): string[] {
  return (Object.keys(connectionFlags) as (keyof Values)[]).flatMap((name) => {
    const value = flags[name];
    return value === undefined ? [] : [`--${name}`, ...(typeof value === 'string' ? [value] : [])];
  });
}

function readCredentials(env: Io['env']): Credentials | undefined {
  const { ROCKETMQ_ACCESS_KEY: accessKey, ROCKETMQ_SECRET_KEY: secretKey, ROCKETMQ_SECURITY_TOKEN: token } = env;
  if (accessKey && secretKey) return { accessKey, secretKey, ...(token && { securityToken: token }) };
  if (!accessKey && !secretKey) return undefined;
  throw new InvalidArgumentError(
    `${accessKey ? 'ROCKETMQ_SECRET_KEY' : 'ROCKETMQ_ACCESS_KEY'} is not set. Set both the access key and the secret key.`,
  );
}

function readTls(flags: Values): TlsOptions | undefined {
  if (!Object.keys(flags).some((name) => name.startsWith('tls'))) return undefined;
  const [ca, cert, key] = (['tls-ca', 'tls-cert', 'tls-key'] as const).map((name) => {
    const path = flags[name];
    try {
      return path === undefined ? undefined : readFileSync(path);
    } catch (error) {
      // Not the path: someone may have passed the key itself.
      throw new InvalidArgumentError(
        `The file of --${name} cannot be read: ${String((error as NodeJS.ErrnoException).code)}.`,
      );
    }
  });
  return { ca, cert, key, servername: flags['tls-servername'], rejectUnauthorized: !flags['tls-insecure'] };
}

/** Prints warnings as sentences, and drops immediate repeats. */
function plainLogger(out: Output): Logger {
  let last = '';
  const say = ({ err, msgId }: { err?: unknown; msgId?: string }, message: string): void => {
    const line = [message, msgId && `Its id is ${msgId}.`, err && messageOf(err)].filter(Boolean).join(' ');
    if (line !== last) out.note((last = line));
  };
  return { debug: () => undefined, info: () => undefined, warn: say, error: say };
}
