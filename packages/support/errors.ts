import type { ErrorCode } from './error-codes';

/** The base of every error this package throws or reports. */
export class RocketMQError extends Error {
  override readonly name: string = 'RocketMQError';
  /** Stable across releases: branch on this, not on the message. */
  readonly code: ErrorCode;
  /** Whether the same call may succeed later with nothing changed on your side. */
  readonly retriable: boolean;

  constructor(code: ErrorCode, message: string, options: ErrorOptions & { retriable?: boolean } = {}) {
    super(message, options);
    this.code = code;
    this.retriable = options.retriable ?? false;
  }
}

/** An option, name or argument is wrong. The message says which, and what to write. */
export class InvalidArgumentError extends RocketMQError {
  override readonly name = 'InvalidArgumentError';

  constructor(message: string, options?: ErrorOptions) {
    super('INVALID_ARGUMENT', message, options);
  }
}

/** The call is not allowed in the object's current state. */
export class IllegalStateError extends RocketMQError {
  override readonly name = 'IllegalStateError';

  constructor(message: string, options?: ErrorOptions) {
    super('ILLEGAL_STATE', message, options);
  }
}

/** A server could not be reached, or its connection ended before it answered. */
export class ConnectionError extends RocketMQError {
  override readonly name = 'ConnectionError';

  constructor(message: string, options?: ErrorOptions) {
    super('CONNECTION_FAILED', message, { ...options, retriable: true });
  }
}

/** The TLS handshake failed for a reason that trying again will not fix. */
export class TlsError extends RocketMQError {
  override readonly name = 'TlsError';

  constructor(message: string, options?: ErrorOptions) {
    super('TLS_FAILED', message, options);
  }
}

/** No answer came in time. The server may still have carried the request out. */
export class TimeoutError extends RocketMQError {
  override readonly name = 'TimeoutError';

  constructor(message: string, options?: ErrorOptions) {
    super('TIMEOUT', message, { ...options, retriable: true });
  }
}

/** Bytes from the other side are not what the protocol allows. */
export class ProtocolError extends RocketMQError {
  override readonly name = 'ProtocolError';

  constructor(message: string, options?: ErrorOptions) {
    super('PROTOCOL_VIOLATION', message, options);
  }
}

/** A frame, body or nesting depth is past its limit. */
export class LimitExceededError extends RocketMQError {
  override readonly name = 'LimitExceededError';

  constructor(message: string, options?: ErrorOptions) {
    super('LIMIT_EXCEEDED', message, options);
  }
}

/** The message of anything that was thrown. */
export function messageOf(thrown: unknown): string {
  if (typeof thrown !== 'object' || thrown === null) return String(thrown);
  return 'message' in thrown && typeof thrown.message === 'string' ? thrown.message : 'a value that is not an Error';
}

/** What may be logged of an error from the user's code: its type and place. Its message often quotes the body. */
export function describeThrown(thrown: unknown): object {
  const { name, code, stack, message } = (thrown ?? {}) as Partial<NodeJS.ErrnoException>;
  const trace = typeof stack === 'string' ? stack.replace(typeof message === 'string' ? message : '', '') : '';
  const frames = trace.split('\n').filter((line) => line.startsWith('    at '));
  return {
    errorType: name ?? typeof thrown,
    errorCode: code,
    errorAt: frames.slice(0, 5).map((line) => line.slice(7)),
  };
}

/** Whether `thrown` is one of this package's errors for a temporary failure. */
export function isRetriable(thrown: unknown): boolean {
  return thrown instanceof RocketMQError && thrown.retriable;
}

/** Whether `thrown` says that a server could not be reached or did not answer, rather than refused. */
export function isOutage(thrown: unknown): thrown is ConnectionError | TimeoutError {
  return thrown instanceof ConnectionError || thrown instanceof TimeoutError;
}

/** Passes this package's errors through, and wraps anything else under `code`. */
export function toRocketMQError(
  thrown: unknown,
  code: ErrorCode = 'UNEXPECTED',
  context = 'Unexpected failure',
): RocketMQError {
  if (thrown instanceof RocketMQError) return thrown;
  return new RocketMQError(code, `${context}: ${messageOf(thrown)}`, { cause: thrown, retriable: true });
}

/** Quotes outside text for a message: escaped, so that it cannot forge a log line or drive a terminal, and cut short. */
export function quote(text: string, maxLength = 200): string {
  return JSON.stringify(text.length > maxLength ? `${text.slice(0, maxLength)}…` : text).replace(
    /[\u007f-\u009f\u2028\u2029]/g,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
