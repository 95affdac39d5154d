import fc from 'fast-check';
import { type Case, type CaseSet, sizeText } from './case';
import type { Work } from './job';
import { FILTERS } from './stages';

type Choice = readonly [label: string, work: Work];

const INTERFACES: Choice[] = [
  ['push', {}],
  ['batch listener', { batchSize: 32 }],
  ['orderly', { mode: 'orderly' }],
  ['broadcast', { mode: 'broadcast' }],
  ['poll()', { mode: 'poll' }],
  ['for await', { mode: 'iterate' }],
];
const NOTHING: Choice = ['', {}];
/** Only a plain push consumer gets these: the other interfaces have no concurrency, or retry a whole batch or in place. */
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
  face: fc.constantFrom(...INTERFACES),
  listener: fc.constantFrom(...LISTENERS),
  selector: fc.oneof(fc.constant(NOTHING), fc.constantFrom(...SELECTORS)),
  bodyBytes: fc.constantFrom(16, 128, 1 << 10, 16 << 10, 256 << 10, 4 << 20),
  codec: fc.constantFrom(undefined, 'ZLIB', 'LZ4', 'ZSTD'),
  allQueues: fc.constantFrom(1, 8, 64, 512),
  topics: fc.constantFrom(1, 1, 5, 50),
  roundTripMs: fc.constantFrom(0, 0, 2, 20),
});

/** A rough guess at Java's rate, which only decides how many messages a case gets. */
function guessRate(work: Work, bodyBytes: number, queues: number, roundTripMs: number): number {
  const perPull = Math.min(work.mode === 'poll' || work.mode === 'iterate' ? 10 : 32, (256 << 10) / bodyBytes);
  const byPulls = (queues * Math.max(1, perPull) * 1000) / (roundTripMs + 0.3);
  const byListener = work.waitMs ? ((work.concurrency ?? 1) * 1000) / work.waitMs : Infinity;
  return Math.min(work.failTenth ? 100_000 : 250_000, 250e6 / bodyBytes, byPulls, byListener);
}

/** `size` points of the whole matrix, drawn by `seed`: shapes that nothing was tuned to. */
export function sampleMatrix(seed: number, size: number): CaseSet {
  const points = fc.sample(fc.noBias(POINT), { seed, numRuns: size });
  const cases = points.map(({ face, selector, bodyBytes, topics, roundTripMs, ...point }, index): Case => {
    const listener = face === INTERFACES[0] ? point.listener : NOTHING;
    // Producers compress from 4 KiB, and 1% of a few hundred large messages is too few to time.
    const codec = bodyBytes >= 4096 ? point.codec : undefined;
    const filter = bodyBytes <= 16 << 10 ? selector : NOTHING;
    const work = { ...face[1], ...listener[1], ...filter[1] };
    const queues = Math.ceil(point.allQueues / topics);
    // A sparse filter must leave enough matches that they do not all come in the first few replies.
    const least = filter[0].endsWith(' 1%') ? Math.min(400_000, 2 ** 30 / bodyBytes) : 0;
    const count = Math.max(least, Math.ceil(3 * guessRate(work, bodyBytes, queues * topics, roundTripMs)));
    const shape = `${topics} x ${queues} queues`;
    const parts = [
      face[0],
      sizeText(bodyBytes),
      codec,
      shape,
      filter[0],
      listener[0],
      roundTripMs && `${roundTripMs} ms`,
    ];
    const title = parts.filter(Boolean).join(', ');
    return {
      name: `sample-${seed}-${index}`,
      title,
      work,
      roundTripMs,
      data: { count, bodyBytes, codec, queues, topics },
    };
  });
  return { name: 'sample', title: 'A seeded sample of the matrix', cases };
}
