import type { MessageQueue } from '../protocol/message-queue';
import { quote, TimeoutError } from '../support/errors';
import type { Resolved } from '../support/options';
import { Backoff, now } from '../support/time';
import { type AdminContext, listMasters } from './admin-context';
import { createTopic } from './create-topic';
import { type batchRules, type LetterSink, processDeadLetters } from './dead-letter-batch';
import { discardTopicOf, identityOf } from './dead-letters';

const LETTERS_PER_RECORD = 1000;
const CONFIRM_TIMEOUT_MS = 30_000;

/** What a discard did, or would do. */
export interface DiscardResult {
  /** The `msgId` of each dead letter that no longer waits. */
  readonly discarded: string[];
  /** Those of `msgIds` that had been discarded or redriven before. */
  readonly notWaiting: string[];
  /** Those of `msgIds` that are not among the group's dead letters. */
  readonly notFound: string[];
}

export async function discard(
  context: AdminContext,
  group: string,
  options: Resolved<typeof batchRules>,
): Promise<DiscardResult> {
  const { done, ...rest } = await processDeadLetters(context, group, options, {
    open: (queue) => openRecord(context, group, queue),
    includeDiscarded: false,
  });
  return { discarded: done, ...rest };
}

/** The record is kept on the letters' own broker, so it expires only after they have. */
async function openRecord(context: AdminContext, group: string, { brokerName }: MessageQueue): Promise<LetterSink> {
  const { sender, queues } = context.instance;
  const queue = { topic: discardTopicOf(context, group), brokerName, queueId: 0 };
  const cluster = (await listMasters(context)).find((data) => data.brokerName === brokerName)?.cluster;
  await createTopic(context, queue.topic, { queues: 1, cluster });
  const identities: string[] = [];
  const confirm = async (): Promise<void> => {
    if (identities.length === 0) return;
    const body = Buffer.from(identities.splice(0).join('\n'));
    const { queueOffset } = await sender.send({
      producerGroup: group,
      queue,
      body,
      properties: '',
      sysFlag: 0,
      flag: 0,
    });
    const [deadline, backoff] = [now() + CONFIRM_TIMEOUT_MS, new Backoff(5, 200)];
    while ((await queues.maxOffset(queue)) <= queueOffset) {
      if (now() > deadline) throw new TimeoutError(`The record of a discard has not appeared on ${quote(brokerName)}.`);
      await backoff.wait(context.signal);
    }
  };
  return {
    confirm,
    send: async (letter) => {
      if (identities.push(identityOf(letter)) === LETTERS_PER_RECORD) await confirm();
    },
  };
}
