import { retryTopicOf } from '../../../packages/protocol/names';
import { type Commit, type Delivery, type Member, nameOf, type Trouble, type Violation } from '../history';
import { seconds } from '../trace';
import { sendsBack } from '../world';
import { endOf, groupBy, type Reading, timedOut, touches, troublesOf } from './facts';
import { Limit } from './limits';

/** A reset reaches a queue's owner with the answer to a pull, which a broker may hold this long. */
const RESET_REACH_MS = 25_000;

/** One record that was delivered twice running, and what was going on around the first time. */
interface Repeat {
  readonly reading: Reading;
  readonly first: Delivery;
  readonly again: Delivery;
  /** The first member's messages of that queue that the offset had to pass, up to this one, and when it could. */
  readonly blockers: readonly { readonly delivery: Delivery; readonly settledAt: number }[];
  /** The troubles with the queue's broker that put off the commit, or undid it. */
  readonly troubles: readonly Trouble[];
  /** By when the message should have been committed for good. */
  readonly safeAt: number;
}

/** The rows of "When a message can repeat" in docs/guarantees.md, and the retries and resets named above them. */
const CAUSES: Readonly<Record<string, (repeat: Repeat) => boolean>> = {
  'a retry in place': ({ first }) => !sendsBack(first.member.group) && (first.outcome === 'failed' || timedOut(first)),

  'a refused send-back': ({ reading, first }) => sendBackMayHaveFailed(reading, first),

  'a reset': ({ reading: { history, reader }, first, again, safeAt }) =>
    history.resets.some(
      ({ reader: group, queue, offset, at }) =>
        group === reader &&
        queue === first.copy.queue &&
        offset <= first.copy.offset &&
        at <= again.startedAt &&
        first.startedAt <= Math.max(at + RESET_REACH_MS, ...troublesSince(history.troubles, at, safeAt)),
    ),

  'a topic that was created again': ({ reading, first, again }) =>
    reading.wentBack(first.copy, first.startedAt, again.startedAt),

  'a crash': ({ first: { member }, again, safeAt }) =>
    member.killed && member.endedAt <= Math.min(safeAt, again.startedAt),

  'a list of finished messages that was lost before the offset had passed them': (repeat) => {
    const { reading, first, again, safeAt, troubles } = repeat;
    const [from, to] = [first.startedAt, Math.min(safeAt, again.startedAt)];
    const hasLostIt = (member: Member): boolean =>
      (member.killed && member.endedAt >= from && member.endedAt <= to) ||
      wasCutOff(reading, member, from, to) ||
      departures(member, first.copy.queue).some((at) => {
        const handedOnAt = Math.min(at + reading.group.drainTimeoutMs, drainedAt(reading, member, at)) + Limit.deployMs;
        const own = troublesOf(reading.history, member, first.copy.brokerName);
        return at <= to && handedOnAt >= from && own.some((trouble) => touches(trouble, at, handedOnAt));
      });
    return reading.group.byKey && (reading.members.some(hasLostIt) || troubles.some((it) => it.forgetsMs));
  },

  'a call that outlasted the drain': ({ reading, first, again, blockers }) =>
    blockers.some(({ delivery }) => {
      const { drainTimeoutMs } = reading.group;
      const leftAt = departures(first.member, first.copy.queue).find(
        (at) => at >= delivery.startedAt && at + drainTimeoutMs <= Math.min(endOf(delivery), again.startedAt),
      );
      return leftAt !== undefined && (delivery === first || !mustHandBack(reading, delivery, leftAt + drainTimeoutMs));
    }),

  'a local retry as the queue was left': ({ first, again, blockers }) =>
    blockers.some(
      ({ delivery, settledAt }) =>
        (delivery.outcome === 'failed' || timedOut(delivery)) &&
        settledAt > endOf(delivery) &&
        departures(first.member, first.copy.queue).some(
          (at) => at >= delivery.startedAt && at <= Math.min(settledAt, again.startedAt),
        ),
    ),

  'a member that was cut off from its peers': ({ reading, first, again, safeAt }) =>
    !reading.group.broadcast &&
    (wasCutOff(reading, first.member, first.startedAt, Math.min(safeAt, again.startedAt)) ||
      wasCutOff(reading, again.member, Math.min(first.startedAt, again.startedAt), again.startedAt)),

  'a change of owner while the master was away': ({ reading, first, again, troubles }) =>
    !reading.group.broadcast &&
    troubles.some((trouble) => {
      const { drainTimeoutMs } = reading.group;
      const isHit = (member: Member): boolean =>
        departures(member, first.copy.queue).some((at) => {
          const handedOnAt = Math.min(at + drainTimeoutMs, drainedAt(reading, member, at)) + Limit.deployMs;
          return at <= again.startedAt && touches(trouble, at, handedOnAt + Limit.roundTripsMs);
        });
      const isUnattended = !reading.members.some(
        (it) => it.startedAt <= trouble.from && it.stoppingAt > trouble.from && it.endedAt > trouble.from,
      );
      return trouble.kind === 'broker' ? reading.members.some(isHit) || isUnattended : isHit(first.member);
    }),

  'a broker that forgot offsets while the queue waited for a dead or frozen member': ({ reading, first, troubles }) =>
    troubles.some(
      ({ kind, from }) =>
        kind === 'broker' &&
        departures(first.member, first.copy.queue).some((at) => at >= first.startedAt && at <= from) &&
        reading.members.some(
          (it) =>
            (it.killed && it.endedAt <= from && from <= recoveredFrom(reading, it)) ||
            wasCutOff(reading, it, from, from),
        ) &&
        !reading.history.commits.some(
          ({ reader, queue, at }) =>
            reader === reading.reader && queue === first.copy.queue && at > from && at < from + Limit.commitMs,
        ),
    ),
};

