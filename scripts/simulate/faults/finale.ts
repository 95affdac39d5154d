import { RequestCode, type SeenRequest } from '../../../test-broker';
import { Limit } from '../checks/limits';
import type { Dice } from '../dice';
import type { World } from '../world';
import type { Action } from './fault';

export interface Finale extends Action {
  /** The longest that it may hold up a queue. */
  readonly pauseMs: number;
}

/** A change of members on a healthy cluster. State that a fault has left wrong often shows only then. */
export function drawFinale(world: World, dice: Dice): Finale {
  const change = drawChange(world, dice);
  if (dice.chance(0.85)) return { ...change, pauseMs: Limit.deployMs };
  return {
    text: `${change.text}, and the first unlock of a queue is lost`,
    pauseMs: Limit.lostUnlockMs,
    run: (stage) => {
      const isUnlock = ({ code, body }: SeenRequest): boolean =>
        code === RequestCode.UNLOCK_BATCH_MQ && Object.keys(world.topics).some((topic) => body.includes(`"${topic}"`));
      stage.cluster.interceptOnce(isUnlock, ({ drop }) => drop());
      return change.run(stage);
    },
  };
}

function drawChange({ places }: World, dice: Dice): Action {
  const [place, gapMs] = [dice.pick(places), dice.between(-1000, 1000)];
  const kind = dice.pick(places.length > 1 ? ['leave', 'shrink', 'shrink', 'shrink', 'deploy', 'roll'] : ['deploy']);
  if (kind === 'deploy') return { text: `deploy ${place.name}`, run: ({ fleet }) => fleet.deploy(place, gapMs) };
  if (kind === 'leave') {
    return { text: `${place.name} leaves`, run: ({ fleet }) => Promise.resolve(fleet.current(place)?.stop()) };
  }
  if (kind === 'shrink') {
    // The one that stays has to take queues on every broker, also on those that it has not used since the faults.
    return {
      text: `every place but ${place.name} leaves`,
      run: async ({ fleet, scheduler }) => {
        for (const other of places.filter((it) => it !== place)) {
          fleet.current(other)?.stop();
          await scheduler.sleep(Math.abs(gapMs));
        }
      },
    };
  }
  return {
    text: 'deploy every place in turn',
    run: async ({ fleet, scheduler }) => {
      for (const next of places) {
        await fleet.deploy(next, gapMs);
        await scheduler.sleep(1500);
      }
    },
  };
}
