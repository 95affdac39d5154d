import { type Copy, type Delivery, nameOf, type Violation } from '../history';
import { seconds } from '../trace';
import { type Group, isLitePull, orderingKeyOf, pops } from '../world';
import { endOf, groupBy, type Reading, touches, troublesOf } from './facts';
import { Limit } from './limits';
import { mayOverlapPopped } from './pop';

const isSameCall = (a: Delivery, b: Delivery): boolean => a.call === b.call;

/** Names the records that must keep their order with this one: those of its queue, or of its key in that queue. */
const laneOf = ({ byKey }: Group, { queue, key }: Copy): string =>
  byKey ? `${queue} ${orderingKeyOf(key) ?? ''}` : queue;

/** An orderly queue or key never gets ahead of a message that is unfinished, nor a lite pull one of a message not yet polled. */
export function* checkOrder(reading: Reading): Generator<Violation> {
  const { group, history, reader } = reading;
  if (!group.orderly && !isLitePull(group)) return;
  const passedAt = (id: string, key: string): number =>
    group.orderly ? reading.finishedAt(key) : (reading.byCopy.get(id)?.[0]?.startedAt ?? Infinity);
  const life = (copy: Copy): string =>
    `${laneOf(group, copy)} ${history.deletions.filter((it) => it.topic === copy.topic && it.at < copy.storedAt).length}`;
  for (const copies of groupBy(reading.owed, life).values()) {
    let last = { copy: copies[0] as Copy, at: -Infinity };
    for (const copy of copies) {
      const before = reading.byCopy.get(last.copy.id) ?? [];
      const early = reading.byCopy
        .get(copy.id)
        ?.find((it) => it.startedAt < last.at && !before.some((other) => isSameCall(it, other)));
      if (early && !reading.wentBack(copy, early.startedAt, last.at)) {
        const text = `${early.member.name} got ${nameOf(copy)} of ${reader} ahead of ${nameOf(last.copy)}.`;
        yield { check: 'order', at: early.startedAt, group: group.name, text };
      }
      const at = passedAt(copy.id, copy.key);
      if (at > last.at) last = { copy, at };
    }
  }
}

/** Two calls of an orderly queue or key never overlap, but for the cases under "Order" in docs/guarantees.md. */
export function* checkOverlaps(reading: Reading): Generator<Violation> {
  const { group, reader } = reading;
  if (!group.orderly) return;
  for (const deliveries of groupBy(reading.deliveries, ({ copy }) => laneOf(group, copy)).values()) {
    const isExcused =
      pops(group) && group.topics.includes(deliveries[0]?.copy.topic ?? '') ? mayOverlapPopped : mayOverlap;
    let running: Delivery[] = [];
    for (const next of deliveries) {
      const { startedAt, member } = next;
      running = running.filter((earlier) => endOf(earlier) > startedAt);
      const other = running.find((it) => !isSameCall(it, next) && !isExcused(reading, it, next));
      running.push(next);
      if (!other) continue;
      const text =
        `${member.name} began ${nameOf(next.copy)} of ${reader} while ${other.member.name} was still working on ` +
        `offset ${other.copy.offset}, since ${seconds(other.startedAt)}.`;
      yield { check: 'order', at: startedAt, group: group.name, text };
    }
  }
}

function mayOverlap({ history, group }: Reading, earlier: Delivery, later: Delivery): boolean {
  const { member, copy } = earlier;
  const at = later.startedAt;
  if (member === later.member) return false;
  if (member.endedAt <= at) return true;
  const troubles = troublesOf(history, member, copy.brokerName).filter((it) => it.kind !== 'name server');
  // A lock is renewed after a third of its time, so two thirds are left when the trouble begins. A lease begins with it.
  const lastsMs = group.orderlyLeaseMs ?? (Limit.lockMs * 2) / 3;
  let [cutOffSince, cutOffUntil] = [at, -Infinity];
  for (const trouble of troubles.toReversed()) {
    if (!touches(trouble, cutOffSince, at)) continue;
    cutOffSince = Math.min(cutOffSince, trouble.from);
    cutOffUntil = Math.max(cutOffUntil, trouble.to + Limit.requestMs + Limit.roundTripsMs);
  }
  if (Math.min(at, cutOffUntil) - cutOffSince >= lastsMs) return true;
  return troubles.some(
    (restart) =>
      restart.forgetsLocks === true &&
      touches(restart, earlier.startedAt, at) &&
      (touches(restart, later.member.createdAt, later.member.startedAt) ||
        troubles.some((it) => it.kind === 'cut off' && touches(it, restart.to, restart.to + Limit.reconnectMs))),
  );
}
