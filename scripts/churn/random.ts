import { createHash } from 'node:crypto';

/** Gives whole numbers from 0 up to, but not including, its argument. */
export type Random = (below: number) => number;

/** The same seed gives the same series. Each group has its own, so that timing cannot change who draws what. */
export function seeded(seed: string): Random {
  let drawn = 0;
  return (below) => createHash('sha256').update(`${seed} ${drawn++}`).digest().readUInt32BE() % below;
}
