import type { Work } from './job';
import type { Stage } from './stages';
import type { Dataset, Setup } from './testbed';

/** A program that runs rounds: `workers/<node>.ts`, or `scripts/java/<java>.java`. `work` wins over the case's. */
export type Side = { readonly label: string; readonly work?: Work } & (
  { readonly node: string } | { readonly java: string; readonly artifacts?: readonly string[] }
);

/** This client, through its public API. */
export const THIS_CLIENT: Side = { label: 'this client', node: 'client' };
/** The official Java client. */
export const JAVA_CLIENT: Side = { label: 'Java', java: 'BenchWorker' };

/** One row of the benchmark. */
export interface Case {
  /** What `--only` takes, and the key of its result. */
  readonly name: string;
  readonly title: string;
  /** Default: a push consumer at default settings. */
  readonly work?: Work;
  /** Default: 128 B bodies in one topic of 8 queues. Cases with equal data share their topics. */
  readonly data: Partial<Dataset> & Pick<Dataset, 'count'>;
  /** Default: `backlog`. */
  readonly stage?: Stage;
  /** Default 'plain'. */
  readonly setup?: Setup;
  readonly roundTripMs?: number;
  /** The most rounds that are worth their time. */
  readonly maxRuns?: number;
  /** What is measured, and what it is compared with, if anything. Default: this client, and Java's. */
  readonly sides?: readonly [Side, Side?];
}

/** Cases that `--only` can select together, and that share a table. */
export interface CaseSet {
  readonly name: string;
  readonly title: string;
  readonly cases: readonly Case[];
}

/** A size as titles write it, such as "16 KiB". */
export function sizeText(bytes: number): string {
  if (bytes < 1 << 10) return `${bytes} B`;
  return bytes < 1 << 20 ? `${bytes >> 10} KiB` : `${bytes >> 20} MiB`;
}
