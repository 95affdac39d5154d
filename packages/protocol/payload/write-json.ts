import { isAnyArrayBuffer, isMap, isPromise, isSet } from 'node:util/types';
import Long from 'long';
import { InvalidArgumentError, messageOf, quote } from '../../support/errors';
import { refuse } from '../../support/options';
import { randomHex } from '../../support/random';

/** Node 20 has no `JSON.rawJSON`, so an integer passes through as a string with a mark that no payload can guess. */
let marking: { readonly mark: string; readonly pattern: RegExp } | undefined;

function newMarking(): NonNullable<typeof marking> {
  const mark = randomHex(12);
  return { mark, pattern: new RegExp(`"${mark}(-?\\d+)"`, 'g') };
}

/** `Long.isLong` alone would also pass parsed JSON that has the key `__isLong__`. */
function isLong(value: unknown): value is Long {
  return typeof value === 'object' && Long.isLong(value) && !Object.hasOwn(value, '__isLong__');
}

/** What `JSON.stringify` would silently write as `null` or `{}`. */
function describeUnwritable(value: unknown): string | undefined {
  if (typeof value === 'number') return Number.isFinite(value) ? undefined : String(value);
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return undefined;
  if (Object.getPrototypeOf(value) === Object.prototype) return undefined;
  if (isMap(value)) return 'a Map (use Object.fromEntries)';
  if (isSet(value)) return 'a Set (use an array)';
  return isPromise(value) ? 'a promise (await it)' : undefined;
}

/** As `JSON.stringify`, but a bigint or a `Long` is written as a number with all its digits. */
export function writeJson(payload: unknown): string {
  if (ArrayBuffer.isView(payload) || isAnyArrayBuffer(payload)) {
    throw new InvalidArgumentError('json is bytes. Send them as body.');
  }
  const { mark, pattern } = (marking ??= newMarking());
  let hasMarks = false;
  function replace(this: Record<string, unknown>, key: string, value: unknown): unknown {
    // Many programs give BigInt a toJSON, which has made a string or a rounded number of it by now.
    const given = 'toJSON' in BigInt.prototype ? this[key] : value;
    const integer = typeof given === 'bigint' ? given : value;
    if (typeof integer === 'bigint' || isLong(integer)) {
      hasMarks = true;
      return mark + integer.toString();
    }
    const problem = describeUnwritable(value);
    if (problem) throw new Error(`${key === '' ? 'it' : quote(key)} is ${problem}, which JSON cannot hold.`);
    return value;
  }
  let json: unknown;
  try {
    json = JSON.stringify(payload, replace);
  } catch (cause) {
    throw new InvalidArgumentError(`json cannot be written: ${messageOf(cause)}`, { cause });
  }
  if (typeof json !== 'string') refuse('json', 'a value that JSON can hold', payload);
  return hasMarks ? json.replace(pattern, '$1') : json;
}

/** The body of a message that has `body` or `json`. */
export function bodyOrJson({ body, json }: { readonly body?: unknown; readonly json?: unknown }): unknown {
  if (json === undefined) return body;
  if (body !== undefined) throw new InvalidArgumentError('A message has both body and json. Keep one.');
  return writeJson(json);
}
