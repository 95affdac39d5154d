import type { Certificates, Credentials } from '../cluster';

/** A way of compressing bodies. */
export type Codec = 'ZLIB' | 'LZ4' | 'ZSTD';

/** What a case asks of both sides. */
export interface Work {
  /** 'iterate' is `for await`, which Java does with `poll()`. Other workers may define modes of their own. */
  readonly mode?: string;
  /** Consume by POP. */
  readonly pop?: boolean;
  /** Large pulls, buffers and listener batches, as docs/benchmark.md lists them. */
  readonly tuned?: boolean;
  /** Messages for each listener call or send. */
  readonly batchSize?: number;
  /** Listener calls at once. */
  readonly concurrency?: number;
  /** Order by key, with this many keys in each queue. */
  readonly orderingKeys?: { readonly perQueue: number; readonly skewed?: boolean };
  /** How long each listener call waits. */
  readonly waitMs?: number;
  /** Fail the first delivery of every tenth message. */
  readonly failTenth?: boolean;
  readonly tags?: string;
  readonly sql?: string;
  /** Sends awaiting their answer. */
  readonly inFlight?: number;
  /** How long an idle consumer runs before it is measured. */
  readonly settleMs?: number;
  /** For a worker's own use. */
  readonly extra?: Readonly<Record<string, unknown>>;
}

/** One round, sent to a worker as a JSON line. */
export interface Job extends Work {
  readonly namesrvAddr: string;
  readonly credentials?: Credentials;
  readonly certificates?: Certificates;
  /** New for each round. */
  readonly group: string;
  readonly topics: readonly string[];
  /** How many messages end the round. */
  readonly count: number;
  readonly bodyBytes: number;
  readonly idleMs?: number;
  /** What a producer sends, and how it compresses that from 4 KiB on. */
  readonly body?: string;
  readonly codec?: Codec;
}

/** What proves that a round did all of the work. */
export interface Tally {
  readonly count: number;
  readonly checksum: number;
}

/** Every figure that a worker may report. The first that a case has is the one it is compared by. */
export const METRICS = {
  rate: 'Messages/s',
  p50Ms: 'p50, ms',
  p99Ms: 'p99, ms',
  cpuPercent: 'CPU, % of a core',
  elapsedMs: 'Time, ms',
  cpuUs: 'CPU, µs/message',
  serverUs: 'Server CPU, µs/message',
  rssMb: 'Peak RSS, MB',
  loopP99Ms: 'Loop delay p99, ms',
} as const;

/** A key of {@link METRICS}. */
export type Metric = keyof typeof METRICS;
/** Values of {@link METRICS}. */
export type Figures = Partial<Record<Metric, number>>;
/** A worker's answer to a {@link Job}, as a JSON line. The runner adds `rssMb` unless the worker gives it. */
export type Measurement = Tally & Figures;
