import { deadLetterTopicOf, retryTopicOf } from '../../../packages/protocol/names';
import { type Copy, type Delivery, type History, type Member, NARROW_TAGS, PROBE, type Trouble } from '../history';
import type { Group } from '../world';
import { Limit } from './limits';

export function groupBy<T>(items: Iterable<T>, keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/** The troubles between a member and a broker, or any broker, by their start. */
export function troublesOf(history: History, member: Member, brokerName?: string): Trouble[] {
  return history.troubles.filter(
    (trouble) =>
      (trouble.address ?? member.place.address) === member.place.address &&
      (brokerName === undefined || (trouble.brokerName ?? brokerName) === brokerName),
  );
}

/** Whether a trouble, or the recovery from it, covers some of the time from `from` to `to`. */
export const touches = (trouble: Trouble, from: number, to: number): boolean =>
  trouble.from <= to && trouble.to + Limit.reconnectMs >= from;

/** When a call ended. One that never returned ended with its process. */
export const endOf = ({ endedAt, member }: Delivery): number => Math.min(endedAt, member.exitedAt());

export const timedOut = (delivery: Delivery): boolean =>
  endOf(delivery) - delivery.startedAt >= delivery.member.group.consumeTimeoutMs;

/** One reader's part of a history: a group's, or in broadcast that of a group in one place. */
export class Reading {
  readonly history: History;
  readonly reader: string;
  readonly group: Group;
  readonly members: readonly Member[];
  /** In the order in which they began, as are the lists below. */
  readonly deliveries: readonly Delivery[];
  readonly byKey: ReadonlyMap<string, Delivery[]>;
  readonly byCopy: ReadonlyMap<string, Delivery[]>;
  readonly byQueue: ReadonlyMap<string, Delivery[]>;
  readonly deadLetters: ReadonlyMap<string, Copy[]>;
  /** The records of its topics that it has to handle, unless their queue goes away first. */
  readonly owed: readonly Copy[];

  constructor(history: History, members: readonly Member[]) {
    const { reader, group } = members[0] as Member;
    const copies = [...history.copies.values()].sort((a, b) => a.storedAt - b.storedAt || a.offset - b.offset);
    this.history = history;
    this.reader = reader;
    this.group = group;
    this.members = members;
    this.deliveries = history.deliveries.filter(({ member }) => member.reader === reader);
    this.byKey = groupBy(this.deliveries, ({ copy }) => copy.key);
    this.byCopy = groupBy(this.deliveries, ({ copy }) => copy.id);
    this.byQueue = groupBy(this.deliveries, ({ copy }) => copy.queue);
    this.deadLetters = groupBy(
      copies.filter(({ topic }) => topic === deadLetterTopicOf(group.name)),
      ({ key }) => key,
    );
    this.owed = copies.filter((copy) => this.#isOwed(copy));
  }

  /** When the message was first finished, or given up on as a dead letter. */
  finishedAt(key: string): number {
    const deliveries = this.byKey.get(key) ?? [];
    // In broadcast the dead letter may be another member's.
    const buried = deliveries.some(({ outcome }) => outcome !== 'done' || this.group.consumeTimeoutMs < Infinity);
    return Math.min(
      ...deliveries.filter(({ outcome }) => outcome === 'done').map(({ endedAt }) => endedAt),
      (buried ? this.deadLetters.get(key)?.[0]?.storedAt : undefined) ?? Infinity,
    );
  }

  /** Whether the record can still be read at the end of the run. */
  survives({ queue, topic, storedAt }: Copy): boolean {
    const { queues, deletions } = this.history;
    return queues.has(queue) && !deletions.some((deletion) => deletion.topic === topic && deletion.at >= storedAt);
  }

  /** Whether the record's topic was created again, and a member said so and went back between two times. */
  wentBack({ topic, storedAt }: Copy, from: number, to: number): boolean {
    const signs = this.members.flatMap((member) => member.signs.filter(({ at }) => at >= from && at <= to));
    return (
      this.history.deletions.some((deletion) => deletion.topic === topic && deletion.at <= storedAt) &&
      signs.some(({ code }) => code === 'QUEUE_RECREATED' || code === 'QUEUE_TRUNCATED')
    );
  }

  #isOwed(copy: Copy): boolean {
    // Any other record in the retry topic is a message of the group's topics, and is judged as that.
    if (copy.topic === retryTopicOf(this.group.name)) return copy.key.startsWith(`${PROBE}-${copy.topic}`);
    return this.group.topics.includes(copy.topic) && !this.#mayPass(copy);
  }

  /** Whether the user has asked for the record to be left out. */
  #mayPass({ topic, queue, offset, tags, storedAt }: Copy): boolean {
    const { resets, narrowings } = this.history;
    const startedAt = Math.min(...this.members.map((member) => member.startedAt));
    if (storedAt <= startedAt && this.group.consumeFromWhere !== 'CONSUME_FROM_FIRST_OFFSET') return true;
    if (resets.some((reset) => reset.reader === this.reader && reset.queue === queue && reset.offset > offset)) {
      return true;
    }
    if (NARROW_TAGS.includes(tags ?? '')) return false;
    const changes = narrowings.filter((change) => change.member.reader === this.reader && change.topic === topic);
    return changes.some(({ member, narrow, at }) => {
      const widened = changes.find((change) => change.member === member && !change.narrow && change.at >= at);
      return narrow && storedAt <= (widened?.at ?? member.endedAt);
    });
  }
}
