import { sleep } from '../../packages/support/time';
import { isOrderly, javaHas, LEASE_MS, POP_INVISIBLE_MS, waitsForLockExpiry } from './member';
import { PROCESSES, type Service } from './service';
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
  /** Set if it tests what the event before it has left behind, so that it never runs without that one. */
  readonly follows?: true;
  /** What the stage has only if an event needs it: a broker that fails over, or groups with a short lease. */
  readonly needs?: 'failover' | 'lease';
  /** Set if the Java client has no run of its own for it. */
  readonly oursOnly?: true;
  /** Set if it takes too long for `--short`. */
  readonly slow?: true;
}

const BRIEF = { ours: 2000, java: 2000 };
const ROUTE_CHANGE = { ours: 7000, java: 35_000 };
/** A lock lasts 60 s from its last renewal, and a refused member asks again at once. */
const LOCK_EXPIRY_MS = 62_000;
const BROKER_GOAL_MS = 3000;
const LEASE_GOAL_MS = LEASE_MS + 2000;
/** How late a broker may bring back a message whose invisible time is over. */
const REVIVE_MS = 7000;
const STALL_MS = 8000;
const FREEZE_MS = 30_000;

/** Has the services that `applies` to do something, and shows only their results. */
function onlyFor(
  applies: (service: Pick<Service, 'mode'>) => boolean,
  act: (service: Service) => Promise<void>,
): Pick<ChurnEvent, 'run' | 'shows'> {
  return {
    run: (stage) => stage.onAll(async (service) => (applies(service) ? act(service) : undefined)),
    shows: applies,
  };
}

const isConcurrent = ({ mode }: Pick<Service, 'mode'>): boolean => mode === 'concurrent';

const deployAll = (stage: Stage): Promise<void> => stage.deploy(PROCESSES);

function deployAfter(trouble: string): ChurnEvent {
  return {
    name: `deploy-after-${trouble}`,
    title: `Deploy after that ${trouble}`,
    run: deployAll,
    holdMs: BRIEF,
    pauseGoalMs: () => 1000,
    follows: true,
  };
}

function masterChange(how: 'killed' | 'switched'): ChurnEvent {
  return {
    name: `master-${how}`,
    title: `Master ${how}, then a deploy`,
    run: (stage) =>
      stage.changeMaster(how, async () => {
        // A deploy that began sooner could be what ends the pause.
        await sleep(BROKER_GOAL_MS);
        await deployAll(stage);
      }),
    holdMs: BRIEF,
    pauseGoalMs: () => BROKER_GOAL_MS,
    needs: 'failover',
    slow: true,
  };
}

