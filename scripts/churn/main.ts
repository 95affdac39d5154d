import { execFileSync } from 'node:child_process';
import { parseArgs } from 'node:util';
import { runMain } from '../cluster/run-main';
import { parseVersion, ROOT, VERSIONS } from '../java/toolchain';
import { broken, type ChurnEvent, churnEvents, popEvents, selectEvents } from './events';
import { prepareProgram } from './member';
import { describeOutcome, type Outcome, seconds, writeTable } from './report';
import { describeSlowJobs, missedBySlowJobs } from './slow-jobs';
import { soak } from './soak';
import { Stage } from './stage';

const USAGE = `Usage: npm run churn -- [options]

Puts consumer groups through deploys, crashes and broker trouble on a real cluster, and checks every message.
It fails if this client misses a goal. See docs/guarantees.md.

  --seed TEXT      decides who is restarted, and when (default 1)
  --version V      the brokers' release: ${VERSIONS.join(' or ')}
  --events A,B     these events only
  --pop            groups that use POP, on 5.x: deploy, kill, broker-restart and added queues, and then
                   slow jobs unless --events is given
  --alone          leave the Java groups out
  --short          alone, with fewer events and restarts and no limit on pauses
  --soak MINUTES   alone, drawing events for that long while watching heap, sockets and timers
  --no-build       use dist/ as it is
  --write          put the table of a full run into docs/guarantees.md

Events:
${churnEvents(false)
  .map(({ name, title }) => `  ${name.padEnd(22)}${title.replaceAll('`', '')}`)
  .join('\n')}`;

async function runEvents(
  stage: Stage,
  events: readonly ChurnEvent[],
  judgePauses: boolean,
): Promise<{ outcomes: Outcome[]; problems: string[] }> {
  const outcomes: Outcome[] = [];
  const problems: string[] = [];
  for (const { title, run, holdMs, pauseGoalMs, mayRepeat = false, shows = () => true } of events) {
    const startedAt = Date.now();
    await run(stage);
    const results = await stage.measure(Math.max(...stage.services.map(({ client }) => holdMs[client])));
    const outcome = { title, results: results.filter(shows) };
    console.log(describeOutcome({ ...outcome, title: `${title} (took ${seconds(Date.now() - startedAt)})` }));
    outcomes.push(outcome);
    for (const result of results.filter(({ client }) => client === 'ours')) {
      const goalMs = (judgePauses ? pauseGoalMs?.(result) : undefined) ?? Infinity;
      const slow = `${result.mode} paused for ${seconds(result.pauseMs)}, over the goal of ${seconds(goalMs)}`;
      const missed = [...broken(result, mayRepeat), ...(result.pauseMs > goalMs ? [slow] : [])];
      problems.push(...missed.map((problem) => `${title}: ${problem}`));
    }
  }
  return { outcomes, problems };
}

runMain(async () => {
  const flag = { type: 'boolean', default: false } as const;
  const text = { type: 'string' } as const;
  const { values } = parseArgs({
    options: {
      ...{ alone: flag, pop: flag, short: flag, write: flag, 'no-build': flag, help: flag },
      ...{ seed: text, version: text, events: text, soak: text },
    },
  });
  if (values.help) {
    console.log(USAGE);
    return;
  }
  const { seed = '1', short, write, pop, events: only } = values;
  const version = parseVersion(values.version ?? VERSIONS[0]);
  if (pop && (version !== VERSIONS[0] || write || values.soak !== undefined))
    throw new Error(`--pop needs RocketMQ ${VERSIONS[0]}, and goes with neither --write nor --soak.`);
  const all = pop ? popEvents(short) : churnEvents(short);
  const events = only === undefined ? all.filter(({ slow }) => !(short && slow)) : selectEvents(all, only);
  const minutes = values.soak === undefined ? undefined : Number(values.soak);
  if (minutes !== undefined && !(minutes >= 1 && minutes < Infinity))
    throw new Error(`--soak takes a number of minutes, 1 or more, not "${String(values.soak)}".`);
  if (minutes && (short || only))
    throw new Error('--soak draws its own events, so it goes with neither --short nor --events.');
  const alone = values.alone || short || minutes !== undefined;
  if (write && (short || minutes || only))
    throw new Error('--write needs every event: no --events, --short or --soak.');

  if (!values['no-build'])
    execFileSync('npm', ['run', '-s', 'build', '--', '--noCheck'], { cwd: ROOT, stdio: 'inherit' });
  await prepareProgram();
  const outcomes: Outcome[] = [];
  const problems: string[] = [];
  // Each client has a cluster and the machine to itself: starting JVMs would lengthen the other's pauses.
  for (const client of alone ? (['ours'] as const) : (['ours', 'java'] as const)) {
    const own = events.filter(({ oursOnly }) => client === 'ours' || !oursOnly);
    if (own.length === 0) continue;
    console.log(`${client === 'ours' ? 'This client' : 'The Java client'} on RocketMQ ${version}, seed ${seed}.`);
    await using stage = await Stage.open({
      version,
      seed,
      client,
      soak: !!minutes,
      pop,
      failover: own.some(({ needs }) => needs === 'failover'),
      lease: own.some(({ needs }) => needs === 'lease'),
    });
    await stage.warmUp();
    const side = minutes
      ? { outcomes: [], problems: await soak(stage, minutes, seed) }
      : await runEvents(stage, own, !short);
    problems.push(...side.problems);
    for (const outcome of side.outcomes) {
      const at = outcomes.findIndex(({ title }) => title === outcome.title);
      if (at < 0) outcomes.push(outcome);
      else outcomes[at] = { ...outcome, results: [...(outcomes[at]?.results ?? []), ...outcome.results] };
    }
    if (pop && only === undefined) {
      const sides = [await stage.slowJobs()];
      console.log(describeSlowJobs(sides));
      if (client === 'ours') problems.push(...sides.flatMap(missedBySlowJobs));
    }
    if (write) await writeTable(outcomes, version, seed);
  }
  if (problems.length > 0) throw new Error(`Goals missed:\n  ${problems.join('\n  ')}`);
  console.log('Every goal was met.');
});
