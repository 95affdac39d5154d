/**
 * The times of a handover. Each member relies on what the others do within them, so they are changed together:
 *
 *   TRUST_MS < LOCK_LIFE_MS                an owner stops before its lock can expire
 *   RENEW_MS < TRUST_MS                    and renews before it has to stop
 *   PRESENCE_RENEW_MS < ANSWER_MS          a running member answers a challenge before its peer checks the answer
 *   FROZEN_MS < DEAD_AFTER_MS              a member whose locks may have been released knows it before it goes on
 *   HOLDERS_FIRST_MS < SETTLE_MS           after a restart, owners have their locks again before any queue moves
 *   ROUTE_INTERVAL_MS < NEW_MASTER_MS      every running member finds a new master before it is taken for absent
 *   HAND_BACK_MS < HANDOVER_SLACK_MS       the last commit and the unlock still come before the next owner stops waiting
 */

/** A broker keeps a lock for this long. */
export const LOCK_LIFE_MS = 60_000;
/** How long a lock is trusted after it was asked for: half of its life, as in Java. */
const TRUST_MS = 30_000;
export const RENEW_MS = 20_000;

/** How often a member renews its presence lock. */
export const PRESENCE_RENEW_MS = 2000;
/** How long a member gets to take its presence lock again, after a peer has released it as a challenge. */
export const ANSWER_MS = 3000;
/** How long a listed member may be without its presence lock before its queue locks are released. */
export const DEAD_AFTER_MS = 4000;
/** A member whose event loop has not run for this long confirms its locks before it goes on. */
export const FROZEN_MS = 3000;
/** How long a member that is not orderly holds its messages back while it confirms its locks. */
export const CONFIRM_WAIT_MS = 2000;

/** A restarted or new master has no locks. Their holders get this long to take them again and store their offsets. */
export const HOLDERS_FIRST_MS = 1000;
/** How long they get on a new master: one that is demoted may go on serving them until they next read the route. */
export const NEW_MASTER_MS = 5000;
/** Routes and members are read this often, since notices may be lost and new queues are not announced. */
export const ROUTE_INTERVAL_MS = 4000;
/** The same where a broker has slaves, since a planned switch of its master shows nowhere else. */
export const REPLICATED_ROUTE_INTERVAL_MS = 1500;
/** After a reconnect the broker may have restarted, and lists only the members that have found it again so far. */
export const SETTLE_MS = 1500;
/** A proxy that has just started lists the members of other proxies only from their next heartbeat. */
export const PROXY_SETTLE_MS = 35_000;
/** How long a member that has lost its connection gets to come back before its locks are released. */
export const ABSENCE_GRACE_MS = 700;
/** How long the only member of a group waits for a lock whose holder is unknown. */
export const ALONE_MS = 3000;
/** What the next owner allows, beyond `drainTimeoutMs`, for the last commit and the unlock. */
export const HANDOVER_SLACK_MS = 5000;
/** How long the unfinished messages of a queue that is being left may take to reach the retry topic. */
export const HAND_BACK_MS = 2000;
/** In a shutdown: how long an aborted orderly listener gets to return before its lock is left to expire. */
export const ABORT_GRACE_MS = 500;

/** The lock times of one consumer. */
export interface LockTimes {
  readonly renewMs: number;
  readonly trustMs: number;
  /** How long a member must have been gone before a peer releases its locks. Undefined if they are left to expire. */
  readonly releaseAfterMs: number | undefined;
}

/** With `orderlyLeaseMs`, an owner stops a quarter of the lease before a peer may release its lock. */
export function lockTimes(orderly: boolean, leaseMs: number | undefined): LockTimes {
  if (leaseMs !== undefined) return { renewMs: leaseMs / 4, trustMs: leaseMs * 0.75, releaseAfterMs: leaseMs };
  return { renewMs: RENEW_MS, trustMs: TRUST_MS, releaseAfterMs: orderly ? undefined : ABSENCE_GRACE_MS };
}
