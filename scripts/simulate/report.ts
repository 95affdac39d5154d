import type { Violation } from './history';
import type { Programs } from './machine/build';
import { type Outcome, run } from './run';
import { formatMoment } from './trace';
import { describeWorld } from './world';

const MAX_TIMELINE_LINES = 40;

/** Leaves out one fault after another, for as long as the same check still fails. */
export async function reduce(programs: Programs, seed: number, failed: Outcome, check: string): Promise<Outcome> {
  let smallest = failed;
  for (let size = Infinity; smallest.faults.length < size;) {
    size = smallest.faults.length;
    for (const { number } of smallest.faults.toReversed()) {
      const only = smallest.faults.map((fault) => fault.number).filter((other) => other !== number);
      const outcome = await run(programs, { seed, only });
      if (outcome.violations.some((violation) => violation.check === check)) smallest = outcome;
    }
  }
  return smallest;
}

/** The world, what led up to one violation, and the first violation of each other check. */
export function describeFailure({ world, timeline, violations }: Outcome, check: string): string[] {
  const main = violations.find((violation) => violation.check === check) as Violation;
  const seen = new Set<string>();
  const moments = timeline.filter(({ at, who, text, group }) => {
    if (at > main.at || (group ?? main.group) !== (main.group ?? group)) return false;
    // A member's reports are shown once each, and the first starts not at all.
    const line = `${who} ${text}`;
    return group === undefined ? at > 0 || text !== 'starts' : !seen.has(line) && seen.add(line);
  });
  const isKept = (who: string, index: number): boolean =>
    who.startsWith('fault') || index >= moments.length - MAX_TIMELINE_LINES;
  const firsts = violations.filter((it, index) => violations.findIndex((other) => other.check === it.check) === index);
  const verdicts = firsts.map(({ at, check: name, text }) => {
    const count = violations.filter((violation) => violation.check === name).length;
    return formatMoment({
      at,
      who: name.toUpperCase(),
      text: count > 1 ? `${text} (${count - 1} more like it)` : text,
    });
  });
  return [...describeWorld(world), ...moments.filter(({ who }, i) => isKept(who, i)).map(formatMoment), ...verdicts];
}
