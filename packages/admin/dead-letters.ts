import { createHash } from 'node:crypto';
import type Long from 'long';
import type { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import { deadLetterTopicOf, MAX_TOPIC_LENGTH, retryTopicOf, topicRule } from '../protocol/names';
import { Property } from '../protocol/properties';
import { MessageSelector } from '../protocol/selector';
import { optional, type Resolved, type Rules } from '../support/options';
import { type AdminContext, offsetOf, readQueuesOf } from './admin-context';
import { scanRange } from './queue-scan';
import { checkWindow, keyRule, timeWindowRules } from './search-rules';

/*
 * A dead letter cannot be removed, so "redriven" has to be known some other way. The copy that a redrive puts in the
 * retry topic is the record of it: a dead letter waits unless the same message is in the retry topic later in the same
 * commit log. That needs no bookkeeping that a crash could split from the send, and the copy expires after the letter.
 * "Discarded" is recorded in the same way, in a topic that no consumer reads.
 */

/** The same for a message and for every copy that retrying, dead-lettering and redriving make of it. */
export function identityOf(stored: MessageExt): string {
  const origin = stored.properties[Property.ORIGIN_MESSAGE_ID] ?? stored.offsetMsgId;
  // Some clients give the msgId as the origin, and a Java message that is filled and sent again keeps its msgId.
  return createHash('sha256').update(origin).update(stored.body).digest('base64');
}

/** The group's dead-letter queues: one on each broker where a message has died. */
export async function deadLetterQueues(context: AdminContext, group: string): Promise<readonly MessageQueue[]> {
  const topic = deadLetterTopicOf(group);
  return (await context.instance.routes.refresh(topic)) ? readQueuesOf(context, topic) : [];
}

/** The group's retry queues on one broker. */
export async function retryQueues(
  { instance }: AdminContext,
  group: string,
  brokerName: string,
): Promise<MessageQueue[]> {
  const route = await instance.routes.refresh(retryTopicOf(group));
  return route?.readQueues.filter((queue) => queue.brokerName === brokerName) ?? [];
}

/** Which dead letters to take. A letter must pass every filter that is given. */
export interface DeadLetterFilter {
  /** Only those that were sent to this topic. */
  readonly topic?: string | undefined;
  /** Only those with this key. */
  readonly key?: string | undefined;
  /** Only those with one of these tags, as in `'a || b'`. */
  readonly tags?: string | readonly string[] | undefined;
  /** Only those that died at or after this time. */
  readonly since?: Date | undefined;
  /** Only those that died before this time. */
  readonly until?: Date | undefined;
}

export const filterRules = {
  topic: optional(topicRule),
  key: optional(keyRule),
  tags: (value): readonly string[] => MessageSelector.byTag((value ?? '*') as string).tags,
  ...timeWindowRules,
} satisfies Rules<DeadLetterFilter>;

export function matcherOf(filter: Resolved<typeof filterRules>): (letter: MessageExt) => boolean {
  const { topic, key, tags } = filter;
  const { since, until } = checkWindow(filter);
  return (letter) =>
    letter.storeTimestamp >= since &&
    letter.storeTimestamp < until &&
    (topic === undefined || letter.properties[Property.RETRY_TOPIC] === topic) &&
    (key === undefined || letter.keys.includes(key)) &&
    (tags.length === 0 || tags.includes(letter.tags ?? ''));
}

/** Holds the identities of the group's discarded letters, one on each line. A hash keeps a long name within the limit. */
export function discardTopicOf({ instance }: AdminContext, group: string): string {
  const name = `${deadLetterTopicOf(group)}%DISCARDED`;
  const excess = instance.namespace.wrap(name).length - MAX_TOPIC_LENGTH;
  return excess <= 0
    ? name
    : name.slice(0, -excess - 12) + createHash('sha256').update(name).digest('hex').slice(0, 12);
}

/** The identities of the letters that were discarded on a broker, each with the commit log offset of that record. */
export async function findDiscarded(
  context: AdminContext,
  group: string,
  brokerName: string,
): Promise<Map<string, Long>> {
  const { routes, queues } = context.instance;
  const discarded = new Map<string, Long>();
  const route = await routes.refresh(discardTopicOf(context, group));
  for (const queue of route?.readQueues.filter((it) => it.brokerName === brokerName) ?? []) {
    for await (const record of scanRange(context, queue, { from: 0, to: await queues.maxOffset(queue) }))
      for (const identity of record.body.toString().split('\n')) discarded.set(identity, record.commitLogOffset);
  }
  return discarded;
}

/** The offsets of the letters in a dead-letter queue that still wait, in order. A message that died twice counts once. */
export async function findWaiting(
  context: AdminContext,
  group: string,
  queue: MessageQueue,
  wanted: (letter: MessageExt) => boolean = () => true,
  includeDiscarded = false,
): Promise<number[]> {
  const { queues } = context.instance;
  const waiting = new Map<string, { offset: number; position: Long }>();
  let since = Infinity;
  for await (const letter of scanRange(context, queue, { from: 0, to: await queues.maxOffset(queue) })) {
    if (!wanted(letter)) continue;
    waiting.set(identityOf(letter), { offset: letter.queueOffset, position: letter.commitLogOffset });
    since = Math.min(since, letter.storeTimestamp);
  }
  if (waiting.size === 0) return [];
  const remove = (identity: string, recordedAt: Long): void => {
    if (waiting.get(identity)?.position.lessThan(recordedAt)) waiting.delete(identity);
  };
  if (!includeDiscarded) for (const entry of await findDiscarded(context, group, queue.brokerName)) remove(...entry);
  for (const retries of await retryQueues(context, group, queue.brokerName)) {
    const range = {
      from: await offsetOf(context, retries, new Date(since)),
      to: await queues.maxOffset(retries),
    };
    for await (const copy of scanRange(context, retries, range)) remove(identityOf(copy), copy.commitLogOffset);
  }
  return [...waiting.values()].map(({ offset }) => offset).sort((a, b) => a - b);
}

/** Reads the messages at these offsets, which are in order. */
export async function* readAt(
  context: AdminContext,
  queue: MessageQueue,
  offsets: readonly number[],
): AsyncGenerator<MessageExt, void> {
  const [wanted, range] = [new Set(offsets), { from: offsets[0] ?? 0, to: (offsets.at(-1) ?? -1) + 1 }];
  for await (const message of scanRange(context, queue, range)) if (wanted.has(message.queueOffset)) yield message;
}
