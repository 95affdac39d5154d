import type { Dice } from '../dice';
import type { Stage } from '../stage';
import type { Group, Place, World } from '../world';

/** Something that goes wrong. All its details are drawn beforehand, so that others can be left out around it. */
export interface Action {
  readonly text: string;
  /** Resolves when the fault is over. */
  readonly run: (stage: Stage) => Promise<unknown>;
}

export interface Fault extends Action {
  readonly number: number;
  readonly at: number;
}

/** What a fault is to hit. Faults that overlap mostly share these, as that is where the rare cases are. */
export interface Target {
  readonly world: World;
  readonly dice: Dice;
  readonly place: Place;
  readonly brokerName: string;
  /** One of the place's groups, and one of that group's topics. */
  readonly group: Group;
  readonly topic: string;
  readonly forMs: number;
}

/** Draws one kind of fault, or nothing if the world has no room for it. */
export type FaultKind = (target: Target) => Action | undefined;

/** Runs `action` unless another fault is changing the same thing. */
export async function alone(stage: Stage, subject: string, action: () => Promise<unknown>): Promise<void> {
  if (stage.busy.has(subject)) {
    stage.trace.tell('fault', `is skipped, as another one has ${subject}`);
    return;
  }
  stage.busy.add(subject);
  await action();
  stage.busy.delete(subject);
}
