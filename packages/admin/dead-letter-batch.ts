import type { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import { retryTopicOf } from '../protocol/names';
import { quote, RocketMQError } from '../support/errors';
import { fanOut } from '../support/fan-out';
import { boolean, callback, listOf, optional, type Resolved, type Rules, withDefault } from '../support/options';
import { randomHex } from '../support/random';
import { clearInterval, setInterval } from '../support/timers';
import type { AdminContext } from './admin-context';
import { type DeadLetterFilter, deadLetterQueues, filterRules, findWaiting, matcherOf, readAt } from './dead-letters';
import { idRule } from './search-rules';

const LOCK_RENEWAL_MS = 20_000;

/** The options of `MQAdmin.redrive` and `MQAdmin.discard`. */
export interface RedriveOptions extends DeadLetterFilter {
  /** Only these, by `msgId` or `offsetMsgId`, in any letter case. Default: all that are waiting. */
  readonly msgIds?: readonly string[] | undefined;
  /** Says which would be taken, and changes nothing. */
  readonly dryRun?: boolean | undefined;
  /** Called after each message. */
  readonly onProgress?: ((done: number, total: number) => void) | undefined;
}

export const batchRules = {
  ...filterRules,
  msgIds: optional(listOf(idRule)),
  dryRun: withDefault(boolean, false),
  onProgress: optional(callback<(done: number, total: number) => void>()),
} satisfies Rules<RedriveOptions>;

/** Does something with the dead letters of one broker. */
export interface LetterSink {
  send(letter: MessageExt): Promise<void>;
  /** Resolves once a later run would see that these letters no longer wait. */
  confirm(): Promise<void>;
}

export interface BatchAction {
  readonly open: (deadLetters: MessageQueue) => Promise<LetterSink>;
  readonly includeDiscarded: boolean;
}

/** Passes the selected dead letters of a group to a sink for each broker, and sorts the ids by what became of them. */
export async function processDeadLetters(
  context: AdminContext,
  group: string,
  { msgIds, dryRun, onProgress, ...filter }: Resolved<typeof batchRules>,
  { open, includeDiscarded }: BatchAction,
): Promise<{ done: string[]; notWaiting: string[]; notFound: string[] }> {
  const matches = matcherOf(filter);
  const queues = await deadLetterQueues(context, group);
  const asked = new Map(msgIds?.map((id) => [id.toUpperCase(), id]));
  const askedAs = ({ msgId, offsetMsgId }: MessageExt): string[] =>
    [msgId, offsetMsgId].flatMap((id) => asked.get(id.toUpperCase()) ?? []);
  const [found, taken] = [new Set<string>(), new Set<string>()];
  const wanted = (letter: MessageExt): boolean => {
    if (!matches(letter)) return false;
    const ids = askedAs(letter);
    for (const id of ids) found.add(id);
    return !msgIds || ids.length > 0;
  };

  const done: string[] = [];
  await whileLocked(context, group, dryRun ? [] : queues, async () => {
    const plans = await fanOut(queues, async (queue) => ({
      queue,
      offsets: await findWaiting(context, group, queue, wanted, includeDiscarded),
    }));
    const total = plans.reduce((sum, { offsets }) => sum + offsets.length, 0);
    for (const { queue, offsets } of plans.filter((plan) => plan.offsets.length > 0)) {
      const sink = dryRun ? undefined : await open(queue);
      for await (const letter of readAt(context, queue, offsets)) {
        await sink?.send(letter);
        for (const id of askedAs(letter)) taken.add(id);
        done.push(letter.msgId);
        onProgress?.(done.length, total);
      }
      await sink?.confirm();
    }
  });
  const rest = [...asked.values()].filter((id) => !taken.has(id));
  return { done, notWaiting: rest.filter((id) => found.has(id)), notFound: rest.filter((id) => !found.has(id)) };
}

/**
 * Keeps other redrives and discards of the group out, by the brokers' queue locks. After a failure the locks are left to expire,
 * since copies may still be on their way that another run would not see.
 */
async function whileLocked(
  { instance }: AdminContext,
  group: string,
  queues: readonly MessageQueue[],
  work: () => Promise<void>,
): Promise<void> {
  // Under the group's own name, a lock would make a 5.x broker dead-letter the group's retries.
  const owner = { consumerGroup: retryTopicOf(group), clientId: `redrive-${randomHex(16)}` };
  const lock = (queue: MessageQueue): Promise<MessageQueue[]> => instance.groups.lock(queue.brokerName, owner, [queue]);
  const unlock = (): Promise<unknown> =>
    Promise.allSettled(queues.map((queue) => instance.groups.unlock(queue.brokerName, owner, [queue])));
  // One by one, so that when two runs start together, one of them gets every lock.
  for (const queue of queues) {
    if ((await lock(queue)).length > 0) continue;
    await unlock();
    const message = `Another redrive or discard of ${quote(group)} is running, or has failed within the last minute. Try again later.`;
    throw new RocketMQError('REDRIVE_IN_PROGRESS', message, { retriable: true });
  }
  const renewal = setInterval(() => void Promise.allSettled(queues.map(lock)), LOCK_RENEWAL_MS).unref();
  await work().finally(() => clearInterval(renewal));
  await unlock();
}
