import { messageOf } from '../support/errors';

const lastErrors = new WeakMap<object, string>();

/** Remembers why work on a message failed, for its dead letter. An error's message is left out unless it is asked for. */
export function noteError(message: unknown, thrown: unknown, withMessage: boolean): void {
  if (typeof message !== 'object' || message === null) return;
  const { name, code } = (thrown ?? {}) as Partial<NodeJS.ErrnoException>;
  const type = (typeof name === 'string' ? name : typeof thrown) + (typeof code === 'string' ? ` ${code}` : '');
  lastErrors.set(message, withMessage ? `${type}: ${messageOf(thrown)}` : type);
}

export function lastErrorOf(message: object): string | undefined {
  return lastErrors.get(message);
}
