import { GROUP_SIZE } from './group';
import type { Result, Stage } from './stage';

/** Something that happens to running groups, and what this client promises through it. Nothing may ever be lost. */
export interface ChurnEvent {
  readonly name: string;
  readonly title: string;
  readonly run: (stage: Stage) => Promise<unknown>;
  /** How long its effects may take to show in this client, and in Java's, which looks at routes every 30 s. */
  readonly holdMs: { readonly ours: number; readonly java: number };
  /** The longest pause that is promised, if one is. */
  readonly pauseGoalMs?: (result: Result) => number;
  /** Set where this client cannot promise that nothing repeats. */
  readonly mayRepeat?: true;
  /** Which results mean something. Default: all. */
  readonly shows?: (result: Result) => boolean;
}

const BRIEF = { ours: 2000, java: 2000 };
const ROUTE_CHANGE = { ours: 7000, java: 35_000 };
/** A lock lasts 60 s from its last renewal, and a refused member asks again at once. */
const LOCK_EXPIRY_MS = 62_000;

/** The events in the order they run. `short` restarts less, and leaves out what needs Java or a lock's expiry. */
export function churnEvents(short: boolean): ChurnEvent[] {
  const restarts = short ? 6 : 20;
  const canCrash = ({ mode }: { mode: string }): boolean => !short || mode !== 'orderly';
  const mixed: ChurnEvent = {
    name: 'mixed',
    title: 'One member on Java, 6 restarts',
    run: async (stage) => {
      await stage.dismiss('java');
      await stage.byClient(async (group) => {
        await group.replace(0, 'java');
        await group.deploy(6);
      });
    },
    holdMs: BRIEF,
    mayRepeat: true,
  };
  return [
    {
      name: 'deploy',
      title: `Rolling deploy of ${GROUP_SIZE} members, ${restarts} restarts`,
      run: (stage) => stage.byClient((group) => group.deploy(restarts)),
      holdMs: BRIEF,
      pauseGoalMs: () => 1000,
    },
    {
      name: 'kill',
      title: '`kill -9` of a member',
      run: (stage) => stage.byClient(async (group) => (canCrash(group) ? group.crash() : undefined)),
      holdMs: BRIEF,
      pauseGoalMs: ({ mode }) => (mode === 'orderly' ? LOCK_EXPIRY_MS : 2000),
      shows: canCrash,
    },
    {
      name: 'broker-restart',
      title: 'Broker restart',
      run: (stage) => stage.restartBroker('broker-b', 'stopServer'),
      holdMs: ROUTE_CHANGE,
      pauseGoalMs: () => 3000,
    },
    {
      name: 'broker-crash',
      title: '`kill -9` of a broker',
      run: (stage) => stage.restartBroker('broker-a', 'killServer'),
      holdMs: ROUTE_CHANGE,
      pauseGoalMs: () => 3000,
    },
    {
      name: 'add-running',
      title: 'Queues added, group running',
      run: (stage) => stage.addQueues(),
      holdMs: { ours: 5000, java: 5000 },
      pauseGoalMs: () => 10_000,
    },
    {
      name: 'add-down',
      title: 'Queues added, group down',
      run: (stage) => stage.addQueuesWhileDown(),
      holdMs: BRIEF,
      pauseGoalMs: () => 10_000,
    },
    ...(short ? [] : [mixed]),
  ];
}

/** The promises that one of our groups broke. Pauses depend on the machine, and are judged apart. */
export function broken(result: Result, mayRepeat: boolean): string[] {
  const { mode, sent, lost, repeated, allowedRepeats, outOfOrder } = result;
  return [
    sent === 0 && 'was sent nothing',
    lost > 0 && `lost ${lost}`,
    !mayRepeat && repeated > allowedRepeats && `repeated ${repeated} where ${allowedRepeats} may be`,
    mode === 'orderly' && outOfOrder > 0 && `broke the order ${outOfOrder} times`,
  ].flatMap((problem) => (problem ? [`${mode} ${problem}`] : []));
}
