import type { Position } from '../admin';
import { timestampRule } from '../protocol/timestamp';
import { InvalidArgumentError, quote } from '../support/errors';

const UNITS: readonly (readonly [pattern: RegExp, ms: number, sign: string])[] = [
  [/^w(eeks?)?$/i, 604_800_000, ''],
  [/^d(ays?)?$/i, 86_400_000, 'd'],
  [/^h(rs?|ours?)?$/i, 3_600_000, 'h'],
  [/^m(ins?|inutes?)?$/i, 60_000, 'm'],
  [/^s(ecs?|econds?)?$/i, 1000, 's'],
  [/^ms$/i, 1, 'ms'],
];
const SPAN = /^(\d+(\.\d+)?\s*[a-z]+\s*)+$/i;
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
  const span = text.replace(direction === 'ago' ? /^(now\s*)?-\s*|\s+ago$/gi : /^(now\s*)?\+\s*|^in\s+/i, '');
  if (SPAN.test(span)) return new Date(now + parseSpan(span, flag) * (direction === 'ago' ? -1 : 1));
  if (direction === 'ahead' && /^-|ago$/i.test(text))
    throw wrong(flag, given, 'counts back, and this needs a time ahead.');
  const time = new Date(timestampRule(text, flag));
  if (direction === 'ahead' && time.getTime() < now - CLOCK_SLACK_MS) {
    throw wrong(flag, given, `is ${time.toISOString()}, which has passed. Check its date and zone.`);
  }
  return time;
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