/** The events in the order they run. `short` restarts less, and kills no member whose locks would have to expire. */
export function churnEvents(short: boolean): ChurnEvent[] {
  const restarts = short ? PROCESSES : 20;
  return [
    {
      name: 'deploy',
      title: `Rolling deploy of ${PROCESSES} members, ${restarts} restarts`,
      run: (stage) => stage.deploy(restarts),
      holdMs: BRIEF,
      pauseGoalMs: () => 1000,
    },
    {
      name: 'kill',
      title: '`kill -9` of a member',
      ...onlyFor(
        ({ mode }) => mode !== 'orderly-lease' && !(short && waitsForLockExpiry(mode)),
        (service) => service.crash(),
      ),
      holdMs: BRIEF,
      pauseGoalMs: ({ mode }) => (waitsForLockExpiry(mode) ? LOCK_EXPIRY_MS : 2000),
    },
    {
      name: 'kill-with-lease',
      title: `\`kill -9\` with \`orderlyLeaseMs\` ${LEASE_MS.toLocaleString('en-US')}`,
      ...onlyFor(
        ({ mode }) => mode === 'orderly-lease',
        (service) => service.crash(LEASE_GOAL_MS),
      ),
      holdMs: BRIEF,
      pauseGoalMs: () => LEASE_GOAL_MS,
      needs: 'lease',
      oursOnly: true,
      slow: true,
    },
    {
      name: 'freeze',
      title: `Member frozen for ${FREEZE_MS / 1000} s`,
      run: (stage) => Promise.all(stage.services.filter(isConcurrent).map((service) => service.freeze(FREEZE_MS))),
      shows: isConcurrent,
      holdMs: BRIEF,
      pauseGoalMs: () => 15_000,
      slow: true,
    },
    {
      name: 'lost-unlock',
      title: 'Lost unlock',
      run: (stage) => stage.onAll((service) => service.loseUnlocks()),
      holdMs: BRIEF,
      pauseGoalMs: () => 5000,
      slow: true,
    },
    {
      name: 'broker-restart',
      title: 'Broker restart',
      run: (stage) => stage.restartBroker('stopServer'),
      holdMs: ROUTE_CHANGE,
      pauseGoalMs: () => BROKER_GOAL_MS,
    },
    deployAfter('restart'),
    {
      name: 'broker-stall',
      title: `Broker stalled for ${STALL_MS / 1000} s`,
      run: (stage) => stage.stallBroker(STALL_MS),
      holdMs: { ours: 5000, java: 5000 },
      pauseGoalMs: () => BROKER_GOAL_MS,
      slow: true,
    },
    { ...deployAfter('stall'), slow: true },
    {
      name: 'broker-crash',
      title: '`kill -9` of a broker',
      run: (stage) => stage.restartBroker('killServer'),
      holdMs: ROUTE_CHANGE,
      pauseGoalMs: () => BROKER_GOAL_MS,
    },
    masterChange('switched'),
    masterChange('killed'),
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
    {
      name: 'mixed',
      title: 'One member on Java, 6 restarts',
      run: async (stage) => {
        // Java has no short lease and no order by key, and all members of a group must agree on them.
        await stage.dismiss(({ mode }) => !javaHas(mode));
        await stage.onAll(async (service) => {
          await service.replace(0, 'java');
          await service.deploy(6);
        });
      },
      holdMs: BRIEF,
      mayRepeat: true,
      oursOnly: true,
      slow: true,
    },
  ];
}

/** The events for groups that pop. A hidden message counts as a pause, and one that is killed stays hidden for its time. */
export function popEvents(short: boolean): ChurnEvent[] {
  const goalsMs = new Map([
    ['deploy', 1000],
    ['kill', POP_INVISIBLE_MS + REVIVE_MS],
    ['broker-restart', undefined],
    ['deploy-after-restart', 1000],
    ['add-running', 10_000],
    ['add-down', 10_000],
  ]);
  return churnEvents(short)
    .filter(({ name }) => goalsMs.has(name))
    .map((event) => ({
      ...event,
      pauseGoalMs: () => goalsMs.get(event.name) ?? Infinity,
      // Acks that a stopping broker no longer takes can come too late.
      ...(event.name === 'broker-restart' && { mayRepeat: true, holdMs: { ours: 20_000, java: 35_000 } }),
      ...(event.name === 'kill' && {
        holdMs: { ours: POP_INVISIBLE_MS + REVIVE_MS, java: POP_INVISIBLE_MS + REVIVE_MS },
      }),
    }));
}

/** The events that a list of names asks for, each with the event that it follows. */
export function selectEvents(events: readonly ChurnEvent[], names: string): ChurnEvent[] {
  const known = events.map(({ name }) => name);
  const wanted: string[] = names.toLowerCase().match(/[^\s,]+/g) ?? [''];
  const unknown = wanted.find((name) => !known.includes(name));
  if (unknown !== undefined) throw new Error(`There is no event "${unknown}", only ${known.join(', ')}.`);
  return events.filter(({ name }, index) => {
    const next = events[index + 1];
    return wanted.includes(name) || (next?.follows && wanted.includes(next.name));
  });
}

/** The promises that one of our services broke. Pauses depend on the machine, and are judged apart. */
export function broken(result: Result, mayRepeat: boolean): string[] {
  const { mode, sent, lost, repeated, allowedRepeats, outOfOrder } = result;
  return [
    sent === 0 && 'was sent nothing',
    lost > 0 && `lost ${lost}`,
    !mayRepeat && repeated > allowedRepeats && `repeated ${repeated} where ${allowedRepeats} may be`,
    isOrderly(mode) && outOfOrder > 0 && `broke the order ${outOfOrder} times`,
  ].flatMap((problem) => (problem ? [`${mode} ${problem}`] : []));
}
