import { sleep } from '../../packages/support/time';
import type { OwnCluster } from '../scenario/scenario-cluster';
import { until } from '../scenario/until';
import { Ledger, type Sent } from './ledger';
import { type Client, Member, POP_INVISIBLE_MS, SLOW_JOB_CONCURRENCY } from './member';

const PROCESSES = 6;
const QUEUES = 2;
const JOB_MS = 2 * POP_INVISIBLE_MS;
/** Two rounds for every worker. */
const JOBS = 2 * PROCESSES * SLOW_JOB_CONCURRENCY;

/** What six POP members on two queues did with jobs that outlast the invisible time, while one was replaced. */
export interface SlowJobs {
  readonly client: Client;
  /** How many of the six members finished a job. */
  readonly working: number;
  readonly unfinished: number;
  readonly repeated: number;
  readonly faults: readonly string[];
}

export const SLOW_JOBS_TITLE = `POP: ${PROCESSES} members on ${QUEUES} queues, ${JOBS} jobs of ${JOB_MS / 1000} s, one member replaced`;

export async function runSlowJobs(cluster: OwnCluster, client: Client): Promise<SlowJobs> {
  const topic = await cluster.createTopic({ queues: QUEUES });
  const [ledger, faults, members] = [new Ledger(), new Set<string>(), [] as Member[]];
  const options = {
    client,
    mode: 'pop-slow',
    namesrvAddr: cluster.namesrvAddr,
    groups: [cluster.newGroup()],
    topic,
  } as const;
  const start = async (): Promise<void> => {
    const onFault = (code: string): void => void faults.add(code);
    members.push(
      await Member.start({
        ...options,
        workMs: JOB_MS,
        sampled: false,
        onFault,
        onDelivery: (_, done) => ledger.record(done),
      }),
    );
  };
  try {
    while (members.length < PROCESSES) await start();
    const jobs = Array.from({ length: JOBS }, (_, key) => ({ body: 'job', keys: String(key) }));
    const sent = (await cluster.publish(topic, jobs)).map((_, key): Sent => ({
      key,
      queue: '',
      offset: 0,
      at: Date.now(),
    }));
    await sleep(JOB_MS / 4);
    await Promise.all([members[0]?.stop(), start()]);
    await until(() => sent.every((job) => ledger.hasDelivered(job)), 'the jobs', 6 * JOB_MS).catch(() => undefined);
    // A job that was not renewed in time is running again by now.
    await sleep(JOB_MS);
    const { lost: unfinished, repeated } = ledger.close(sent);
    const working = members.slice(0, PROCESSES).filter((member) => member.workBetween(0) > 0).length;
    return { client, working, unfinished, repeated, faults: [...faults] };
  } finally {
    await Promise.all(members.map((member) => member.kill()));
  }
}

export function describeSlowJobs(sides: readonly SlowJobs[]): string {
  const cell = (name: 'working' | 'unfinished' | 'repeated'): string =>
    `${name} ${sides.map((side) => side[name]).join(' / ')}`;
  return `${SLOW_JOBS_TITLE}\n  members ${cell('working')}, ${cell('unfinished')}, ${cell('repeated')}`;
}

export function missedBySlowJobs({ working, unfinished, repeated, faults }: SlowJobs): string[] {
  return [
    working < PROCESSES && `only ${working} members worked`,
    unfinished > 0 && `${unfinished} jobs were not finished`,
    repeated > 0 && `${repeated} jobs ran twice`,
    faults.length > 0 && `members reported ${faults.join(', ')}`,
  ].flatMap((problem) => (problem ? [`${SLOW_JOBS_TITLE}: ${problem}`] : []));
}
