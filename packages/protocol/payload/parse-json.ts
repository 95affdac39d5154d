import { TextDecoder } from 'node:util';
import { LimitExceededError } from '../../support/errors';
import { randomHex } from '../../support/random';
import { tooDeep, tooManyValues, VALUES_PER_OBJECT } from './limits';

/** Code that walks a much deeper payload, as `JSON.stringify` does, runs out of stack. */
const MAX_DEPTH = 1000;
/** Making a bigint takes more than linear time. This is enough for a key of 16,384 bits. */
const MAX_DIGITS = 5000;
/** Every integer past 2^53 has this many digits or more. */
const LARGE_DIGITS = 16;
/** For a key that is a number V8 may give an object a whole array, and for a new key it describes a new shape. */
const VALUES_PER_COSTLY_KEY = 8;
/** How many keys are remembered, to tell a new key from one that repeats. */
const KEY_SLOTS = 4096;
const KEYS_TRACKED_FROM = 100_000;

const QUOTE = 0x22;
const COMMA = 0x2c;
const MINUS = 0x2d;
const POINT = 0x2e;
const COLON = 0x3a;
const BACKSLASH = 0x5c;
/** With this bit set, `[` is `{` and `]` is `}`. */
const CURLY = 0x20;
const OPEN = 0x7b;
const CLOSE = 0x7d;

/** Digits after a quote, a letter or a point are no integer. */
const MAYBE_LARGE_INTEGER = /(?:^|[\s:,[-])\d{16}/;
/** A whole number, and not part of a fraction, nor in the place of a key. It is tried where a run of digits starts. */
const INTEGER = /(?<=^|[\s:,[])-?[1-9]\d*(?=\s*(?:[,\]}]|$))/y;

const utf8 = new TextDecoder('utf-8', { fatal: true });
const isDigit = (code: number): boolean => code >= 0x30 && code <= 0x39;

/** Parses UTF-8 JSON within limits. An integer that a number cannot hold becomes a bigint or a string. */
export function parseJsonBody(body: Buffer, largeIntegers: 'bigint' | 'string', maxValues: number): unknown {
  const json = utf8.decode(body);
  const longRuns = isOrdinary(json, maxValues) ? undefined : scan(json, maxValues);
  if (longRuns === undefined) return JSON.parse(json);
  if (largeIntegers === 'string') return JSON.parse(quoteLargeIntegers(json, longRuns, ''));
  // Node 20 shows a reviver no source text, so each one passes through as a string with a mark that no sender can guess.
  const mark = randomHex(8);
  return restoreIntegers(JSON.parse(quoteLargeIntegers(json, longRuns, mark)), mark);
}

/** Whether native searches alone show that the text is within the limits and has no large integer. */
function isOrdinary(json: string, maxValues: number): boolean {
  if (json.length * VALUES_PER_OBJECT >= maxValues || MAYBE_LARGE_INTEGER.test(json)) return false;
  if (json.length <= 2 * MAX_DEPTH) return true;
  let opened = 0;
  for (const bracket of '{[') {
    for (let at = json.indexOf(bracket); at >= 0; at = json.indexOf(bracket, at + 1))
      if (++opened > MAX_DEPTH) return false;
  }
  return true;
}

function restoreIntegers(value: unknown, mark: string): unknown {
  if (typeof value === 'string') return value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value;
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) value[index] = restoreIntegers(value[index], mark);
  } else if (typeof value === 'object' && value !== null) {
    const members = value as Record<string, unknown>;
    for (const key of Object.keys(members)) members[key] = restoreIntegers(members[key], mark);
  }
  return value;
}

/** Checks the limits before anything is built, and gives the places where a long run of digits starts, if any. */
function scan(json: string, maxValues: number): number[] | undefined {
  let longRuns: number[] | undefined;
  let depth = 0;
  let values = 1;
  let lastString = 0;
  let seenKeys: Int32Array | undefined;
  for (let at = 0; at < json.length; at++) {
    const code = json.charCodeAt(at);
    if (code === QUOTE) {
      lastString = at + 1;
      at = endOfString(json, at);
    } else if (code === COMMA) {
      if (++values > maxValues) throw tooManyValues(maxValues);
    } else if (code === COLON) {
      // Tracking keys takes time, and a small body cannot do harm with them.
      const costly =
        startsWithDigit(json, lastString) ||
        (values > KEYS_TRACKED_FROM && isNewKey(json, lastString, at, (seenKeys ??= new Int32Array(KEY_SLOTS))));
      values += costly ? VALUES_PER_COSTLY_KEY : 1;
      lastString = at;
    } else if (isDigit(code)) {
      const start = at;
      while (at + 1 < json.length && isDigit(json.charCodeAt(at + 1))) at++;
      if (at - start + 1 >= LARGE_DIGITS && json.charCodeAt(start - 1) !== POINT) (longRuns ??= []).push(start);
    } else if ((code | CURLY) === OPEN) {
      // Its first member is counted here too, as no comma comes before that.
      values += VALUES_PER_OBJECT;
      if (++depth > MAX_DEPTH) throw tooDeep(MAX_DEPTH);
    } else if ((code | CURLY) === CLOSE) depth--;
  }
  if (values > maxValues) throw tooManyValues(maxValues);
  return longRuns;
}

function isNewKey(json: string, start: number, end: number, seen: Int32Array): boolean {
  let hash = 0x811c9dc5;
  for (let at = start; at < end; at++) hash = Math.imul(hash ^ json.charCodeAt(at), 0x01000193);
  const slot = (hash >>> 0) % KEY_SLOTS;
  const isNew = seen[slot] !== hash;
  seen[slot] = hash;
  return isNew;
}

function startsWithDigit(json: string, at: number): boolean {
  const code = json.charCodeAt(at);
  return isDigit(code) || (code === BACKSLASH && json.startsWith('u003', at + 1));
}

/** The place of the quote that ends the string which opens at `start`. */
function endOfString(json: string, start: number): number {
  for (let end = json.indexOf('"', start + 1); end >= 0; end = json.indexOf('"', end + 1)) {
    let before = end - 1;
    while (json.charCodeAt(before) === BACKSLASH) before--;
    if ((end - before) % 2 === 1) return end;
  }
  return json.length;
}

/** Text that was not JSON before is not JSON afterwards either. */
function quoteLargeIntegers(json: string, longRuns: readonly number[], mark: string): string {
  const parts = [];
  let copied = 0;
  for (const run of longRuns) {
    const start = (INTEGER.lastIndex = json.charCodeAt(run - 1) === MINUS ? run - 1 : run);
    const digits = INTEGER.exec(json)?.[0];
    if (digits === undefined) continue;
    if (digits.length > MAX_DIGITS)
      throw new LimitExceededError(`The body has an integer of over ${MAX_DIGITS} digits.`);
    if (Number.isSafeInteger(Number(digits))) continue;
    parts.push(json.slice(copied, start), '"', mark, digits, '"');
    copied = start + digits.length;
  }
  parts.push(json.slice(copied));
  return parts.join('');
}
