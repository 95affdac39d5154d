import { type History, type Member, nameOf, type Violation } from '../history';
import { seconds } from '../trace';
import type { Group } from '../world';
import { endOf, type Reading, touches, troublesOf } from './facts';
import { Limit } from './limits';

/** By when, after the faults, a group must be reading every queue. */
export function recoveredBy(history: History, group: Group): number {
  const members = group.orderly && !group.broadcast ? history.members.filter((it) => it.group === group) : [];
  const freeAt = (member: Member): number => {
    // A lease counts from when the peers know that the member is gone.
    const unseenMs = group.orderlyLeaseMs !== undefined && history.ghosts.has(member.name) ? Limit.recoveryMs : 0;
    return abandonedAt(history, member) + unseenMs + (group.orderlyLeaseMs ?? Limit.lockMs);
  };
  return Math.max(
    history.calmAt + Limit.recoveryMs,
    ...members.map((member) => freeAt(member) + Limit.takeoverMs + Limit.roundTripsMs),
  );
}

/** If a member has ended without being able to unlock: the last moment at which it may have renewed a lock. */
function abandonedAt(history: History, member: Member): number {
  const { endedAt, stoppingAt, killed } = member;
  if (endedAt > history.finale.at || endedAt === Infinity) return -Infinity;
  const troubles = troublesOf(history, member).filter((it) => touches(it, Math.min(stoppingAt, endedAt), endedAt));
  const callLivesOn = history.deliveries.some((it) => it.member === member && it.endedAt > endedAt);
  if (!killed && !callLivesOn && troubles.length === 0) return -Infinity;
  return Math.max(endedAt, ...troubles.map(({ to }) => Math.min(to, history.calmAt)));
}

/** Every message is finished, and once the faults are over, within the documented pause. */
export function* checkPauses(reading: Reading): Generator<Violation> {
  const { history, group, reader, members } = reading;
  const { calmAt, finale, closedAt } = history;
  const recoveredAt = Math.min(recoveredBy(history, group), finale.at);
  const stayers = members.filter(({ stoppingAt, killed }) => !killed && stoppingAt >= closedAt);
  // A group with one member has none for a moment in a deploy, and none from then on if that one leaves.
  const mannedAt = Math.min(...stayers.map(({ createdAt }) => createdAt));
  const promptMs = Limit.deployMs + Limit.roundTripsMs;
  for (const copy of reading.owed) {
    const { storedAt } = copy;
    const dueAt =
      storedAt + promptMs < finale.at
        ? Math.max(recoveredAt, storedAt + promptMs)
        : Math.max(storedAt, finale.at, mannedAt) + finale.pauseMs + Limit.roundTripsMs;
    const finishedAt = reading.finishedAt(copy.key);
    if (finishedAt <= dueAt || dueAt > closedAt || !reading.survives(copy)) continue;
    const passed = reading.byQueue.get(copy.queue)?.some((it) => it.copy.storedAt > storedAt && endOf(it) < closedAt);
    const fate = finishedAt === Infinity ? 'never finished it' : `finished it at ${seconds(finishedAt)}`;
    const since = `The faults ended at ${seconds(calmAt)}`;
    yield {
      check: finishedAt === Infinity && passed ? 'lost' : 'pause',
      at: dueAt,
      group: group.name,
      text: `${nameOf(copy)} was stored at ${seconds(storedAt)}, and ${reader} ${fate}. ${since}.`,
    };
  }
}
