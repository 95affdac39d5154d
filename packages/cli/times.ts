import type { Position } from '../admin';
import { timestampRule } from '../protocol/timestamp';
import { InvalidArgumentError, quote } from '../support/errors';
import { UNITS } from '../support/spans';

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
    throw wrong(flag, given, `is ${formatTime(time)}, which has passed. Check its date and zone.`);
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
  throw wrong(flag, given, `is ${formatTime(time)}, which is in the future. Check its zone, or write end.`);
}

/** A time in the local zone, which is the one that times are read in, with that zone's offset. */
export function formatTime(time: Date | number): string {
  const minutes = -new Date(time).getTimezoneOffset();
  const text = new Date(Number(time) + minutes * 60_000).toISOString();
  if (minutes === 0) return text;
  const offset = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
  return `${text.slice(0, -1)}${minutes < 0 ? '-' : '+'}${offset}`;
}

/** Reads the values of `--since` and `--until`. */
export function parseWindow(flags: { since?: string; until?: string }, now: number): { since?: Date; until?: Date } {
  const read = (text: string | undefined, flag: string): Date | undefined =>
    text === undefined ? undefined : new Date(Math.max(0, parseTime(text, flag, 'ago', now).getTime() || 0));
  return { since: read(flags.since, '--since'), until: read(flags.until, '--until') };
}
