import { quote, RocketMQError } from '../support/errors';
import { readOptions } from '../support/options';
import type { AdminContext } from './admin-context';
import { batchRules, processDeadLetters, type RedriveOptions } from './dead-letter-batch';
import type { GroupView } from './group-view';
import { RedriveSender } from './redrive-sender';

/** What a redrive did, or would do. */
export interface RedriveResult {
  /** The `msgId` of each message that the group gets again. */
  readonly redriven: string[];
  /** Those of `msgIds` that were redriven before and have not died again. */
  readonly alreadyRedriven: string[];
  /** Those of `msgIds` that are not among the group's dead letters. */
  readonly notFound: string[];
}

export async function redrive(context: AdminContext, view: GroupView, given: RedriveOptions): Promise<RedriveResult> {
  const options = readOptions('redrive', given, batchRules);
  const { group } = view;
  if (view.broadcasts || view.pulls) {
    const problem = `${quote(group)} ${view.broadcasts ? 'broadcasts' : 'pulls'}, so it does not read the retry topic that a redrive sends to.`;
    throw new RocketMQError('NOT_SUPPORTED', `${problem} Read its dead letters and handle them yourself.`);
  }
  const { done, notWaiting, notFound } = await processDeadLetters(context, group, options, {
    open: (queue) => RedriveSender.open(context, view, queue),
    // Naming a discarded letter is how a discard is undone.
    includeDiscarded: options.msgIds !== undefined,
  });
  return { redriven: done, alreadyRedriven: notWaiting, notFound };
}
