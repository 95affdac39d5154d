import type { MessageQueue } from '../../packages';
import { queueKey } from '../../packages/protocol/message-queue';
import { deadLetterTopicOf, retryTopicOf } from '../../packages/protocol/names';
import { judge } from './checks';
import { Limit } from './checks/limits';
import { recoveredBy } from './checks/pauses';
import { checkMemory, complaintsAbout } from './checks/status';
import { Dice } from './dice';
import { drawFaults } from './faults/draw';
import type { Fault } from './faults/fault';
import { drawFinale, type Finale } from './faults/finale';
import { PROBE, type Violation } from './history';
import type { Programs } from './machine/build';
import type { Link } from './machine/network';
import { produce } from './producer-process';
import { Stage } from './stage';
import type { Moment } from './trace';
import { transact } from './transactions';
import { drawWorld, type Group, sendsBack, type World } from './world';

const WATCH_MS = 1000;
/** How long a run goes on after the finale's pause, to see that the group stays well. */
const AFTERMATH_MS = 4000;
/** Longer than any drain, and any request that may follow it. */
const SHUTDOWN_MS = 30_000;

export interface RunOptions {
  readonly seed: number;
  /** The numbers of the faults to keep. Default: all that the seed draws. */
  readonly only?: readonly number[] | undefined;
  /** Whose verbose trace to print. */
  readonly shown?: readonly string[] | undefined;
}

export interface Outcome {
  readonly world: World;
  readonly faults: readonly Fault[];
  readonly violations: readonly Violation[];
  readonly timeline: readonly Moment[];
  readonly digest: string;
  readonly simulatedMs: number;
  readonly deliveries: number;
}

/** Plays one seed: a world, its faults, a calm, a change of members, and a shutdown. */
export async function run(programs: Programs, { seed, only, shown = [] }: RunOptions): Promise<Outcome> {
  const dice = new Dice(String(seed));
  const world = drawWorld(dice.fork('world'));
  const faults = drawFaults(world, dice.fork('faults')).filter(({ number }) => only?.includes(number) ?? true);
  const stage = new Stage(programs, world, dice, shown);
  const { scheduler, history, trace } = stage;
  let violations: Violation[];
  try {
    await scheduler.play(() => play(stage, faults, drawFinale(world, dice.fork('finale'))));
    violations = judge(history);
  } catch (error) {
    stage.report('error', `Nothing handled this: ${error instanceof Error ? String(error.stack) : String(error)}`);
    violations = history.violations;
  }
  const { timeline } = trace;
  const [simulatedMs, deliveries] = [scheduler.now, history.deliveries.length];
  return { world, faults, violations, timeline, digest: trace.digest(), simulatedMs, deliveries };
}

async function play(stage: Stage, faults: readonly Fault[], finale: Finale): Promise<void> {
  const { world, scheduler, history, trace, fleet } = stage;
  await stage.startCluster();
  for (const topic of Object.keys(world.topics)) {
    for (let index = 0; index < world.backlog; index++) {
      stage.cluster.publish({ topic, body: stage.bodyFor(`old-${topic}-${index}`) });
    }
  }
  const producing = produce(stage);
  const transacting = transact(stage);
  for (const place of world.places) void fleet.fill(place);
  void watch(stage);

  const inflict = async ({ number, at, text, run: act }: Fault): Promise<void> => {
    await scheduler.sleep(at);
    trace.tell(`fault ${number}`, text);
    await act(stage);
  };
  await Promise.all([scheduler.sleep(WATCH_MS), ...faults.map(inflict)]);
  history.calmAt = scheduler.now;
  trace.tell('calm', 'the faults are over');
  await scheduler.sleep(Limit.recoveryMs);
  await Promise.all(world.groups.map((group) => awaitRecovery(stage, group)));

  // A broker still lists a member on a connection whose end it has missed, and peers need time to find that out.
  history.finale = { at: scheduler.now, pauseMs: halfOpen(stage).length > 0 ? Limit.recoveryMs : finale.pauseMs };
  trace.tell('finale', finale.text);
  await finale.run(stage);
  await scheduler.sleep(history.finale.pauseMs + AFTERMATH_MS);
  for (const group of world.groups) reportStatus(stage, group);

  await close(stage, producing, transacting);
}

const halfOpen = ({ network }: Stage): Link[] =>
  network.links().filter(({ dead, server }) => dead && server?.destroyed === false);

/** The queues of the topics, and of the retry topics that are read. A group's first start creates its retry topic. */
function queuesInUse(stage: Stage): MessageQueue[] {
  const started = stage.history.members.filter(({ group, startedAt }) => sendsBack(group) && startedAt !== Infinity);
  const topics = new Set([...Object.keys(stage.world.topics), ...started.map(({ group }) => retryTopicOf(group.name))]);
  return [...topics].flatMap((topic) => stage.queuesOf(topic));
}

/** Checks memory all along. After the faults it also puts a message in every queue, so that any pause shows. */
async function watch(stage: Stage): Promise<void> {
  const { scheduler, history } = stage;
  for (let round = 0; history.closedAt === Infinity; round++) {
    checkMemory(stage);
    for (const { host } of halfOpen(stage)) if (host.ended) history.ghosts.add(host.name);
    for (const queue of history.calmAt === Infinity ? [] : queuesInUse(stage)) {
      stage.cluster.publish({ ...queue, body: stage.bodyFor(`${PROBE}-${queueKey(queue)}-${round}`) });
    }
    await scheduler.sleep(WATCH_MS);
  }
}

/** Waits while an orderly group may still be waiting for a lock, and then demands that it is well. */
async function awaitRecovery(stage: Stage, group: Group): Promise<void> {
  const { scheduler, history } = stage;
  const dueAt = recoveredBy(history, group);
  if (scheduler.now < dueAt) {
    while (scheduler.now < dueAt && complaintsAbout(stage, group).length > 0) await scheduler.sleep(WATCH_MS);
    // Its backlog is to be gone before the finale.
    await scheduler.sleep(Limit.takeoverMs);
  }
  reportStatus(stage, group);
}

function reportStatus(stage: Stage, group: Group): void {
  for (const complaint of complaintsAbout(stage, group)) stage.report('status', complaint, group.name);
}

async function close(stage: Stage, producing: Promise<void>, transacting: Promise<void>): Promise<void> {
  const { world, scheduler, history, fleet } = stage;
  history.closedAt = scheduler.now;
  const processes = fleet.alive();
  for (const process of processes) process.stop();
  const exits = Promise.all([producing, ...processes.map(({ ended }) => ended)]);
  if (!(await Promise.race([exits, scheduler.sleep(SHUTDOWN_MS)]))) {
    const names = fleet.alive().map(({ host }) => host.name);
    stage.report('leftover', `The shutdown of ${names.join(', ') || 'the producer'} has not resolved.`);
  }
  const topics = Object.keys(world.topics);
  for (const queue of queuesInUse(stage)) history.queues.add(queueKey(queue));
  const ownTopics = world.groups.flatMap(({ name }) => [retryTopicOf(name), deadLetterTopicOf(name)]);
  for (const topic of [...topics, ...ownTopics]) stage.noteRecords(topic);
  await transacting;
  await stage.cluster.stop();
}
