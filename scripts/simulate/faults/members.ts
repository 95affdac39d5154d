import { NARROW_SELECTOR } from '../history';
import type { Mood } from '../listeners';
import type { Stage } from '../stage';
import { seconds } from '../trace';
import type { Group, Place } from '../world';
import type { ConsumerProcess } from '../consumer-process';
import { type Action, alone, type FaultKind, type Target } from './fault';

export const deploy: FaultKind = ({ dice, place }) => {
  const gapMs = dice.between(-1000, 1000);
  return { text: `deploy ${place.name}`, run: ({ fleet }) => fleet.deploy(place, gapMs) };
};

/** Ends the processes of some places, and starts new ones after `forMs`. */
async function replace(stage: Stage, places: readonly Place[], forMs: number, end: () => void): Promise<void> {
  end();
  await stage.scheduler.sleep(forMs);
  for (const place of places) void stage.fleet.fill(place);
}

export const leave: FaultKind = ({ world, dice, place, forMs }) => {
  const places = dice.chance(0.2) ? world.places : [place];
  return {
    text: `stop ${places.map(({ name }) => name).join(', ')} for ${seconds(forMs)}`,
    run: (stage) => replace(stage, places, forMs, () => places.forEach((it) => stage.fleet.current(it)?.stop())),
  };
};

export const kill: FaultKind = ({ world, dice, place, forMs }) => {
  const places = dice.chance(0.2) ? world.places : [place];
  const vanishes = dice.chance(0.3);
  const how = vanishes ? 'switch off, with no close of any socket,' : 'kill';
  return {
    text: `${how} ${places.map(({ name }) => name).join(', ')} for ${seconds(forMs)}`,
    run: (stage) =>
      replace(stage, places, forMs, () => {
        for (const process of places.flatMap((it) => stage.fleet.alive(it))) {
          if (vanishes) for (const link of stage.network.linksOf(process.host)) link.dead = true;
          process.kill();
        }
      }),
  };
};

export const freeze: FaultKind = ({ place, forMs }) => ({
  text: `freeze ${place.name} for ${seconds(forMs)}`,
  run: (stage) =>
    stage.during({ kind: 'cut off', address: place.address }, async () => {
      const thaws = stage.fleet.alive(place).map(({ host }) => host.freeze());
      await stage.scheduler.sleep(forMs);
      for (const thaw of thaws) thaw();
    }),
});

export const restartConsumer: FaultKind = ({ dice, place, group }) => {
  const gapMs = dice.scale(1, 3000);
  return {
    text: `restart only the consumer of ${group.name} in ${place.name}, after ${seconds(gapMs)}`,
    run: ({ fleet, scheduler }) => {
      fleet.current(place)?.restartConsumer(group, gapMs);
      return scheduler.sleep(gapMs);
    },
  };
};

export const listeners: FaultKind = (target) =>
  misbehave(target, target.dice.pick(['slow', 'failing', 'hung']), target.dice.chance(0.5));

export const failingListeners: FaultKind = (target) => misbehave(target, 'failing', false);

/** Calls that hang, and go on when they are told to abort. */
export const stuckListeners: FaultKind = (target) => misbehave(target, 'hung', false);

function misbehave({ dice, group, forMs }: Target, kind: Mood['kind'], obeysSignal: boolean): Action {
  const share = dice.pick([0.05, 0.3, 1]);
  const manner = kind === 'failing' || obeysSignal ? '' : ', and ignore their signal';
  return {
    text: `${share * 100}% of the calls of ${group.name} are ${kind} for ${seconds(forMs)}${manner}`,
    run: async ({ moods, scheduler }) => {
      const mood: Mood = { group: group.name, kind, share, obeysSignal, over: scheduler.sleep(forMs) };
      moods.add(mood);
      await mood.over;
      moods.delete(mood);
    },
  };
}

type Change = Parameters<ConsumerProcess['change']>[1];

/** Makes a change in some of a group's consumers, and undoes it after `forMs`. */
function changeFor(stage: Stage, group: Group, forMs: number, steps: [Change, Change], place?: Place): Promise<void> {
  return alone(stage, group.name, async () => {
    const processes = stage.fleet.alive(place);
    for (const process of processes) process.change(group, steps[0]);
    await stage.scheduler.sleep(forMs);
    for (const process of processes) process.change(group, steps[1]);
  });
}

export const pause: FaultKind = ({ dice, place, group, topic, forMs }) => {
  if (group.style === 'container') return undefined;
  const what = dice.pick([topic, undefined]);
  const steps: [Change, Change] = [(consumer) => consumer.pause(what), (consumer) => consumer.resume(what)];
  return {
    text: `pause ${what ?? 'all'} of ${group.name} in ${place.name} for ${seconds(forMs)}`,
    run: (stage) => changeFor(stage, group, forMs, steps, place),
  };
};

export const resubscribe: FaultKind = ({ dice, group, topic, forMs }) => {
  if (group.style === 'container') return undefined;
  const drops = dice.chance(0.5);
  return {
    text: `${group.name} ${drops ? 'unsubscribes from' : 'narrows its selector for'} ${topic} for ${seconds(forMs)}`,
    run: (stage) => {
      const { history, scheduler } = stage;
      const subscribe =
        (selector: string | undefined): Change =>
        (consumer, member) => {
          member.left.push({ queue: undefined, at: scheduler.now });
          if (selector === undefined) consumer.unsubscribe(topic);
          else consumer.subscribe(topic, selector);
          if (!drops) history.narrowings.push({ member, topic, narrow: selector !== '*', at: scheduler.now });
        };
      return changeFor(stage, group, forMs, [subscribe(drops ? undefined : NARROW_SELECTOR), subscribe('*')]);
    },
  };
};
