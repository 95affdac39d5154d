import { types } from 'node:util';
import { InvalidArgumentError, quote } from '../support/errors';
import { refuse, type Rule } from '../support/options';
import { wallClock } from '../support/time';

const FORMS = 'an ISO date such as 2027-01-31T09:00:00Z, yyyyMMddHHmm[ss], epoch milliseconds, or an age such as 15m';
/** Without seconds it needs a year of this century, or yyMMddHHmmss would be read as a far future. */
const COMPACT = /^(?=20\d{10}$|\d{14})(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(?:(\d\d)(\d{3})?)?$/;
/** Year first, so never ambiguous. `#` and `:` before the milliseconds are mqadmin's spelling. */
const CALENDAR =
  /^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:(?:[T#]|\s+)(\d\d?):(\d\d)(?::(\d\d)(?:[.,:](\d{1,9}))?)?\s*(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?$/i;
const AGE = /^-?(\d+(?:\.\d+)?)\s*(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)(?:\s+ago)?$/i;
const DAY_MS = 86_400_000;
const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: DAY_MS, w: 7 * DAY_MS };
/** As milliseconds, anything less is from before RocketMQ existed. It is seconds, or a date written as digits. */
const LEAST_PLAUSIBLE_MS = 1e12;
const MOST_PLAUSIBLE_MS = 1e14;

/** A moment as people give one, in epoch milliseconds. Text without a zone is local time, as in the Java client. */
export const timestampRule: Rule<number> = (value, name) => {
  if (types.isDate(value) && !Number.isNaN(value.getTime())) return Math.max(0, value.getTime());
  if (typeof value === 'number' && Number.isSafeInteger(value) && value >= 0) return checkEpochMs(value, name);
  if (typeof value !== 'string' || value.length > 64) return refuse(name, `a Date, ${FORMS}`, value);

  const text = value.trim();
  const calendar = COMPACT.exec(text) ?? CALENDAR.exec(text);
  if (calendar) return fromCalendar(calendar, name) ?? refuse(name, 'a date and time that exist', value);
  if (/^\d{1,13}$/.test(text)) return checkEpochMs(Number(text), name);
  const [, count, unit = ''] = AGE.exec(text) ?? [];
  if (unit === 'M') throw ambiguous(name, text, 'minutes or months. Write m for minutes, or use days');
  const unitMs = UNIT_MS[unit.toLowerCase()] ?? UNIT_MS[unit.charAt(0).toLowerCase()];
  if (unitMs !== undefined) return Math.max(0, Math.round(wallClock() - Number(count) * unitMs));
  if (/^now$/i.test(text)) return wallClock();
  if (/^\d\d?[-/.]\d\d?[-/.]\d/.test(text))
    throw ambiguous(name, text, 'day first or month first. Write the year first');
  return refuse(name, FORMS, value);
};

function ambiguous(name: string, text: string, readings: string): InvalidArgumentError {
  return new InvalidArgumentError(`${name} is ambiguous: ${quote(text)} could be ${readings}.`);
}

/** Gives a whole number back, unless it may stand for something other than epoch milliseconds. */
export function checkEpochMs(value: number, name: string): number {
  if (value >= MOST_PLAUSIBLE_MS) refuse(name, 'epoch milliseconds, not microseconds', value);
  const digits = String(value);
  if (COMPACT.test(digits))
    throw ambiguous(
      name,
      digits,
      'yyyyMMddHHmm[ss] or epoch milliseconds. Pass the former as a string, or pass a Date',
    );
  if (value > wallClock() + 365 * DAY_MS && /^20\d\d(0[1-9]|1[0-2])/.test(digits))
    throw ambiguous(name, digits, 'yyyyMMddHHmmss with a digit missing, or epoch milliseconds that are years ahead');
  if (value === 0 || value >= LEAST_PLAUSIBLE_MS) return value;
  throw ambiguous(name, digits, `epoch seconds, milliseconds or a date. Write ${FORMS}`);
}

/** Undefined for a date such as 30 February, which `Date` would quietly roll over. */
function fromCalendar([text = '', ...parts]: (string | undefined)[], name: string): number | undefined {
  const [year, month, day, hour, minute, second] = parts.map((part) => (part ?? '').padStart(2, '0'));
  const [fraction = '', zone] = parts.slice(6);
  const wall = `${String(year)}-${String(month)}-${String(day)}T${String(hour)}:${String(minute)}:${String(second)}`;
  const asUtc = new Date(`${wall}Z`);
  if (Number.isNaN(asUtc.getTime()) || !asUtc.toISOString().startsWith(wall)) return undefined;
  // A date alone means the start of that day, whatever the clocks do at midnight.
  if (zone === undefined && parts[3] !== undefined) requireOneLocalTime(asUtc.getTime(), text, name);
  const offset = zone
    ?.replace(/^[a-z]+$/i, 'Z')
    .replace(/^(...):?(..)?$/, (_, h: string, m?: string) => `${h}:${m ?? '00'}`);
  const ms = Date.parse(`${wall}.${fraction.padEnd(3, '0').slice(0, 3)}${offset ?? ''}`);
  return Number.isNaN(ms) ? undefined : Math.max(0, ms);
}

/** Refuses a local time that a change of the clocks repeats or skips. `wallMs` is that time read as UTC. */
function requireOneLocalTime(wallMs: number, text: string, name: string): void {
  const byOffsetAt = (ms: number): number => wallMs + new Date(ms).getTimezoneOffset() * 60_000;
  const readings = [...new Set([byOffsetAt(wallMs - DAY_MS), byOffsetAt(wallMs + DAY_MS)])];
  const occurrences = readings.filter((ms) => byOffsetAt(ms) === ms).length;
  if (readings.length === 1 || occurrences === 1) return;
  const moments = readings.map((ms) => new Date(ms).toISOString()).sort();
  const change = occurrences === 0 ? 'skips' : 'repeats';
  throw ambiguous(
    name,
    text,
    `${moments.join(' or ')}, as a clock change ${change} that local time. Write one of those`,
  );
}
