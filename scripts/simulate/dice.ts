import { createHash } from 'node:crypto';
import { uniformFloat32 } from 'pure-rand/distribution/uniformFloat32';
import { xoroshiro128plusFromState } from 'pure-rand/generator/xoroshiro128plus';
import type { RandomGenerator } from 'pure-rand/types/RandomGenerator';

/** A series of draws that depends only on its name. */
export class Dice {
  readonly #name: string;
  readonly #generator: RandomGenerator;

  constructor(name: string) {
    const hash = createHash('sha256').update(name).digest();
    this.#name = name;
    this.#generator = xoroshiro128plusFromState([0, 4, 8, 12].map((at) => hash.readInt32BE(at)));
  }

  /** A series of its own, so that leaving out one fault changes few other draws. */
  fork(name: string): Dice {
    return new Dice(`${this.#name}/${name}`);
  }

  fraction(): number {
    return uniformFloat32(this.#generator);
  }

  chance(probability: number): boolean {
    return this.fraction() < probability;
  }

  /** A whole number from `min` to `max`, both included. */
  between(min: number, max: number): number {
    return min + Math.floor(this.fraction() * (max - min + 1));
  }

  /** Like `between`, but 10 to 100 is as likely as 100 to 1,000. */
  scale(min: number, max: number): number {
    return Math.round(min * (max / min) ** this.fraction());
  }

  pick<const T>(choices: readonly T[]): T {
    return choices[this.between(0, choices.length - 1)] as T;
  }

  /** Each of `choices` with this probability, and at least one. */
  some<T>(choices: readonly T[], probability: number): T[] {
    const chosen = choices.filter(() => this.chance(probability));
    return chosen.length > 0 ? chosen : [this.pick(choices)];
  }
}
