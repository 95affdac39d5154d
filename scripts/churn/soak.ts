import { broken, churnEvents, selectEvents } from './events';
import type { Sample } from './member';
import { seeded } from './random';
import { describeOutcome } from './report';
import type { Stage } from './stage';

/** How far the last third of a run may stand above the first before it counts as a leak. */
const LEEWAY: Sample = { heapBytes: 2 * 2 ** 20, sockets: 1, timers: 5 };
const MIN_SAMPLES = 6;
/** Long enough to notice a silent connection and to see a broker's return. */
const HOLD_MS = 7000;

interface Trouble {
  readonly title: string;
  readonly run: (stage: Stage) => unknown;
  /** A member that is out of touch for a while has its queues taken, uncommitted work included. */
  readonly mayRepeat?: true;
}

const breaking = (how: 'cutConnections' | 'silenceConnections') => (stage: Stage) => {
  for (const service of stage.services) service.breakConnections(how);
};

/** Events of the full run, in a row. */
const fromEvents = (names: string): Trouble[] => selectEvents(churnEvents(false), names);

/** Each entry is drawn as a whole. */
const TROUBLES: readonly (readonly Trouble[])[] = [
  [{ title: 'Deploy', run: (stage) => stage.deploy(4) }],
  [{ title: 'Member killed', run: (stage) => stage.onAll((service) => service.crash()) }],
  ...['freeze', 'lost-unlock', 'deploy-after-restart', 'deploy-after-stall'].map(fromEvents),
  ...['broker-crash', 'master-switched', 'master-killed'].map(fromEvents),
  [{ title: 'Connections cut', run: breaking('cutConnections'), mayRepeat: true }],
  [{ title: 'Connections silent', run: breaking('silenceConnections'), mayRepeat: true }],
];

/** Draws troubles for that long, and gives the promises that were broken. */
export async function soak(stage: Stage, minutes: number, seed: string): Promise<string[]> {
  const random = seeded(seed);
  const problems: string[] = [];
  // Each is drawn once before any is drawn again, so that a short soak has them all.
  const deck: (readonly Trouble[])[] = [];
  for (const endAt = Date.now() + minutes * 60_000; Date.now() < endAt;) {
    if (deck.length === 0) deck.push(...TROUBLES);
    for (const { title, run, mayRepeat = false } of deck.splice(random(deck.length), 1).flat()) {
      await run(stage);
      const results = await stage.measure(HOLD_MS);
      console.log(describeOutcome({ title, results }));
      problems.push(...results.flatMap((result) => broken(result, mayRepeat)).map((problem) => `${title}: ${problem}`));
    }
  }
  console.log('The member that ran throughout, as medians of the first and last third:');
  return [...problems, ...stage.services.flatMap(({ mode, members }) => findGrowth(mode, members[0]?.samples ?? []))];
}

function findGrowth(mode: string, samples: readonly Sample[]): string[] {
  if (samples.length < MIN_SAMPLES) return [`${mode} ran too briefly to show whether it grows`];
  const third = Math.floor(samples.length / 3);
  const trends = (Object.keys(LEEWAY) as (keyof Sample)[]).map((name) => {
    const median = (part: readonly Sample[]): number =>
      part.map((sample) => sample[name]).sort((a, b) => a - b)[part.length >> 1] as number;
    const [early, late] = [median(samples.slice(0, third)), median(samples.slice(-third))];
    return { text: `${name} ${early} to ${late}`, grew: late > early + LEEWAY[name] };
  });
  console.log(`  ${mode.padEnd(15)}${trends.map(({ text }) => text).join(', ')}`);
  return trends.flatMap(({ text, grew }) => (grew ? [`${mode} grew: ${text}`] : []));
}
