import { createHash, randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { runMain } from '../cluster/run-main';
import { buildPrograms, type Programs } from './machine/build';
import { describeFailure, reduce } from './report';
import { type Outcome, run } from './run';

const USAGE = `Usage: npm run simulate -- [options]

Runs the client against the mock cluster on virtual time, through faults that a seed draws, and checks what
docs/guarantees.md promises. The same seed gives the same run. It exits with 1 if a check fails.

  --seed N        the first seed; each further run takes the next (default: a fresh one)
  --runs M        how many runs (default 1, or 20 with a fresh seed)
  --minutes M     run for this long instead
  --keep-going    go on after a failure, and give each in one line
  --faults A,B    only these of the seed's faults, or "none"
  --trace A,B     print the requests, replies, log lines and calls of these processes or servers,
                  such as p1, p1.2, producer or broker-a, or of "all"
  --client DIR    run the client of another checkout, such as one with a fix undone`;

const OPTIONS = {
  seed: { type: 'string' },
  runs: { type: 'string' },
  minutes: { type: 'string' },
  'keep-going': { type: 'boolean' },
  faults: { type: 'string' },
  trace: { type: 'string' },
  client: { type: 'string' },
  help: { type: 'boolean' },
} as const;

function wholeNumber(name: string, text: string, min: number): number {
  if (/^\d{1,15}$/.test(text) && Number(text) >= min) return Number(text);
  throw new Error(`--${name} must be a whole number of at least ${min}, not ${JSON.stringify(text)}.`);
}

const listOf = (text: string | undefined): string[] | undefined => text?.split(/[\s,]+/).filter(Boolean);

async function explain(
  programs: Programs,
  seed: number,
  failed: Outcome,
  reduces: boolean,
  client?: string,
): Promise<void> {
  const check = failed.violations[0]?.check ?? '';
  const outcome = reduces ? await reduce(programs, seed, failed, check) : failed;
  const faults = outcome.faults.map(({ number }) => number).join(',') || 'none';
  const share = reduces ? `, with ${outcome.faults.length} of its ${failed.faults.length} faults` : '';
  console.log(`\nSeed ${seed} fails${share}.\n${describeFailure(outcome, check).join('\n')}`);
  const from = client === undefined ? '' : ` --client ${client}`;
  console.log(`Replay: npm run simulate -- --seed ${seed} --faults ${faults}${from} --trace all\n`);
}

async function main(): Promise<void> {
  const { values } = parseArgs({ options: OPTIONS });
  if (values.help) {
    console.log(USAGE);
    return;
  }
  if (values.runs !== undefined && values.minutes !== undefined) throw new Error('Give --runs or --minutes, not both.');
  if (values.faults !== undefined && values.seed === undefined)
    throw new Error('--faults needs the --seed that drew them.');
  const first = values.seed === undefined ? randomInt(1, 2 ** 40) : wholeNumber('seed', values.seed, 0);
  const forMs = values.minutes === undefined ? Infinity : wholeNumber('minutes', values.minutes, 1) * 60_000;
  const limit = forMs < Infinity ? Infinity : wholeNumber('runs', values.runs ?? (values.seed ? '1' : '20'), 1);
  const only = values.faults === 'none' ? [] : listOf(values.faults)?.map((text) => wholeNumber('faults', text, 1));
  const shown = listOf(values.trace);

  // A message id holds the time since the local month began.
  process.env.TZ = 'UTC';
  const programs = buildPrograms(values.client);
  const digests: string[] = [];
  const totals = { runs: 0, failures: 0, faults: 0, deliveries: 0, simulatedMs: 0 };
  const endsAt = performance.now() + forMs;
  while (totals.runs < limit && performance.now() < endsAt) {
    const seed = first + totals.runs++;
    const outcome = await run(programs, { seed, only, shown });
    const [violation] = outcome.violations;
    digests.push(outcome.digest);
    totals.faults += outcome.faults.length;
    totals.deliveries += outcome.deliveries;
    totals.simulatedMs += outcome.simulatedMs;
    if (!violation) continue;
    totals.failures++;
    process.exitCode = 1;
    if (values['keep-going']) {
      const checks = [...new Set(outcome.violations.map(({ check }) => check))].join(', ');
      console.log(`Seed ${seed} fails (${checks}): ${violation.text.split('\n')[0] ?? ''}`);
      continue;
    }
    await explain(programs, seed, outcome, !only && !shown, values.client);
    break;
  }
  const { runs, failures, faults, deliveries, simulatedMs } = totals;
  const hours = (simulatedMs / 3_600_000).toFixed(2);
  console.log(
    `${runs} runs from seed ${first}, ${failures} failed: ${hours} simulated hours, ${faults} faults, ${deliveries} deliveries`,
  );
  console.log(`digest ${runs === 1 ? digests.join() : createHash('sha1').update(digests.join('')).digest('hex')}`);
}

runMain(main);
