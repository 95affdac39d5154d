/** The times that docs/guarantees.md promises. */
export const Limit = {
  /** Finished work is committed within this time. */
  commitMs: 1000,
  /** How long a member that leaves a queue tries to hand its unfinished messages back. */
  handBackMs: 2000,
  /** A member that is cut off for less than this keeps its queues. */
  absenceMs: 700,
  /** Once the faults are over, every queue is read within this time, unless it waits for an orderly lock. */
  recoveryMs: 15_000,
  /** A broker's lock lasts this long, and a member trusts it for half of that. */
  lockMs: 60_000,
  /** What the next owner may take to notice that a lock or lease has run out. */
  takeoverMs: 2000,
  /** The longest pause in a deploy. */
  deployMs: 1000,
  /** The longest pause in a deploy that loses an unlock. */
  lostUnlockMs: 5000,
  /** How long a member may wait for a request or a dial that a trouble has swallowed. */
  requestMs: 3000,
  /** A request's timeout, and then the time to connect, lock and commit again. */
  reconnectMs: 5000,
  /** The round trips of a handover or commit at the largest latency that is drawn. The page's times are on loopback. */
  roundTripsMs: 500,
} as const;
