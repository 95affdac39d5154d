import { LONG_LIMIT, type SqlValue } from '../../packages/protocol/sql-syntax';

type Known = Exclude<SqlValue, null>;

const INT_LIMIT = 2n ** 31n;
const DOUBLE = /^[+-]?(?:NaN|Infinity|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?[fFdD]?)$/;

/** Throws if the text is not a number. */
export function toDouble(text: string): number {
  const trimmed = text.trim();
  if (!DOUBLE.test(trimmed)) throw new RangeError('The text is not a number.');
  return Number.parseFloat(trimmed);
}

/** Reads text as the type of `other`. So `'5.5' > 5` is an error, as is a number that needs more bits than `other`. */
function convert(text: string, other: Known): Known {
  if (typeof other === 'string') return text;
  if (typeof other === 'boolean') return text.toLowerCase() === 'true';
  if (typeof other === 'number') return toDouble(text);
  const limit = other > -INT_LIMIT && other < INT_LIMIT ? INT_LIMIT : LONG_LIMIT;
  const value = /^[+-]?\d{1,40}$/.test(text) ? BigInt(text) : limit;
  if (value >= limit || value < -limit) throw new RangeError('The text is not a whole number of that size.');
  return value;
}

/** Below, at or above zero as `left` is below, equal to or above `right`. Throws where the broker's Java would. */
export function compare(left: Known, right: Known): number {
  if (typeof left === 'boolean' && typeof right === 'string') throw new TypeError('A boolean is compared with text.');
  const a = typeof left === 'string' ? convert(left, right) : left;
  const b = typeof right === 'string' ? convert(right, left) : right;
  if ((typeof a === 'boolean') !== (typeof b === 'boolean')) return -1;
  if (typeof a !== 'number' && typeof b !== 'number') return a < b ? -1 : Number(a > b);
  // Java orders doubles totally: -0 is below 0, and NaN is above everything.
  const [x, y] = [Number(a), Number(b)];
  if (Object.is(x, y)) return 0;
  return x < y || Number.isNaN(y) || (x === y && Object.is(x, -0)) ? -1 : 1;
}
