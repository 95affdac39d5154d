/** What is known when a stored offset is read back. */
export interface OffsetEvidence {
  /** The offset that was read. */
  readonly found: number | undefined;
  /** The offset that the store was last known to hold. */
  readonly known: number | undefined;
  /** Our last write, which the broker may have stored even if the request failed. */
  readonly written: number | undefined;
  /** The highest offset that the store has held during this ownership, as far as we know. */
  readonly highest: number;
  /** How far we have consumed. */
  readonly position: number;
  /** Set if the broker may have lost recent commits: how far back that can go. */
  readonly crashFloor: number | undefined;
  /** Set if another member's write may have arrived late: how far back that can go. */
  readonly lateWriteFloor: number | undefined;
}

/**
 * Says who has stored an offset that we did not expect.
 * - `nobody`: it is ours, an old copy of ours or a late write. Ours is written again.
 * - `peer`: another member has had the queue and gone further. We go on from there.
 * - `operator`: the group was reset. We go on from there, and report it.
 */
export function authorOf(evidence: OffsetEvidence): 'nobody' | 'peer' | 'operator' {
  const { found, known, written, highest, position, crashFloor, lateWriteFloor } = evidence;
  if (found === undefined || known === undefined || found === known || found === written) return 'nobody';
  const floor = Math.min(crashFloor ?? Infinity, lateWriteFloor ?? Infinity);
  if (found < known) return found >= floor ? 'nobody' : 'operator';
  // After a seek or reset backwards, a crash brings back a higher offset of our own.
  if (found <= position || (crashFloor !== undefined && found <= highest)) return 'nobody';
  return floor < Infinity ? 'peer' : 'operator';
}
