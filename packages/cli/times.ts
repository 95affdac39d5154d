import type { Position } from '../producer';
import { InvalidArgumentError, quote } from '../remoting/errors';

const UNITS: readonly (readonly [pattern: RegExp, ms: number, sign: string])[] = [
  [/^w(eeks?)?$/i, 604_800_000, ''],
  [/^d(ays?)?$/i, 86_400_000, 'd'],
  [/^h(rs?|ours?)?$/i, 3_600_000, 'h'],
  [/^m(ins?|inutes?)?$/i, 60_000, 'm'],
  [/^s(ecs?|econds?)?$/i, 1000, 's'],
  [/^ms$/i, 1, 'ms'],
];
const SPAN = /^(\d+(\.\d+)?\s*[a-z]+\s*)+$/i;
/** Year first, so that no day can be taken for a month. `#` and the colon before milliseconds are mqadmin's. */
const WRITTEN =
  /^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:(?:[t#_]|\s+)(\d\d?):(\d\d)(?::(\d\d)(?:[.,:](\d+))?)?)?\s*(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?$/i;
const COMPACT = /^(\d{4})(\d\d)(\d\d)(?:t?(\d\d)(\d\d)(\d\d)()(z)?)?$/i;
const FORMS =
  'Write a time such as 2025-03-01T14:30:00Z, 20250301143000 (local), epoch milliseconds, or a span such as 15m.';
const HOUR_MS = 3_600_000;
const CLOCK_SLACK_MS = 60_000;

function wrong(flag: string, text: string, why: string): InvalidArgumentError {
  return new InvalidArgumentError(`${flag} ${quote(text)} ${why}`);
}

/** Reads a length of time such as `15m` or `1h 30min`, in milliseconds. */
export function parseSpan(given: string, flag: string): number {
  const text = given.trim();
  if (!SPAN.test(text))
    throw wrong(flag, given, 'is not a length of time. Write a number and a unit, such as 30s, 15m or 2h.');
  let total = 0;
  for (const [, amount, unit = ''] of text.matchAll(/([\d.]+)\s*([a-z]+)/gi)) {
    if (unit === 'M') throw wrong(flag, given, 'could mean minutes or months. Write m for minutes, or count in days.');
    const ms = UNITS.find(([pattern]) => pattern.test(unit))?.[1];
    if (ms === undefined) throw wrong(flag, given, 'has an unknown unit. The units are ms, s, m, h, d and w.');
    total += Number(amount) * ms;
  }
  return Math.round(total);
}

/**
 * Reads a moment. One with no zone is local.
 * @param direction whether a span counts back from `now` or ahead
 */
export function parseTime(given: string, flag: string, direction: 'ago' | 'ahead', now: number): Date {
  const text = given.trim();
  const fields = WRITTEN.exec(text) ?? COMPACT.exec(text);
  if (fields) return fromFields(fields, (why) => wrong(flag, given, why));
  if (/^\d{13}$/.test(text)) return new Date(Number(text));
  if (/^\d{10}$/.test(text)) {
    throw wrong(
      flag,
      given,
      `could be epoch seconds or yyyyMMddHH. Write ${text}000 for the one, ${text}0000 for the other.`,
    );
  }
  if (/^\d+$/.test(text)) throw wrong(flag, given, `is a number with no unit. ${FORMS}`);
  if (/^\d\d?[-/.]\d\d?[-/.]\d{2,4}\b/.test(text)) {
    throw wrong(flag, given, 'could have the day or the month first. Write the year first, as in 2025-03-01.');
  }
  const span = text.replace(direction === 'ago' ? /^(now\s*)?-\s*|\s+ago$/gi : /^(now\s*)?\+\s*|^in\s+/i, '');
  if (!SPAN.test(span)) throw wrong(flag, given, `is not a time. ${FORMS}`);
  return new Date(now + parseSpan(span, flag) * (direction === 'ago' ? -1 : 1));
}

function fromFields(match: RegExpExecArray, refusal: (why: string) => Error): Date {
  const parts = [1, 2, 3, 4, 5, 6].map((group) => Number(match[group] ?? 0));
  const [year = 0, month = 0, day = 0, hour = 0, minute = 0, second = 0] = parts;
  const ms = Number((match[7] ?? '').padEnd(3, '0').slice(0, 3));
  const asUtc = new Date(Date.UTC(year, month - 1, day, hour, minute, second, ms));
  const readBack = asUtc.toISOString().split(/\D/, 6).map(Number);
  if (parts.some((part, index) => part !== readBack[index])) throw refusal('is not a day and time that exists.');

  const zone = match[8];
  if (zone !== undefined) {
    const [, sign = '+', hours = 0, minutes = 0] = /([+-])(\d\d):?(\d\d)?/.exec(zone) ?? [];
    if (Number(hours) > 14 || Number(minutes) > 59) throw refusal('has a zone that does not exist.');
    return new Date(asUtc.getTime() - Number(`${sign}1`) * (Number(hours) * 60 + Number(minutes)) * 60_000);
  }
  // The zone's offsets on either side of the day give every reading that a change of the clocks allows.
  const offsetAt = (time: number): number => new Date(time).getTimezoneOffset() * 60_000;
  const guesses = new Set([-24, 24].map((hours) => asUtc.getTime() + offsetAt(asUtc.getTime() + hours * HOUR_MS)));
  const [time, other] = [...guesses].filter((guess) => guess - offsetAt(guess) === asUtc.getTime());
  if (time !== undefined && other === undefined) return new Date(time);
  throw refusal(
    `comes ${time === undefined ? 'never' : 'twice'} here, as the clocks change. Add a zone, such as +01:00.`,
  );
}

/** Reads a place in a topic: its beginning, its end, or a time that has passed. */
export function parsePosition(given: string, flag: string, now: number): Position {
  if (/^\s*(begin(ning)?|start|first|earliest|oldest)\s*$/i.test(given)) return 'begin';
  if (/^\s*(end|last|latest|newest|now)\s*$/i.test(given)) return 'end';
  const time = parseTime(given, flag, 'ago', now);
  if (!(time.getTime() >= 0)) return 'begin';
  if (time.getTime() <= now + CLOCK_SLACK_MS) return time;
  throw wrong(flag, given, `is ${time.toISOString()}, which is in the future. Check its zone, or write end.`);
}

/** A length of time in its two largest units, such as `3m 20s`. */
export function formatSpan(ms: number): string {
  const units = UNITS.slice(1, -1);
  const first = units.findIndex(([, size]) => ms >= size);
  if (first < 0) return `${Math.round(ms)}ms`;
  const amounts = units.map(
    ([, size, sign], index) => `${Math.floor((ms % (units[index - 1]?.[1] ?? Infinity)) / size)}${sign}`,
  );
  return amounts.slice(first, first + 2).join(' ');
}
