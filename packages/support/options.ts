import { closest, distance } from 'fastest-levenshtein';
import { InvalidArgumentError, quote } from './errors';

/** Checks one option and gives the value to use. `value` is undefined when the option was left out. */
export type Rule<T> = (value: unknown, name: string) => T;

/** One rule for every key of `Options`, so that the public type and the checks cannot drift apart. */
export type Rules<Options> = Record<keyof Options, Rule<unknown>>;

/** What `readOptions` gives for a set of rules. */
export type Resolved<R extends Record<string, Rule<unknown>>> = { readonly [K in keyof R]: ReturnType<R[K]> };

/** Node's timers fire at once when asked to wait longer than this. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/** The signs of JSON, of `name=value`, of `user:password@host` and of a PEM key. */
const MAY_HOLD_SECRET = /[{=@]|["']\s*:|-----/;

/** Quotes text that a user gave as a setting. Text that may be a whole set of settings, with their secrets, is left out. */
export function quoteSetting(text: string): string {
  return MAY_HOLD_SECRET.test(text) ? '(text that is not shown, as it may hold a secret)' : quote(text);
}

/** As `refuse`, where an object or a function is needed. Text there is a way of writing settings, and is never shown. */
function refuseType(name: string, expected: string, value: unknown): never {
  if (typeof value !== 'string') refuse(name, expected, value);
  const advice = /^\s*[{[]/.test(value) ? ' If it is JSON, parse it first.' : '';
  throw new InvalidArgumentError(`${name} must be ${expected}, but it is a string.${advice}`);
}

/** Throws the error for a wrong value. Objects are described by type alone, as they may hold secrets. */
export function refuse(name: string, expected: string, value: unknown): never {
  throw new InvalidArgumentError(`${name} must be ${expected}, but it is ${describe(value)}.`);
}

function describe(value: unknown): string {
  if (value === undefined) return 'missing';
  if (typeof value === 'string') return quoteSetting(value);
  if (value === null || typeof value === 'number' || typeof value === 'boolean') return String(value);
  return Array.isArray(value) ? 'an array' : `of type ${typeof value}`;
}

/**
 * Checks an options object against `rules`.
 * @param advice what to say about names that users bring from other clients
 */
export function readOptions<R extends Record<string, Rule<unknown>>>(
  owner: string,
  given: unknown,
  rules: R,
  advice: Readonly<Record<string, string>> = {},
): Resolved<R> {
  if (typeof given !== 'object' || given === null || Array.isArray(given)) {
    refuseType(`The options of ${owner}`, 'an object', given);
  }
  for (const name of Object.keys(given)) {
    if (Object.hasOwn(rules, name)) continue;
    const hint = Object.hasOwn(advice, name) ? advice[name] : suggest(name, Object.keys(rules));
    throw new InvalidArgumentError(`${owner} has no option ${quoteSetting(name)}. ${hint ?? ''}`);
  }
  const values = given as Record<string, unknown>;
  return Object.fromEntries(
    Object.entries(rules).map(([name, rule]) => [name, rule(values[name], name)]),
  ) as Resolved<R>;
}

/** The known name that `name` is probably a misspelling of, if any is close enough. */
export function closeMatch(name: string, known: readonly string[]): string | undefined {
  const [given, names] = [name.toLowerCase(), known.map((key) => key.toLowerCase())];
  const nearest = names.length > 0 ? closest(given, names) : '';
  const allowed = given.length < 4 ? Math.floor(given.length / 3) : Math.max(2, given.length / 3);
  return distance(given, nearest) <= allowed ? known[names.indexOf(nearest)] : undefined;
}

function suggest(name: string, known: string[]): string {
  const match = closeMatch(name, known);
  return match === undefined ? `Its options are ${known.join(', ')}.` : `Did you mean ${match}?`;
}

/** Lets an option be left out. */
export function optional<T>(rule: Rule<T>): Rule<T | undefined> {
  return (value, name) => (value === undefined ? undefined : rule(value, name));
}

/** Gives `fallback` when the option is left out. The reference page reads the `fallback` property. */
export function withDefault<T>(rule: Rule<T>, fallback: NoInfer<T>): Rule<T> & { readonly fallback: T } {
  return Object.assign((value: unknown, name: string) => (value === undefined ? fallback : rule(value, name)), {
    fallback,
  });
}

/** A whole number within bounds. */
export function integer(min: number, max = Number.MAX_SAFE_INTEGER): Rule<number> {
  const expected = `a whole number ${max === Number.MAX_SAFE_INTEGER ? `of ${min} or more` : `from ${min} to ${max}`}`;
  return (value, name) =>
    typeof value === 'number' && Number.isInteger(value) && value >= min && value <= max
      ? value
      : refuse(name, expected, value);
}

/** Milliseconds that a timer can wait. */
export function duration(min = 0): Rule<number> {
  return (value, name) =>
    typeof value === 'number' && value >= min && value <= MAX_TIMER_MS
      ? value
      : refuse(name, `a number of milliseconds from ${min} to ${MAX_TIMER_MS}`, value);
}

export const boolean: Rule<boolean> = (value, name) =>
  typeof value === 'boolean' ? value : refuse(name, 'true or false', value);

export const text: Rule<string> = (value, name) =>
  typeof value === 'string' && value !== '' ? value : refuse(name, 'a string that is not empty', value);

/** One of a fixed set of words, in any letter case. */
export function oneOf<const T extends string>(choices: readonly T[]): Rule<T> {
  return (value, name) =>
    choices.find((choice) => typeof value === 'string' && choice.toLowerCase() === value.trim().toLowerCase()) ??
    refuse(name, `one of ${choices.join(', ')}`, value);
}

/** A copy of an array or Set whose items all pass `rule`. */
export function listOf<T>(rule: Rule<T>): Rule<T[]> {
  return (value, name) =>
    typeof value === 'object' && value !== null && Symbol.iterator in value
      ? Array.from(value as Iterable<unknown>, (item, index) => rule(item, `${name}[${index}]`))
      : refuse(name, 'an array or a Set', value);
}

/** An option that takes one value or an array of them. Repeats are dropped. */
export function oneOrMore<T>(rule: Rule<T>): Rule<readonly T[]> {
  return (value, name) => {
    const items: unknown[] = Array.isArray(value) ? value : [value];
    if (items.length === 0) throw new InvalidArgumentError(`${name} must not be empty.`);
    return [...new Set(items.map((item) => rule(item, name)))];
  };
}

/** A function; its signature is not checked. */
export function callback<T extends (...args: never[]) => unknown>(): Rule<T> {
  return (value, name) => (typeof value === 'function' ? (value as T) : refuseType(name, 'a function', value));
}

/** An object that has these methods. */
export function implementing<T extends object>(...methods: (keyof T & string)[]): Rule<T> {
  const expected = `an object with the methods ${methods.join(', ')}`;
  return (value, name) => {
    if (typeof value !== 'object' || value === null) refuseType(name, expected, value);
    const missing = methods.filter((key) => typeof (value as T)[key] !== 'function');
    if (missing.length === 0) return value as T;
    throw new InvalidArgumentError(`${name} must be ${expected}, but it has no method ${missing.join(' or ')}.`);
  };
}

export const abortSignal = implementing<AbortSignal>('throwIfAborted', 'addEventListener');
