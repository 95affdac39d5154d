import type { History, Violation } from '../history';
import { pops } from '../world';
import { groupBy, Reading } from './facts';
import { checkCommits, checkDeadLetters } from './loss';
import { checkOrder, checkOverlaps } from './order';
import { checkPauses } from './pauses';
import { checkPopDeadLetters, checkPopRepeats } from './pop';
import { checkRepeats, checkRetries } from './repeats';
import { checkSends } from './sends';

const CHECKS = [checkCommits, checkDeadLetters, checkPauses, checkOrder, checkOverlaps, checkRepeats, checkRetries];
const POP_CHECKS = [checkPopDeadLetters, checkPauses, checkOrder, checkOverlaps, checkPopRepeats];

/** Every broken guarantee of a finished run, the earliest first. */
export function judge(history: History): Violation[] {
  const readings = [...groupBy(history.members, ({ reader }) => reader).values()].map((it) => new Reading(history, it));
  const found = readings.flatMap((reading) =>
    (pops(reading.group) ? POP_CHECKS : CHECKS).flatMap((check) => [...check(reading)]),
  );
  return [...history.violations, ...found, ...checkSends(history)].sort((a, b) => a.at - b.at);
}
