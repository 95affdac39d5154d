import type { QueueActivity } from '../../protocol/bodies';
import { queueKey } from '../../protocol/message-queue';
import { quote } from '../../support/errors';
import { fanOut } from '../../support/fan-out';
import { formatSpan } from '../../support/spans';
import { sleep } from '../../support/time';
import type { AdminContext } from '../admin-context';
import { addTo, type GroupView, ownersOf, releaserOf, selectorOf, viewGroup } from '../group-view';
import { measureLag, type QueueLag } from '../lag';
import { firstStored } from '../queue-scan';
import { count, type Finding, listNames, note, problem } from './finding';

/** How far ahead of the offset a message that matches the filter is looked for. */
const MAX_LOOK_AHEAD = 2000;
/** Work with no timeout of its own counts as stuck after this long, which is a listener's default timeout. */
const LONGEST_WORK_MS = 15 * 60_000;
/** How many blocked queues get a finding of their own. */
const MAX_BLOCKERS = 10;

/** A queue on which a message waits for a member. */
interface Waiting {
  readonly row: QueueLag;
  readonly msgId: string;
  readonly offset: number;
}

/** Whether the group's offsets are within the queues. */
export function checkOffsets(lags: readonly QueueLag[]): Finding[] {
  const findings: Finding[] = [];
  const ahead = lags.filter((row) => row.consumerOffset > row.brokerOffset && row.owner === undefined);
  if (ahead.length > 0) {
    const cause =
      'The topic was probably deleted and created again, or a broker lost messages. Some clients then skip the messages that it has now. Reset the group.';
    findings.push(
      problem('OFFSET_PAST_END', `The group's offset is past the end of ${listNames(ahead.map(queueKey))}. ${cause}`),
    );
  }
  const expired = lags.filter((row) => row.consumerOffset > 0 && row.consumerOffset < row.brokerOffset - row.lag);
  if (expired.length > 0) {
    const lost = expired.reduce((sum, row) => sum + row.brokerOffset - row.lag - row.consumerOffset, 0);
    const message = `The broker deleted ${count(lost, 'message')} of ${listNames(expired.map(queueKey))} before the group consumed them. It keeps messages for fileReservedTime hours, or less when its disk is full.`;
    findings.push({ ...problem('MESSAGES_EXPIRED', message), setting: 'fileReservedTime' });
  }
  return findings;
}

/** Whether offsets move on the queues where messages wait for a member, and if not, why. */
export async function checkProgress(
  context: AdminContext,
  view: GroupView,
  lags: readonly QueueLag[],
  observeMs: number,
): Promise<Finding[]> {
  const hasSilent = view.members.some((member) => !member.queues);
  const lists = await fanOut(lags, async (row): Promise<Waiting[]> => {
    const isSubscribed = view.subscriptions.some((it) => it.topic === row.topic);
    if (row.lag === 0 || (row.owner === undefined && !(hasSilent && isSubscribed))) return [];
    // Messages that the filter skips are committed late, which is normal.
    const to = Math.min(row.brokerOffset, row.brokerOffset - row.lag + MAX_LOOK_AHEAD);
    const next = await firstStored(context, row, {
      from: row.consumerOffset,
      to,
      selector: selectorOf(view, row.topic),
    });
    return next ? [{ row, msgId: next.msgId, offset: next.queueOffset }] : [];
  });
  if (lists.flat().length === 0) return [];
  await sleep(observeMs, context.signal);
  const later = await viewGroup(context, view.group, view.brokerNames);
  const offsets = new Map((await measureLag(context, later)).map((row) => [queueKey(row), row.consumerOffset]));
  const still = lists
    .flat()
    .filter(({ row }) => offsets.get(queueKey(row)) === row.consumerOffset && !releaserOf(later, row));
  return explain(
    later,
    still.sort((a, b) => (b.row.ageMs ?? 0) - (a.row.ageMs ?? 0)),
    observeMs,
  );
}

