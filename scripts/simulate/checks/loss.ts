import { retryTopicOf } from '../../../packages/protocol/names';
import { nameOf, type Violation } from '../history';
import { sendsBack } from '../world';
import { groupBy, type Reading, timedOut } from './facts';

const DEFAULT_RETRIES = 16;

/** No commit passes a message that has not been handled, sent back or dead-lettered. */
export function* checkCommits(reading: Reading): Generator<Violation> {
  const { history, group, reader, byCopy } = reading;
  const commits = history.commits.filter((commit) => commit.reader === reader);
  const byQueue = groupBy(commits, ({ queue }) => queue);
  const sentBack = groupBy(
    [...history.copies.values()].filter(({ topic }) => topic === retryTopicOf(group.name)),
    ({ key }) => key,
  );
  for (const copy of reading.owed) {
    // An offset from before a deletion means nothing in the new topic. The other checks cover what follows one.
    const deletedAt = history.deletions.find(({ topic }) => topic === copy.topic)?.at ?? Infinity;
    const passing = byQueue.get(copy.queue)?.find(({ offset }) => offset > copy.offset);
    if (!passing || passing.at >= deletedAt || copy.storedAt >= deletedAt) continue;
    const deliveries = byCopy.get(copy.id) ?? [];
    const done = deliveries.some(({ outcome, endedAt }) => outcome === 'done' && endedAt <= passing.at);
    const kept = [...(sentBack.get(copy.key) ?? []), ...(reading.deadLetters.get(copy.key) ?? [])];
    if (done || kept.some(({ takenAt }) => takenAt <= passing.at)) continue;
    const text = `${reader} committed ${passing.offset} before it had finished or sent back ${nameOf(copy)}.`;
    yield { check: 'lost', at: passing.at, group: group.name, text };
  }
}

/** A message becomes a dead letter only when it has used up its attempts. */
export function* checkDeadLetters({ history, group, deadLetters, reader }: Reading): Generator<Violation> {
  const unlimited = group.orderly ? Infinity : DEFAULT_RETRIES;
  const attempts = 1 + (group.maxReconsumeTimes < 0 ? unlimited : group.maxReconsumeTimes);
  for (const [key, [letter]] of deadLetters) {
    const failures = history.deliveries.filter(
      (it) => it.member.group === group && it.copy.key === key && (it.outcome === 'failed' || timedOut(it)),
    );
    if (!letter || failures.length >= attempts) continue;
    const way = sendsBack(group) ? 'through the broker' : 'in place';
    const text = `${reader} made ${key} a dead letter after ${failures.length} of its ${attempts} attempts ${way}.`;
    yield { check: 'lost', at: letter.storedAt, group: group.name, text };
  }
}
