import type { Dice } from '../dice';
import type { World } from '../world';
import type { Action } from './fault';

/** A change of members on a healthy cluster. State that a fault has left wrong often shows only then. */
export function drawFinale({ places }: World, dice: Dice): Action {
  const [place, gapMs] = [dice.pick(places), dice.between(-1000, 1000)];
  const kind = dice.pick(places.length > 1 ? ['leave', 'leave', 'deploy', 'roll'] : ['deploy']);
  if (kind === 'deploy') return { text: `deploy ${place.name}`, run: ({ fleet }) => fleet.deploy(place, gapMs) };
  if (kind === 'leave') {
    return { text: `${place.name} leaves`, run: ({ fleet }) => Promise.resolve(fleet.current(place)?.stop()) };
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
