import { existsSync, readFileSync } from 'node:fs';
import path from 'node:path';
import writeFileAtomic from 'write-file-atomic';
import { type Metric, METRICS } from './job';
import type { Outcome } from './runner';
import { OUTPUT } from './worker';

/** A case's outcome, with what is needed to present it without the case. */
export interface Result extends Outcome {
  readonly name: string;
  readonly title: string;
  /** The title of its set. */
  readonly section: string;
  readonly machine: string;
}

/** The latest result of every case. */
export const RESULTS_FILE = path.join(OUTPUT, 'results.json');

/** Reads {@link RESULTS_FILE}. */
export function loadResults(): Result[] {
  return existsSync(RESULTS_FILE) ? (JSON.parse(readFileSync(RESULTS_FILE, 'utf8')) as Result[]) : [];
}

/** Replaces one case's result and keeps the rest, so that a partial run is enough to update the page. */
export function saveResult(result: Result): void {
  const others = loadResults().filter(({ name }) => name !== result.name);
  writeFileAtomic.sync(RESULTS_FILE, JSON.stringify([...others, result], null, 2));
}

/** The figures that any of these results has. */
export function metricsOf(results: readonly Outcome[]): Metric[] {
  const all = Object.keys(METRICS) as Metric[];
  return all.filter((metric) => results.some(({ sides }) => sides[0]?.figures[metric] !== undefined));
}

/** How many times better the first side is than the second, by the first figure it has. */
export function ratioOf(result: Outcome): number | undefined {
  const [metric] = metricsOf([result]);
  const [ours, rival] = result.sides.map(({ figures }) => metric && figures[metric]);
  if (!ours || !rival) return undefined;
  return metric === 'rate' ? ours / rival : rival / ours;
}
