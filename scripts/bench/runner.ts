import { type Case, JAVA_CLIENT, type Side, THIS_CLIENT } from './case';
import { type Figures, type Job, type Measurement, type Metric, METRICS, type Tally } from './job';
import { backlog, type StageContext } from './stages';
import { type Setup, Testbed, uniqueName } from './testbed';
import { OUTPUT, Worker } from './worker';

/** The command line's choices. */
export interface Settings {
  readonly runs: number;
  readonly scale: number;
  readonly profile: boolean;
  readonly keep: boolean;
  /** Leave out what a case is compared with. */
  readonly alone: boolean;
}

/** One side's medians, and the rounds behind them. */
export interface SideResult {
  readonly label: string;
  readonly figures: Figures;
  readonly rounds: readonly Measurement[];
}

/** What a case measured. */
export interface Outcome {
  readonly sides: readonly SideResult[];
  readonly measuredRoundTripMs?: number;
}

/** Enough that a quarter of 1% of them is still something to count. */
const MIN_FILTERED_COUNT = 1000;
const MIN_COUNT = 16;

/** The median of each figure, except that memory is the peak of the whole process. */
export function summarise(rounds: readonly Measurement[]): Figures {
  const figures: Figures = {};
  for (const metric of Object.keys(METRICS) as Metric[]) {
    const values = rounds.flatMap((round) => round[metric] ?? []).sort((a, b) => a - b);
    if (values.length === 0) continue;
    const middle = ((values[(values.length - 1) >> 1] ?? NaN) + (values[values.length >> 1] ?? NaN)) / 2;
    figures[metric] = metric === 'rssMb' ? values.at(-1) : middle;
  }
  return figures;
}

/** Fails unless a side did exactly the work that was expected. */
export function checkTally(label: string, seen: Tally, expected: Tally): void {
  if (seen.count === expected.count && seen.checksum === expected.checksum) return;
  const text = ({ count, checksum }: Tally): string => `${count} messages with checksum ${checksum}`;
  throw new Error(`${label} saw ${text(seen)}, not ${text(expected)}.`);
}

/** Runs cases, and owns the servers that they share. */
export class Runner implements AsyncDisposable {
  readonly #settings: Settings;
  readonly #shared = new Map<string, Promise<AsyncDisposable>>();

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  /** Each side keeps one process for all its rounds, so that its JIT is warm, and the sides take turns. */
  async run(benchCase: Case): Promise<Outcome> {
    const { scale, alone } = this.#settings;
    const { setup = 'plain', roundTripMs, stage = backlog, work = {} } = benchCase;
    const [ours, rival] = benchCase.sides ?? [THIS_CLIENT, JAVA_CLIENT];
    const sides = (rival && !alone ? [ours, rival] : [ours]).map((side) => ({
      side,
      worker: undefined as Worker | undefined,
      rounds: [] as Measurement[],
    }));
    const least = Math.min(benchCase.data.count, (work.tags ?? work.sql) ? MIN_FILTERED_COUNT : MIN_COUNT);
    const count = Math.max(least, Math.round(benchCase.data.count * scale));
    const data = { bodyBytes: 128, queues: 8, topics: 1, ...benchCase.data, count };
    await using relay = roundTripMs ? await (await this.#testbed(setup)).relay(roundTripMs) : undefined;
    let bed: Testbed | undefined;
    const testbed = async (): Promise<Testbed> => (bed = await this.#testbed(setup));
    let agreed: Tally | undefined;
    try {
      for (let run = 0; run < Math.min(this.#settings.runs, benchCase.maxRuns ?? Infinity); run++) {
        for (const turn of sides) {
          const group = uniqueName();
          const sideWork = { mode: 'push', ...work, ...turn.side.work };
          const round = await stage({ work: sideWork, data, group, testbed, shared: this.#share });
          const { credentials, certificates, proxyAddr, namesrvAddr = '' } = bed?.cluster ?? {};
          const job: Job = {
            ...{ namesrvAddr: relay?.namesrvAddr ?? proxyAddr ?? namesrvAddr, credentials, certificates },
            ...{ group, topics: [], count, bodyBytes: data.bodyBytes, ...sideWork, ...round.job },
          };
          turn.worker ??= await this.#startWorker(benchCase, turn.side, job);
          let measurement = await turn.worker.ask<Measurement>(job);
          const expected = (await round.during?.()) ?? round.expected;
          if (round.during) measurement = await turn.worker.next();
          checkTally(turn.side.label, measurement, expected ?? (agreed ??= measurement));
          await round.after?.();
          turn.rounds.push({ rssMb: await turn.worker.peakRssMb(), ...measurement });
        }
      }
    } finally {
      for (const { worker } of sides) await worker?.[Symbol.asyncDispose]();
    }
    return {
      sides: sides.map(({ side, rounds }) => ({ label: side.label, figures: summarise(rounds), rounds })),
      measuredRoundTripMs: relay?.measuredMs,
    };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const server of await Promise.allSettled(this.#shared.values())) {
      if (server.status === 'fulfilled') await server.value[Symbol.asyncDispose]();
    }
  }

  readonly #share: StageContext['shared'] = <T extends AsyncDisposable>(name: string, start: () => Promise<T>) => {
    if (!this.#shared.has(name)) this.#shared.set(name, start());
    return this.#shared.get(name) as Promise<T>;
  };

  #testbed(setup: Setup): Promise<Testbed> {
    return this.#share(setup, () => Testbed.start(setup, this.#settings.keep));
  }

  #startWorker({ name, sides }: Case, side: Side, job: Job): Promise<Worker> {
    if ('java' in side)
      return Worker.java(side.java, [], { artifacts: side.artifacts, jvmFlags: job.certificates?.jvmFlags });
    const profiled = this.#settings.profile && side !== sides?.[1];
    const flags = ['--cpu-prof', `--cpu-prof-dir=${OUTPUT}`, `--cpu-prof-name=${name}.cpuprofile`];
    return Worker.node(side.node, profiled ? flags : []);
  }
}
