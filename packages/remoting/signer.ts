import { createHmac } from 'node:crypto';
import { type ExtFields, type Payload, presentFields } from './command';
import { InvalidArgumentError, RocketMQError, TimeoutError } from '../support/errors';
import { readOptions, type Rule } from '../support/options';
import { now, within } from '../support/time';

/** An ACL account. With ACL 2.0 the keys are the user name and password. */
export interface Credentials {
  readonly accessKey: string;
  readonly secretKey: string;
  readonly securityToken?: string | undefined;
}

/** Gives the current credentials. It is called at first use, every 30 s, and after a denial. */
export type CredentialsProvider = () => Credentials | Promise<Credentials>;

const REFRESH_MS = 30_000;
const MIN_REFRESH_GAP_MS = 1000;
const PROVIDER_TIMEOUT_MS = 10_000;

/** Unlike other rules, never repeats the value. Spaces and line ends around a key come from files, and are dropped. */
const secret: Rule<string> = (value, name) => {
  if (typeof value === 'string' && value.trim() !== '') return value.trim();
  throw new InvalidArgumentError(`credentials.${name} must be a string that is not empty.`);
};

function readCredentials(value: unknown): Credentials {
  if (typeof value !== 'object' || value === null) {
    throw new InvalidArgumentError('credentials must be { accessKey, secretKey }, or a function that gives that.');
  }
  // Only the three known keys are read: a token service's answer often has more, such as an expiry.
  const { accessKey, secretKey, securityToken } = value as Record<string, unknown>;
  return readOptions(
    'credentials',
    { accessKey, secretKey, securityToken },
    { accessKey: secret, secretKey: secret, securityToken: (token, name) => (token ? secret(token, name) : undefined) },
  );
}

export const credentialsRule: Rule<Credentials | CredentialsProvider> = (value) =>
  typeof value === 'function' ? (value as CredentialsProvider) : readCredentials(value);

/** The signature of a request whose fields, apart from `Signature`, are `ext`. */
function signatureOf(secretKey: string, ext: ExtFields, body: Buffer | undefined): string {
  let values = '';
  for (const [, value] of presentFields(ext).sort(([a], [b]) => (a < b ? -1 : 1))) values += value;
  const hmac = createHmac('sha1', secretKey).update(values);
  return (body ? hmac.update(body) : hmac).digest('base64');
}

/** Signs requests, and keeps rotating credentials current. */
export class Signer {
  readonly #provider: CredentialsProvider | undefined;
  #current: Credentials | undefined;
  /** Requests signed with these may still be in flight. */
  #previous: Credentials | undefined;
  #askedAt = -Infinity;
  #loading: Promise<void> | undefined;

  constructor(source: Credentials | CredentialsProvider) {
    if (typeof source === 'function') this.#provider = source;
    else this.#current = source;
  }

  /** Something to await before `sign`, if there are no credentials yet. Old ones serve while new ones are fetched. */
  prepare(): Promise<void> | undefined {
    if (!this.#current) return this.#load();
    if (this.#provider && now() - this.#askedAt > REFRESH_MS) this.#load().catch(() => undefined);
    return undefined;
  }

  /** Adds the ACL fields, last of all since they cover the others. Gives the credentials used. */
  sign(request: Payload & { ext: ExtFields }): Credentials | undefined {
    if (!this.#current) return undefined;
    const { accessKey, secretKey, securityToken } = this.#current;
    request.ext.AccessKey = accessKey;
    request.ext.SecurityToken = securityToken;
    request.ext.Signature = signatureOf(secretKey, request.ext, request.body);
    return this.#current;
  }

  /** After a denial: whether there are now other credentials than `denied` to try. */
  async hasNewerThan(denied: Credentials | undefined): Promise<boolean> {
    if (!this.#provider) return false;
    if (this.#current === denied && (this.#loading || now() - this.#askedAt > MIN_REFRESH_GAP_MS)) await this.#load();
    return this.#current !== denied;
  }

  /** Blanks out keys, since servers echo the request's fields in some refusals. */
  redact(text: string): string {
    return [this.#current, this.#previous]
      .flatMap((credentials) => [credentials?.secretKey, credentials?.securityToken])
      .reduce<string>((rest, key) => (key ? rest.replaceAll(key, '***') : rest), text);
  }

  #load(): Promise<void> {
    return (this.#loading ??= this.#ask().finally(() => (this.#loading = undefined)));
  }

  async #ask(): Promise<void> {
    this.#askedAt = now();
    const answer = Promise.resolve()
      .then(this.#provider)
      .catch((cause: unknown) => {
        // Its message stays in `cause`, which is never logged: it may quote a token service's answer.
        const options = { cause, retriable: true };
        throw new RocketMQError('CREDENTIALS_UNAVAILABLE', 'The credentials function failed.', options);
      });
    if (!(await within(PROVIDER_TIMEOUT_MS, answer))) {
      throw new TimeoutError(`The credentials function did not answer within ${PROVIDER_TIMEOUT_MS} ms.`);
    }
    const next = readCredentials(await answer);
    if (JSON.stringify(next) !== JSON.stringify(this.#current)) [this.#previous, this.#current] = [this.#current, next];
  }
}
