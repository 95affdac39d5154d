/** The rules for the options that select messages. */
import { timestampRule } from '../protocol/timestamp';
import { InvalidArgumentError } from '../support/errors';
import { optional, refuse, type Resolved, type Rule } from '../support/options';

export const idRule: Rule<string> = (value, name) =>
  (typeof value === 'string' && value.trim()) || refuse(name, 'a message id', value);

export const keyRule: Rule<string> = (value, name) =>
  typeof value === 'string' && /^\s*[^ ]+\s*$/.test(value) && value.trim() !== ''
    ? value.trim()
    : refuse(name, 'one key, with no spaces in it', value);

export const timeWindowRules = { since: optional(timestampRule), until: optional(timestampRule) };

/** Fills in an end that is left open, and refuses a window that nothing can be in. */
export function checkWindow(window: Resolved<typeof timeWindowRules>): { since: number; until: number } {
  const { since = 0, until = Number.MAX_SAFE_INTEGER } = window;
  if (since >= until) throw new InvalidArgumentError('since must be earlier than until.');
  return { since, until };
}