/** When the troubles of this time had all been recovered from. */
function troublesSince(troubles: readonly Trouble[], from: number, to: number): number[] {
  return troubles.filter((trouble) => touches(trouble, from, to)).map((trouble) => trouble.to + Limit.reconnectMs);
}

/** The times at which a member began to give up a queue. */
function departures({ left, stoppingAt, endedAt }: Member, queue: string): number[] {
  const times = left.filter((it) => (it.queue ?? queue) === queue).map(({ at }) => at);
  return [...times, Math.min(stoppingAt, endedAt)];
}

/** When the calls that a member had running at a time had all ended. */
function drainedAt({ deliveries }: Reading, member: Member, at: number): number {
  return Math.max(at, ...deliveries.filter((it) => it.member === member && it.startedAt <= at).map(endOf));
}

function wasCutOff({ history, members }: Reading, member: Member, from: number, to: number): boolean {
  return troublesOf(history, member).some(
    (trouble) =>
      trouble.kind === 'cut off' &&
      trouble.to - trouble.from > Limit.absenceMs &&
      touches(trouble, from, to) &&
      members.some((peer) => peer !== member && touches(trouble, peer.createdAt, peer.endedAt)),
  );
}

/** When a delivery's message was handed back, if it was. */
function sentBackAt(delivery: Delivery): number {
  const { startedAt, outcome, endedAt, abortedAt, member } = delivery;
  if (timedOut(delivery))
    return Math.min(endOf(delivery), Math.max(abortedAt, startedAt + member.group.consumeTimeoutMs));
  return outcome === 'failed' ? Math.min(endedAt, abortedAt) : abortedAt;
}

function sendBackMayHaveFailed({ history }: Reading, delivery: Delivery): boolean {
  const at = sentBackAt(delivery);
  const troubles = troublesOf(history, delivery.member, delivery.copy.brokerName);
  return at !== Infinity && troubles.some((trouble) => touches(trouble, at, at + Limit.roundTripsMs));
}

/** Whether nothing kept a member from handing back a message that was unfinished at a time, and committing past it. */
function mustHandBack({ history, group }: Reading, { member, copy }: Delivery, at: number): boolean {
  const troubles = troublesOf(history, member, copy.brokerName);
  return sendsBack(group) && !troubles.some((trouble) => touches(trouble, at, at + Limit.handBackMs));
}

/** From when its member's offset could pass a message, following its retries in place. */
function settledAt(reading: Reading, delivery: Delivery): number {
  const { member, copy, outcome, endedAt } = delivery;
  if (outcome === 'done' && !timedOut(delivery)) return endedAt;
  if (outcome === undefined && !timedOut(delivery)) return Infinity;
  const all = reading.byCopy.get(copy.id) ?? [];
  const next = all[all.indexOf(delivery) + 1];
  if (sendsBack(member.group) && !(next && sendBackMayHaveFailed(reading, delivery))) return sentBackAt(delivery);
  if (next) return next.member === member ? settledAt(reading, next) : Infinity;
  return (
    reading.deadLetters.get(copy.key)?.findLast(({ storedAt }) => storedAt >= delivery.startedAt)?.storedAt ?? Infinity
  );
}

