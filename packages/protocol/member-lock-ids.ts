/** The queue ids of the locks that stand for a group's members. Every release must agree on them, or a deploy would mix two schemes. */
import { javaHash } from './selector';

const FIRST_SEAT = 1_000_000;
const SEATS = 128;
const SEATS_PER_MEMBER = 8;
const FIRST_PRESENCE = 2 ** 30;

/** Every seat of a group. */
export const ALL_SEATS = Array.from({ length: SEATS + SEATS_PER_MEMBER }, (_, index) => FIRST_SEAT + index);

/** The seats that a member may take, in the order in which it tries them. */
export function seatsOf(clientId: string): number[] {
  const first = (javaHash(clientId) >>> 0) % SEATS;
  return ALL_SEATS.slice(first, first + SEATS_PER_MEMBER);
}

/** The name under which the member in a seat locks its queues. */
export function nameOfSeat(seat: number): string {
  return `seat-${seat - FIRST_SEAT}`;
}

export function presenceOf(clientId: string): number {
  return FIRST_PRESENCE + ((javaHash(clientId) >>> 0) % FIRST_PRESENCE);
}

export function standsForMember(queueId: number): boolean {
  return queueId >= FIRST_SEAT;
}
