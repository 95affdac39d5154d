/** The units of a length of time, largest first: how each may be written, its length, and how it is printed. */
export const UNITS: readonly (readonly [pattern: RegExp, ms: number, sign: string])[] = [
  [/^w(eeks?)?$/i, 604_800_000, ''],
  [/^d(ays?)?$/i, 86_400_000, 'd'],
  [/^h(rs?|ours?)?$/i, 3_600_000, 'h'],
  [/^m(ins?|inutes?)?$/i, 60_000, 'm'],
  [/^s(ecs?|econds?)?$/i, 1000, 's'],
  [/^ms$/i, 1, 'ms'],
];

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
