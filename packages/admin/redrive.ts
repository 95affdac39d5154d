import { fanOut } from '../support/fan-out';
import type { MessageExt } from '../protocol/message-ext';
import type { MessageQueue } from '../protocol/message-queue';
import { retryTopicOf } from '../protocol/names';
import { quote, RocketMQError } from '../support/errors';
import {
  boolean,
  callback,
  listOf,
  optional,
  readOptions,
  refuse,
  type Rule,
  type Rules,
  withDefault,
} from '../support/options';
import { randomHex } from '../support/random';
import { clearInterval, setInterval } from '../support/timers';
import type { AdminContext } from './admin-context';
import { deadLetterQueues, findWaiting, readAt } from './dead-letters';
import type { GroupView } from './group-view';
import { RedriveSender } from './redrive-sender';

const LOCK_RENEWAL_MS = 20_000;

/** The options of `MQAdmin.redrive`. */
export interface RedriveOptions {
  /** Only these, by `msgId` or `offsetMsgId`, in any letter case. Default: all that are waiting. */
  readonly msgIds?: readonly string[] | undefined;
  /** Says what would be redriven, and sends nothing. */
  readonly dryRun?: boolean | undefined;
  /** Called after each message. */
  readonly onProgress?: ((done: number, total: number) => void) | undefined;
}

/** What a redrive did, or would do. */
export interface RedriveResult {
  /** The `msgId` of each message that the group gets again. */
  readonly redriven: string[];
  /** Those of `msgIds` that were redriven before and have not died again. */
  readonly alreadyRedriven: string[];
  /** Those of `msgIds` that are not among the group's dead letters. */
  readonly notFound: string[];
}

const idRule: Rule<string> = (value, name) =>
  (typeof value === 'string' && value.trim()) || refuse(name, 'a message id', value);

const redriveRules = {
  msgIds: optional(listOf(idRule)),
  dryRun: withDefault(boolean, false),
  onProgress: optional(callback<(done: number, total: number) => void>()),
} satisfies Rules<RedriveOptions>;

export async function redrive(context: AdminContext, view: GroupView, options: RedriveOptions): Promise<RedriveResult> {
  const { msgIds, dryRun, onProgress } = readOptions('redrive', options, redriveRules);
  const { group } = view;
  if (view.broadcasts || view.pulls) {
    const problem = `${quote(group)} ${view.broadcasts ? 'broadcasts' : 'pulls'}, so it does not read the retry topic that a redrive sends to.`;
    throw new RocketMQError('NOT_SUPPORTED', `${problem} Read its dead letters and handle them yourself.`);
  }
  const queues = await deadLetterQueues(context, group);
  const asked = new Map(msgIds?.map((id) => [id.toUpperCase(), id]));
  const askedAs = ({ msgId, offsetMsgId }: MessageExt): string[] =>
    [msgId, offsetMsgId].flatMap((id) => asked.get(id.toUpperCase()) ?? []);
  const [found, taken] = [new Set<string>(), new Set<string>()];
  const wanted = (letter: MessageExt): boolean => {
    const ids = askedAs(letter);
    for (const id of ids) found.add(id);
    return !msgIds || ids.length > 0;
  };

  const redriven: string[] = [];
  await whileLocked(context, group, dryRun ? [] : queues, async () => {
    const plans = await fanOut(queues, async (queue) => ({
      queue,
      offsets: await findWaiting(context, group, queue, wanted),
    }));
    const total = plans.reduce((sum, { offsets }) => sum + offsets.length, 0);
    for (const { queue, offsets } of plans.filter((plan) => plan.offsets.length > 0)) {
      const sender = dryRun ? undefined : await RedriveSender.open(context, view, queue);
      for await (const letter of readAt(context, queue, offsets)) {
        await sender?.send(letter);
        for (const id of askedAs(letter)) taken.add(id);
        redriven.push(letter.msgId);
        onProgress?.(redriven.length, total);
      }
      await sender?.confirm();
    }
  });
  const rest = [...asked.values()].filter((id) => !taken.has(id));
  return {
    redriven,
    alreadyRedriven: rest.filter((id) => found.has(id)),
    notFound: rest.filter((id) => !found.has(id)),
  };
}

/**
 * Keeps other redrives of the group out, by the brokers' queue locks. After a failure the locks are left to expire,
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
    const message = `Another redrive of ${quote(group)} is running, or has failed within the last minute. Try again later.`;
    throw new RocketMQError('REDRIVE_IN_PROGRESS', message, { retriable: true });
  }
  const renewal = setInterval(() => void Promise.allSettled(queues.map(lock)), LOCK_RENEWAL_MS).unref();
  await work().finally(() => clearInterval(renewal));
  await unlock();
}
