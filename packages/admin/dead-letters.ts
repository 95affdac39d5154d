import { createHash } from 'node:crypto';
import type Long from 'long';
import type { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import { deadLetterTopicOf, retryTopicOf } from '../protocol/names';
import { Property } from '../protocol/properties';
import { type AdminContext, offsetOf, readQueuesOf } from './admin-context';
import { scanRange } from './queue-scan';

/*
 * A dead letter cannot be removed, so "redriven" has to be known some other way. The copy that a redrive puts in the
 * retry topic is the record of it: a dead letter waits unless the same message is in the retry topic later in the same
 * commit log. That needs no bookkeeping that a crash could split from the send, and the copy expires after the letter.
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

/** The offsets of the letters in a dead-letter queue that have not been redriven, in order. A message that died twice counts once. */
export async function findWaiting(
  context: AdminContext,
  group: string,
  queue: MessageQueue,
  wanted: (letter: MessageExt) => boolean = () => true,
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
  for (const retries of await retryQueues(context, group, queue.brokerName)) {
    const range = {
      from: await offsetOf(context, retries, new Date(since)),
      to: await queues.maxOffset(retries),
    };
    for await (const copy of scanRange(context, retries, range)) {
      const identity = identityOf(copy);
      if (waiting.get(identity)?.position.lessThan(copy.commitLogOffset)) waiting.delete(identity);
    }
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
