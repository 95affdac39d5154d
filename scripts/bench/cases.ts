import { type Case, type CaseSet, sizeText } from './case';
import { CONTAINER_CASES } from './container-cases';
import type { Codec } from './job';
import { KEY_CASES } from './key-cases';
import { MOCK_CASES } from './mock-cases';
import { OPENTELEMETRY_CASES } from './opentelemetry-cases';
import { POP_CASES } from './pop-cases';
import { EXCHANGE_CASES } from './producer-cases';
import { FILTERS, silence, sink, trickle } from './stages';
import { TAIL_CASES } from './tail-cases';
import { STARTUP_CASES } from './startup-cases';

// Counts are chosen so that the slower side runs for a few seconds, and so that cases share filled topics.
const SMALL = { count: 2_400_000 };
const SMALL_FEWER = { count: 1_200_000 };
const KIB = { bodyBytes: 1024, count: 1_600_000 };
const KIB_FEWER = { bodyBytes: 1024, count: 400_000 };
const KIB_FEWEST = { bodyBytes: 1024, count: 120_000 };
const IDLE = { stage: silence, data: { count: 0, queues: 256 }, maxRuns: 1 };

const slug = (text: string): string => text.replace(/ |iB$|%/g, '').toLowerCase();

const body = (bodyBytes: number, count: number, codec?: Codec): Case => ({
  name: `${slug(codec ?? 'body')}-${slug(sizeText(bodyBytes))}`,
  title: `${sizeText(bodyBytes)}, ${codec ?? 'plain'}`,
  data: { bodyBytes, count, codec },
});

/** Every fixed case. To add one with a worker of its own, see "Adding a case" in docs/benchmark.md. */
// prettier-ignore
export const CASE_SETS: readonly CaseSet[] = [
  {
    name: 'push',
    title: 'Push consumer',
    cases: [
      { name: 'push-128b', title: 'Push, 128 B', data: SMALL },
      { name: 'push-1k', title: 'Push, 1 KiB', data: KIB },
      { name: 'tuned-128b', title: 'Push, 128 B, both tuned', data: SMALL, work: { tuned: true } },
      { name: 'tuned-1k', title: 'Push, 1 KiB, both tuned', data: KIB, work: { tuned: true } },
      { name: 'rtt-2', title: 'Push, 1 KiB, 2 ms round trip', data: KIB_FEWER, roundTripMs: 2 },
      { name: 'rtt-20', title: 'Push, 1 KiB, 20 ms round trip', data: KIB_FEWEST, roundTripMs: 20 },
      { name: 'orderly', title: 'Orderly, 128 B', data: SMALL, work: { mode: 'orderly' } },
      { name: 'broadcast', title: 'Broadcast, 128 B', data: SMALL, work: { mode: 'broadcast' } },
    ],
  },
  {
    name: 'lite-pull',
    title: 'Lite pull consumer',
    cases: [
      { name: 'poll', title: 'poll(), 128 B', data: SMALL_FEWER, work: { mode: 'poll' } },
      { name: 'iterate', title: 'for await, 128 B', data: SMALL_FEWER, work: { mode: 'iterate' } },
      { name: 'poll-tuned', title: 'poll(), 128 B, both tuned', data: SMALL, work: { mode: 'poll', tuned: true } },
      { name: 'iterate-tuned', title: 'for await, 128 B, both tuned', data: SMALL, work: { mode: 'iterate', tuned: true } },
    ],
  },
  {
    name: 'listeners',
    title: 'Listeners, with 128 B bodies',
    cases: [
      { name: 'batch', title: 'Batches of 32', data: SMALL, work: { batchSize: 32 } },
      { name: 'wait-20', title: 'Waits 5 ms, 20 at once', data: { count: 10_000 }, work: { waitMs: 5, concurrency: 20 } },
      { name: 'wait-2000', title: 'Waits 5 ms, 2,000 at once (Java: 1,000)', data: { count: 400_000 }, work: { waitMs: 5, concurrency: 2000 } },
      { name: 'fail', title: 'Fails 10%', data: { count: 400_000 }, work: { failTenth: true } },
    ],
  },
  KEY_CASES,
  {
    name: 'filters',
    title: 'Filters, with 128 B bodies',
    cases: Object.values(FILTERS).flatMap(({ share, tags, sql }) => [
      { name: `tag-${slug(share)}`, title: `Tag matching ${share}`, data: SMALL, work: { tags } },
      { name: `sql-${slug(share)}`, title: `SQL92 matching ${share}`, data: SMALL_FEWER, work: { sql } },
    ]),
  },
  {
    name: 'shapes',
    title: 'Queues and topics, with 128 B bodies',
    cases: [
      { name: 'queues-1', title: '1 queue', data: { count: 600_000, queues: 1 } },
      { name: 'queues-64', title: '64 queues', data: { ...SMALL_FEWER, queues: 64 } },
      { name: 'queues-512', title: '512 queues', data: { ...SMALL_FEWER, queues: 512 } },
      { name: 'topics-50', title: '50 topics of 4 queues', data: { ...SMALL_FEWER, topics: 50, queues: 4 } },
    ],
  },
  {
    name: 'bodies',
    title: 'Body sizes and codecs',
    cases: [
      body(16, 1_600_000),
      body(16 << 10, 100_000),
      body(256 << 10, 6000),
      body(4 << 20, 400),
      body(16 << 10, 60_000, 'ZLIB'),
      body(16 << 10, 60_000, 'LZ4'),
      body(16 << 10, 60_000, 'ZSTD'),
      body(1 << 20, 1000, 'ZLIB'),
    ],
  },
  {
    name: 'producer',
    title: 'Producer',
    cases: [
      { name: 'send', title: 'Single sends of 128 B, 256 in flight', stage: sink, data: { count: 120_000 }, work: { mode: 'send', inFlight: 256 } },
      { name: 'send-batch', title: 'Batches of 32 x 128 B, 64 in flight', stage: sink, data: { count: 800_000 }, work: { mode: 'send', inFlight: 64, batchSize: 32 } },
    ],
  },
  {
    name: 'quiet',
    title: 'A quiet topic',
    cases: [
      { name: 'latency', title: 'From send to listener', stage: trickle, data: { count: 1600 }, work: { mode: 'latency' } },
      { name: 'idle-early', title: 'Idle on 256 queues, from 7 s after the start', ...IDLE, work: { mode: 'idle', settleMs: 7000 } },
      { name: 'idle', title: 'Idle on 256 queues, from 45 s after the start', ...IDLE, work: { mode: 'idle', settleMs: 45_000 } },
    ],
  },
  {
    name: 'clusters',
    title: 'Production set-ups',
    cases: [
      { name: 'tls-acl', title: 'TLS with ACL, 1 KiB', setup: 'secure', data: KIB_FEWER },
      { name: 'proxy', title: 'Through the proxy, 1 KiB', setup: 'proxy', data: KIB_FEWER },
    ],
  },
  EXCHANGE_CASES,
  POP_CASES,
  CONTAINER_CASES,
  OPENTELEMETRY_CASES,
  STARTUP_CASES,
  MOCK_CASES,
  TAIL_CASES,
];