/** When a commit first passed a delivery. With order by key it may wait for messages that no call has had yet. */
function passedAt({ history, reader }: Reading, { copy, startedAt }: Delivery): number {
  const passes = (it: Commit): boolean => it.reader === reader && it.queue === copy.queue && it.offset > copy.offset;
  return history.commits.find((it) => it.at >= startedAt && passes(it))?.at ?? Infinity;
}

function examine(reading: Reading, first: Delivery, again: Delivery): Repeat {
  const { member, copy, startedAt } = first;
  const latest = new Map<string, Delivery>();
  for (const delivery of reading.byQueue.get(copy.queue) ?? []) {
    // With order by key, an unfinished message is no cause for repeating others at a handover.
    if (reading.group.byKey) break;
    if (delivery.startedAt <= startedAt && delivery.copy.offset < copy.offset) latest.set(delivery.copy.id, delivery);
  }
  const blockers = [...latest.values(), first]
    .filter((delivery) => delivery.member === member)
    .map((delivery) => ({ delivery, settledAt: settledAt(reading, delivery) }))
    .filter((blocker) => blocker.settledAt >= startedAt);
  let safeAt = Math.max(startedAt, ...blockers.map((it) => it.settledAt)) + Limit.commitMs + Limit.roundTripsMs;
  if (reading.group.byKey) safeAt = Math.max(safeAt, passedAt(reading, first) + Limit.roundTripsMs);
  const troubles: Trouble[] = [];
  for (const trouble of troublesOf(reading.history, member, copy.brokerName)) {
    if (trouble.from > again.startedAt || !touches(trouble, startedAt, safeAt + (trouble.forgetsMs ?? 0))) continue;
    // Name servers matter only to a member that has to find a master.
    if (trouble.kind === 'name server' && troubles.length === 0) continue;
    troubles.push(trouble);
    safeAt = Math.max(safeAt, trouble.to + Limit.reconnectMs);
  }
  return { reading, first, again, blockers, troubles, safeAt };
}

/** No record is delivered again without a listed cause that overlapped it. */
export function* checkRepeats(reading: Reading): Generator<Violation> {
  for (const deliveries of reading.byCopy.values()) {
    for (const [index, again] of deliveries.entries()) {
      const first = deliveries[index - 1];
      if (!first) continue;
      const repeat = examine(reading, first, again);
      if (Object.values(CAUSES).some((explains) => explains(repeat))) continue;
      const end = first.outcome ? `${first.outcome} at ${seconds(first.endedAt)}` : 'never returned';
      const text =
        `${again.member.name} got ${nameOf(first.copy)} of ${reading.reader} again, with no listed cause. ` +
        `${first.member.name} had begun it at ${seconds(first.startedAt)} (${end}).`;
      yield { check: 'repeat', at: again.startedAt, group: reading.group.name, text };
    }
  }
}

/** A message has no more copies in the retry topic than it had failures, and lost answers to their send-backs. */
export function* checkRetries(reading: Reading): Generator<Violation> {
  const { history, group, byKey } = reading;
  const probes = new Set(reading.owed);
  const retries = [...history.copies.values()].filter((it) => it.topic === retryTopicOf(group.name) && !probes.has(it));
  for (const [key, copies] of groupBy(retries, (copy) => copy.key)) {
    const asked = (byKey.get(key) ?? []).filter((it) => sendsBack(group) && sentBackAt(it) !== Infinity);
    const allowed = asked.length + asked.filter((it) => sendBackMayHaveFailed(reading, it)).length;
    const extra = copies[allowed];
    if (!extra) continue;
    const text = `${group.name} sent ${key} back ${copies.length} times, but only ${allowed} have a listed cause.`;
    yield { check: 'repeat', at: extra.storedAt, group: group.name, text };
  }
}

/** By when a killed member's queues have new owners. */
function recoveredFrom({ group }: Reading, { endedAt }: Member): number {
  return endedAt + Limit.recoveryMs + (group.orderly ? (group.orderlyLeaseMs ?? Limit.lockMs) : 0);
}