function explain(view: GroupView, still: readonly Waiting[], observeMs: number): Finding[] {
  const keysByKind = new Map<string, string[]>();
  const blockers: Finding[] = [];
  for (const waiting of still) {
    const [owner] = ownersOf(view, waiting.row);
    const kind = owner?.activity?.kind;
    if (kind === 'paused' || kind === 'acquiring' || kind === 'busy') addTo(keysByKind, kind, queueKey(waiting.row));
    else blockers.push(explainBlocker(view, waiting, owner?.activity, observeMs));
  }
  blockers.sort((a, b) => Number(a.severity === 'note') - Number(b.severity === 'note'));
  const findings = blockers.slice(0, MAX_BLOCKERS);
  if (blockers.length > MAX_BLOCKERS)
    findings.push(
      note('MORE_QUEUES', `The offset has not moved on ${count(blockers.length - MAX_BLOCKERS, 'more queue')}.`),
    );
  for (const [kind, keys] of keysByKind) {
    const queues = listNames(keys);
    if (kind === 'paused')
      findings.push(problem('PAUSED', `The application has paused ${queues}. Messages wait until it calls resume().`));
    else if (kind === 'busy')
      findings.push(
        note(
          'MEMBER_BUSY',
          `Messages on ${queues} wait until their owner is free: its listeners are all working, or the application is not polling.`,
        ),
      );
    else
      findings.push(
        problem(
          'WAITING_FOR_LOCK',
          `The owner of ${queues} is waiting for the queue's lock or offset. A crashed member's lock lasts up to a minute.`,
        ),
      );
  }
  return findings;
}

function explainBlocker(
  view: GroupView,
  { row, msgId, offset }: Waiting,
  activity: QueueActivity | undefined,
  observeMs: number,
): Finding {
  const { topic, brokerName, queueId } = row;
  const owner = ownersOf(view, row)[0]?.clientId;
  const which = `${quote(msgId)}, from offset ${offset} of ${quote(queueKey(row))}`;
  const stuck = (cause: string): Finding =>
    problem(
      'STUCK_OFFSET',
      `The offset has not moved in ${formatSpan(observeMs)}. The oldest message waiting is ${which}${owner ? `, which ${quote(owner)} owns` : ''}. ${cause}`,
    );
  if (owner === undefined) {
    const silent = listNames(view.members.filter((member) => !member.queues).map((member) => member.clientId));
    if (silent === '') return stuck('No member owns it.');
    return stuck(
      `No member that answers owns it, and ${silent} did not answer. Such a member may be frozen, or have left although the broker lists it for up to 2 minutes more. If it is a client that never answers, check its listener.`,
    );
  }
  const blocker = view.broadcasts ? {} : { blocker: { queue: { topic, brokerName, queueId }, offset } };
  if (activity?.kind === 'failing')
    return {
      ...stuck(`It has failed ${count(activity.failures, 'time')}, and that member keeps trying it.`),
      ...blocker,
    };
  if (activity?.kind === 'unsettled')
    return stuck(
      'Its listener has ended, and the member has not been able to store it for a retry or as a dead letter. See its log.',
    );
  if (activity?.kind !== 'working')
    return {
      ...stuck(
        'That client does not say why: its listener may be running a long job, hanging or failing, or it may be paused.',
      ),
      ...blocker,
    };
  const { elapsedMs, timeoutMs } = activity;
  const elapsed = formatSpan(elapsedMs);
  if (elapsedMs >= (timeoutMs ?? LONGEST_WORK_MS)) {
    const cause =
      timeoutMs === undefined
        ? `The application got it ${elapsed} ago, and has not finished it.`
        : `Its listener has run for ${elapsed}, and has ignored the signal that fired at consumeTimeoutMs.`;
    return { ...stuck(cause), ...blocker };
  }
  const limit = timeoutMs === undefined ? '' : `, of the ${formatSpan(timeoutMs)} that consumeTimeoutMs allows`;
  const message = `${quote(owner)} has been working on ${which} for ${elapsed}${limit}. The offset moves when that work ends.`;
  return { ...note('WORK_IN_PROGRESS', message), ...blocker };
}
