import { type ConnectionOptions, createSecureContext } from 'node:tls';
import { InvalidArgumentError } from '../../support/errors';
import type { Rule } from '../../support/options';

/** What amqplib's `connect` takes beside the URL. */
export type SocketOptions = ConnectionOptions & Readonly<Record<string, unknown>>;

/** Checks `socketOptions`. They hold keys and passwords, so no error here shows a value or has a cause. */
export const socketOptions: Rule<SocketOptions> = (value = {}, name) => {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) {
    throw new InvalidArgumentError(`${name} must be an object.`);
  }
  const { credentials } = value as { credentials?: { response?: unknown } };
  if (credentials && typeof credentials.response !== 'function') {
    throw new InvalidArgumentError(
      `${name}.credentials must come from amqplib, as in credentials.plain(user, password).`,
    );
  }
  try {
    createSecureContext(value);
  } catch (error) {
    // Node quotes a value of the wrong type, such as a passphrase that is a number. It would do so on every connection.
    const { code = 'no code', message } = error as NodeJS.ErrnoException;
    const setting = /^The (?:property )?["']options\.(\w+)/.exec(message)?.[1];
    throw new InvalidArgumentError(
      setting === undefined
        ? `${name} has TLS settings that Node cannot use (${code}). Check key, cert, pfx and passphrase.`
        : `${name}.${setting} is not what Node's TLS expects (${code}).`,
    );
  }
  return { ...value };
};
