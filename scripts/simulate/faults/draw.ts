import type { Dice } from '../dice';
import { seconds } from '../trace';
import type { World } from '../world';
import type { Fault, FaultKind, Target } from './fault';
import * as links from './links';
import * as members from './members';
import * as operator from './operator';
import * as servers from './servers';

/** Has one fault strike while another lasts, for overlaps that chance alone would seldom bring. */
function amid(lasting: FaultKind, sudden: FaultKind): FaultKind {
  return (target) => {
    const afterMs = target.dice.between(300, 1500);
    // It also outlasts a drain that begins as the other fault ends, such as when a member comes back.
    const forMs = target.forMs + afterMs + target.group.drainTimeoutMs + 5000;
    const [first, second] = [lasting({ ...target, forMs }), sudden(target)];
    if (!first || !second) return first;
    return {
      text: `${first.text}; after ${seconds(afterMs)}, ${second.text}`,
      run: async (stage) => {
        await Promise.all([first.run(stage), stage.scheduler.sleep(afterMs).then(() => second.run(stage))]);
      },
    };
  };
}

/** The families of faults. A kind that is listed twice is drawn twice as often. */
const FAMILIES: readonly (readonly FaultKind[])[] = [
  [members.deploy, members.deploy, members.leave, members.restartConsumer],
  [members.kill, members.freeze],
  [members.listeners, members.listeners, members.listeners, members.pause, members.resubscribe],
  [servers.restart, servers.restart, servers.crash, servers.stall, servers.switchMaster],
  [servers.restart, servers.crash, servers.stall, servers.switchMaster, servers.nameServers],
  [links.cut, links.cut, links.silence, links.partition, links.oneWay, links.slowLink],
  [links.requests],
  [
    ...[members.deploy, members.leave, links.cut, links.partition].map((sudden) => amid(members.listeners, sudden)),
    ...[members.deploy, members.leave].map((sudden) => amid(members.stuckListeners, sudden)),
    amid(members.failingListeners, servers.fullDisk),
  ],
  [operator.resize, operator.reset, operator.recreate],
];

/**
 * Draws bursts of faults that overlap. Each run has only some of the families, since a run with everything at once
 * has a listed cause for almost any repeat.
 */
export function drawFaults(world: World, dice: Dice): Fault[] {
  const families = dice.some(FAMILIES, dice.pick([0.25, 0.5, 0.8]));
  const drawn: Omit<Fault, 'number'>[] = [];
  let at = dice.pick([0, 2000, 6000, 14_000]);
  for (let bursts = dice.between(1, 3); bursts > 0; bursts--) {
    const [focus, spreadMs] = [drawTarget(world, dice), dice.pick([30, 1000, 5000])];
    for (let count = dice.between(1, 5); count > 0; count--) {
      const other = drawTarget(world, dice);
      const target = dice.chance(0.65) ? { ...focus, forMs: other.forMs } : other;
      const action = dice.pick(dice.pick(families))(target);
      if (action) drawn.push({ ...action, at: at + dice.between(0, spreadMs) });
    }
    at += dice.between(2000, 15_000);
  }
  return drawn.sort((a, b) => a.at - b.at).map((fault, index) => ({ ...fault, number: index + 1 }));
}

function drawTarget(world: World, dice: Dice): Target {
  const place = dice.pick(world.places);
  const group = dice.pick(place.groups);
  // A few faults outlast a lock, or a broker's memory of a member.
  const forMs = dice.chance(0.03) ? dice.between(30_000, 140_000) : dice.scale(300, 25_000);
  return { world, dice, place, group, topic: dice.pick(group.topics), brokerName: dice.pick(world.brokerNames), forMs };
}
