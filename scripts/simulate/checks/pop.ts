/** The checks of docs/pop.md, for groups that pop. A message that comes back is a new record, so they go by its key. */
import { type Delivery, nameOf, type Violation } from '../history';
import { seconds } from '../trace';
import { endOf, type Reading, touches, troublesOf } from './facts';
import { Limit } from './limits';

/** A pop whose answer does not come is given up after this long. */
const POP_TIMEOUT_MS = 10_000;

/** Whether something may have kept a message's pop, renewal or ack from counting, between two times. */
function wasDisturbed(
  { history, members, group, reader }: Reading,
  { copy }: Delivery,
  from: number,
  to: number,
): boolean {
  const isWithin = (at: number): boolean => at >= from && at <= to;
  const isOwnTopic = ({ topic, at }: { topic: string; at: number }): boolean =>
    group.topics.includes(topic) && at <= to;
  return (
    history.resets.some((reset) => reset.reader === reader && reset.at <= to) ||
    [...history.resizes, ...history.deletions].some(isOwnTopic) ||
    members.some(
      (member) =>
        (member.killed && isWithin(member.endedAt)) ||
        troublesOf(history, member, copy.brokerName).some((trouble) => touches(trouble, from - POP_TIMEOUT_MS, to)),
    )
  );
}

/** A message is delivered again only after it failed or was given back, or after a crash or a trouble. */
export function* checkPopRepeats(reading: Reading): Generator<Violation> {
  const { history, group, reader } = reading;
  const stored = [...history.copies.values()].filter(({ topic }) => group.topics.includes(topic));
  for (const [key, deliveries] of reading.byKey) {
    const [first] = deliveries;
    if (!first || deliveries.length === 1) continue;
    const unfinished = deliveries.filter(({ outcome, abortedAt }) => outcome !== 'done' || abortedAt !== Infinity);
    // A producer may have stored it twice.
    const copies = stored.filter((copy) => copy.key === key);
    const again = deliveries[unfinished.length + Math.max(1, copies.length)];
    const storedAt = Math.min(first.copy.storedAt, ...copies.map((copy) => copy.storedAt));
    if (!again || wasDisturbed(reading, first, storedAt, again.startedAt)) continue;
    // An orderly pop begins at the first message that is not acknowledged, and takes those behind it again.
    const isBehind = (other: Delivery): boolean => other.call === first.call && other.outcome !== 'done';
    if (group.orderly && reading.deliveries.some(isBehind)) continue;
    const text =
      `${again.member.name} got ${nameOf(first.copy)} of ${reader} again, with no listed cause. ` +
      `${first.member.name} had it from ${seconds(first.startedAt)} to ${seconds(endOf(first))}.`;
    yield { check: 'repeat', at: again.startedAt, group: group.name, text };
  }
}

/** A message that only ever succeeded, or was never delivered, does not become a dead letter on a calm cluster. */
export function* checkPopDeadLetters(reading: Reading): Generator<Violation> {
  const { history, group, reader } = reading;
  const attempts = 1 + (group.maxReconsumeTimes >= 0 ? group.maxReconsumeTimes : group.orderly ? Infinity : 16);
  for (const [key, [letter]] of reading.deadLetters) {
    const deliveries = reading.byKey.get(key) ?? [];
    const unfinished = deliveries.filter(({ outcome, abortedAt }) => outcome !== 'done' || abortedAt !== Infinity);
    // A crash, a trouble and an orderly handover each use an attempt too.
    const others = history.troubles.length + reading.members.filter((it) => it.killed || group.orderly).length;
    if (!letter || unfinished.length >= attempts || (others > 0 && attempts < Infinity)) continue;
    const text = `${reader} made ${key} a dead letter after ${unfinished.length} of its ${attempts} attempts.`;
    yield { check: 'lost', at: letter.storedAt, group: group.name, text };
  }
}

/** Orderly calls of a popped queue overlap only if the first member had gone, or could not renew for half the time. */
export function mayOverlapPopped({ history, group, reader }: Reading, earlier: Delivery, later: Delivery): boolean {
  const { member, copy, startedAt } = earlier;
  const at = later.startedAt;
  if (member === later.member) return false;
  if (member.endedAt <= at) return true;
  // A reset lifts the broker's block, and a call that ignores its signal lives on after its queue was given back.
  const isReset = history.resets.some(
    (reset) => reset.reader === reader && reset.queue === copy.queue && reset.at <= at,
  );
  const isGone = [...history.resizes, ...history.deletions].some((it) => it.topic === copy.topic && it.at <= at);
  if (isReset || isGone || earlier.abortedAt <= at) return true;
  return troublesOf(history, member, copy.brokerName).some(
    (trouble) =>
      touches(trouble, startedAt, at) && at - trouble.from >= (group.invisibleTimeMs ?? 0) / 2 - Limit.roundTripsMs,
  );
}
