import { platform } from './platform';

export const { random, randomHex } = platform;

/** A whole number from 0 up to but not including `limit`. */
export function randomBelow(limit: number): number {
  return Math.floor(random() * limit);
}
