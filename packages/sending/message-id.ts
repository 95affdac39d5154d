import { randomHex } from '../support/random';

const HEX = Array.from({ length: 256 }, (_, byte) => byte.toString(16).toUpperCase().padStart(2, '0'));

let origin = '';
let monthStart = 0;
let monthEnd = 0;
let stem = '';
let stemTime = 0;
let counter = 0;

/**
 * A unique id in the Java client's layout: 10 bytes for the sender, the milliseconds since the local month began, and a
 * counter. Apache's tools read the time out of an id to find its message. The sender's bytes are random, since
 * containers share addresses and pids.
 */
export function newMessageId(time: number): string {
  if (time !== stemTime) {
    // The time part is about to repeat, so the sender's part must not.
    if (time < stemTime || time >= monthEnd) {
      const date = new Date(time);
      origin = randomHex(10);
      monthStart = new Date(date.getFullYear(), date.getMonth()).getTime();
      monthEnd = new Date(date.getFullYear(), date.getMonth() + 1).getTime();
    }
    stem = (origin + (time - monthStart).toString(16).padStart(8, '0')).toUpperCase();
    stemTime = time;
  }
  counter = (counter + 1) & 0xffff;
  return stem + (HEX[counter >>> 8] ?? '') + (HEX[counter & 0xff] ?? '');
}
