import { execFileSync } from 'node:child_process';
import os from 'node:os';
import { parseArgs } from 'node:util';
import { now } from '../../packages/support/time';
import { runMain } from '../cluster/run-main';
import { ROOT } from '../java/toolchain';
import type { CaseSet } from './case';
import { CASE_SETS } from './cases';
import { sampleMatrix } from './matrix';
import { resultLine, writeReport } from './report';
import { loadResults, RESULTS_FILE, saveResult } from './results';
import { Runner, type Settings } from './runner';
import { OUTPUT } from './worker';

/** Shorter rounds mostly measure start-up, so they are shown but not saved. */
const MIN_SAVED_SCALE = 0.5;

const USAGE = `Usage: npm run bench -- [options]

Measures this client beside the official Java client on a real broker. See docs/benchmark.md.

  --only A,B   these cases or sets only
  --list       name the cases and sets
  --runs N     rounds for each side (default 3)
  --scale X    multiply message counts; below ${MIN_SAVED_SCALE} nothing is saved
  --sample N   how many cases to draw from the matrix, as the set "sample" (default 22)
  --seed N     which ones (default 1)
  --alone      leave the other side out; nothing is saved
  --profile    write a CPU profile of our side for each case; nothing is saved
  --keep       keep the cluster and its filled topics for the next run with --keep
  --no-build   use dist/ as it is
  --write      measure nothing, and put the saved results into docs/benchmark.md`;

function positive(option: string, text: string, kind: 'number' | 'whole number' = 'whole number'): number {
  const value = Number(text);
  if (value > 0 && (kind === 'number' ? Number.isFinite(value) : Number.isInteger(value))) return value;
  throw new Error(`--${option} must be a positive ${kind}, not "${text}".`);
}

function select(sets: readonly CaseSet[], only: string | undefined): readonly CaseSet[] {
  if (only === undefined) return sets;
  const wanted = only
    .toLowerCase()
    .trim()
    .split(/[\s,]+/);
  const known = sets.flatMap((set) => [set, ...set.cases]).map(({ name }) => name);
  const unknown = wanted.find((name) => !known.includes(name));
  if (unknown !== undefined) throw new Error(`There is no case or set "${unknown}". See --list.`);
  return sets.map((set) => ({
    ...set,
    cases: set.cases.filter(({ name }) => wanted.includes(set.name) || wanted.includes(name)),
  }));
}

function describeMachine(): string {
  const [java] = execFileSync('java', ['--version'], { encoding: 'utf8' }).match(/^\S+ \S+/) ?? [];
  const hardware = `${os.availableParallelism()} cores of ${String(os.cpus()[0]?.model)}`;
  return `${hardware} with ${Math.round(os.totalmem() / 2 ** 30)} GiB, Node ${process.versions.node} and ${String(java)}`;
}

async function measure(sets: readonly CaseSet[], settings: Settings): Promise<void> {
  const saved = settings.scale >= MIN_SAVED_SCALE && !settings.profile && !settings.alone;
  const failed: string[] = [];
  await using runner = new Runner(settings);
  console.log('Pairs of figures are this client / the other side.');
  for (const { title: section, cases } of sets) {
    for (const benchCase of cases) {
      const { name, title } = benchCase;
      const start = now();
      try {
        const result = { name, title, section, ...(await runner.run(benchCase)), machine: describeMachine() };
        console.log(`${resultLine(result)} (took ${Math.round((now() - start) / 1000)} s)`);
        if (saved) saveResult(result);
      } catch (error) {
        failed.push(name);
        console.error(`${name} failed: ${(error as Error).message}`);
      }
    }
  }
  if (saved) console.log(`Results are in ${RESULTS_FILE}.`);
  if (settings.profile) console.log(`Profiles are in ${OUTPUT}.`);
  if (failed.length > 0) throw new Error(`Failed: ${failed.join(',')}`);
}

runMain(async () => {
  const flag = { type: 'boolean', default: false } as const;
  const text = { type: 'string' } as const;
  const { values } = parseArgs({
    options: {
      ...{ list: flag, alone: flag, profile: flag, keep: flag, 'no-build': flag, write: flag, help: flag },
      ...{ only: text, runs: text, scale: text, sample: text, seed: text },
    },
  });
  const { runs = '3', scale = '1', sample = '22', seed = '1', alone, profile, keep } = values;
  const matrix = sampleMatrix(positive('seed', seed), positive('sample', sample));
  const sets = select([...CASE_SETS, matrix], values.only);
  if (values.help) {
    console.log(USAGE);
  } else if (values.list) {
    for (const set of sets)
      console.log([set.name, ...set.cases.map((c) => `  ${c.name.padEnd(18)}${c.title}`)].join('\n'));
  } else if (values.write) {
    const results = loadResults();
    const fixed = CASE_SETS.flatMap(({ cases }) => cases).flatMap(({ name }) => results.filter((r) => r.name === name));
    await writeReport([...fixed, ...results.filter(({ section }) => section === matrix.title)]);
  } else {
    const settings = { runs: positive('runs', runs), scale: positive('scale', scale, 'number'), alone, profile, keep };
    if (!values['no-build'])
      execFileSync('npm', ['run', '-s', 'build', '--', '--noCheck'], { cwd: ROOT, stdio: 'inherit' });
    await measure(sets, settings);
  }
});
