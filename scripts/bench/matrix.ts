import fc from 'fast-check';
import { type Case, type CaseSet, JAVA_CLIENT, sizeText, THIS_CLIENT } from './case';
import type { Work } from './job';
import { FILTERS, sink } from './stages';
import { TAIL } from './tail-cases';

type Choice = readonly [label: string, work: Work];

/** An interface, and which of the matrix's other axes it has. */
interface Face extends Pick<Case, 'work' | 'sides' | 'stage'> {
  readonly label: string;
  readonly listeners?: true;
  readonly unfiltered?: true;
  readonly oneTopic?: true;
}

const container = (label: string, mode: string): Face => ({
  label,
  sides: [{ ...THIS_CLIENT, work: { mode } }, JAVA_CLIENT],
  unfiltered: true,
});

const FACES: readonly Face[] = [
  // Twice, as only it has the listeners' axis: the others have no concurrency, or retry a whole batch or in place.
  { label: 'push', listeners: true },
  { label: 'push', listeners: true },
  { label: 'batch listener', work: { batchSize: 32 } },
  { label: 'orderly', work: { mode: 'orderly' } },
  { label: 'broadcast', work: { mode: 'broadcast' } },
  { label: 'poll()', work: { mode: 'poll' } },
  { label: 'for await', work: { mode: 'iterate' } },
  container('container', 'container'),
  container('container with text', 'container-text'),
  { label: 'tail', work: { mode: 'poll' }, sides: [TAIL, JAVA_CLIENT], unfiltered: true, oneTopic: true },
  { label: 'producer', work: { mode: 'send' }, stage: sink, unfiltered: true, oneTopic: true },
];
const NOTHING: Choice = ['', {}];
const LISTENERS: Choice[] = [
  NOTHING,
  ['waits 5 ms at 20', { waitMs: 5, concurrency: 20 }],
  ['waits 5 ms at 2,000', { waitMs: 5, concurrency: 2000 }],
  ['fails 10%', { failTenth: true }],
];
const SELECTORS = Object.values(FILTERS).flatMap(({ share, tags, sql }): Choice[] => [
  [`tag ${share}`, { tags }],
  [`SQL92 ${share}`, { sql }],
]);

const POINT = fc.record({
  listener: fc.constantFrom(...LISTENERS),
  selector: fc.oneof(fc.constant(NOTHING), fc.constantFrom(...SELECTORS)),
  bodyBytes: fc.constantFrom(16, 128, 1 << 10, 16 << 10, 256 << 10, 4 << 20),
  codec: fc.constantFrom(undefined, 'ZLIB', 'LZ4', 'ZSTD'),
  allQueues: fc.constantFrom(1, 8, 64, 512),
  topics: fc.constantFrom(1, 1, 5, 50),
  roundTripMs: fc.constantFrom(0, 0, 2, 20),
});
type Point = typeof POINT extends fc.Arbitrary<infer T> ? T : never;

/** A rough guess at Java's rate, which only decides how many messages a case gets. */
function guessRate(work: Work, { bodyBytes, codec, roundTripMs }: Point, queues: number): number {
  const perSecond = 1000 / (roundTripMs + 0.3);
  if (work.inFlight) return Math.min(40_000, 50e6 / bodyBytes, work.inFlight * perSecond);
  const perPull = Math.min(work.mode === 'poll' || work.mode === 'iterate' ? 10 : 32, (256 << 10) / bodyBytes);
  // Its lite pull consumer has 20 threads to pull with.
  const pulls = work.mode === 'poll' || work.mode === 'iterate' ? Math.min(20, queues) : queues;
  const byListener = work.waitMs ? ((work.concurrency ?? 1) * 1000) / work.waitMs : Infinity;
  const byCodec = codec && codec !== 'ZLIB' ? 4000 : Infinity;
  const byPulls = pulls * Math.max(1, perPull) * perSecond;
  return Math.min(work.failTenth ? 100_000 : 250_000, 250e6 / bodyBytes, byPulls, byListener, byCodec);
}

function toCase(name: string, face: Face, drawn: Point): Case {
  const { bodyBytes, roundTripMs } = drawn;
  const sends = face.stage === sink;
  // Producers compress from 4 KiB, and 1% of a few hundred large messages is too few to time.
  const codec = bodyBytes >= 4096 ? (drawn.codec ?? (sends ? 'ZLIB' : undefined)) : undefined;
  const filter = bodyBytes <= 16 << 10 && !face.unfiltered ? drawn.selector : NOTHING;
  const listener = face.listeners ? drawn.listener : NOTHING;
  const inFlight = sends ? Math.min(256, (32 << 20) / bodyBytes) : undefined;
  const work = { ...face.work, ...listener[1], ...filter[1], inFlight };
  const topics = face.oneTopic ? 1 : drawn.topics;
  const queues = Math.ceil(drawn.allQueues / topics);
  // A sparse filter must leave enough matches that they do not all come in the first few replies.
  const least = filter[0].endsWith(' 1%') ? Math.min(400_000, 2 ** 30 / bodyBytes) : 0;
  const count = Math.max(least, Math.ceil(3 * guessRate(work, { ...drawn, codec }, queues * topics)));
  const shape = [sizeText(bodyBytes), codec, `${topics} x ${queues} queues`];
  const title = [face.label, ...shape, filter[0], listener[0], roundTripMs && `${roundTripMs} ms`].filter(Boolean);
  const data = { count, bodyBytes, codec, queues, topics };
  return { name, title: title.join(', '), work, roundTripMs, data, sides: face.sides, stage: face.stage };
}

/** `size` points of the whole matrix: each interface in turn, on a shape that `seed` draws and nothing was tuned to. */
export function sampleMatrix(seed: number, size: number): CaseSet {
  const points = fc.sample(fc.noBias(POINT), { seed, numRuns: size });
  const cases = points.map((point, index) =>
    toCase(`sample-${seed}-${index}`, FACES[index % FACES.length] as Face, point),
  );
  return { name: 'sample', title: 'A seeded sample of the matrix', cases };
}
