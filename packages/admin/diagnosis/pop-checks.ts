import { queueKey } from '../../protocol/message-queue';
import { quote } from '../../support/errors';
import { formatSpan } from '../../support/spans';
import { sleep } from '../../support/time';
import type { AdminContext } from '../admin-context';
import { type GroupView, ownersOf, viewGroup } from '../group-view';
import { measureLag, type QueueLag } from '../lag';
import { count, type Finding, listNames, note, problem } from './finding';

/** What the members that pop hold, and whether another member pulls the same queues. */
export function checkPoppers(view: GroupView, popped: readonly QueueLag[]): Finding[] {
  if (popped.length === 0) return [];
  const held = popped.reduce((sum, row) => sum + (row.held ?? 0), 0);
  const text = `The group uses POP, so its queues have no owners. Its members hold ${count(held, 'message')}. Those, and messages that are hidden until a retry, do not count as waiting.`;
  const pullers = [...new Set(popped.flatMap((row) => ownersOf(view, row).map(({ clientId }) => clientId)))];
  if (pullers.length === 0) return [note('POP_GROUP', text)];
  const effect = 'Messages are handled twice, and the RocksDB engine can lose some. Give all members the same mode.';
  return [problem('MIXED_MODES', `${listNames(pullers)} pulls queues that other members pop. ${effect}`)];
}

/** Whether the messages that wait on popped queues are being taken, and if not, why. */
export async function checkPops(
  context: AdminContext,
  view: GroupView,
  popped: readonly QueueLag[],
  observeMs: number,
): Promise<Finding[]> {
  const waiting = popped.filter((row) => row.lag > 0);
  if (waiting.length === 0) return [];
  await sleep(observeMs, context.signal);
  const later = await viewGroup(context, view.group, view.brokerNames);
  const offsets = new Map((await measureLag(context, later)).map((row) => [queueKey(row), row.consumerOffset]));
  const still = waiting.filter((row) => offsets.get(queueKey(row)) === row.consumerOffset);
  const claimsOn = ({ topic }: QueueLag): GroupView['pops'] => later.pops.filter((it) => it.queue.topic === topic);
  const isPaused = (row: QueueLag): boolean => {
    const claims = claimsOn(row).filter(({ queue }) => queueKey(queue) === queueKey(row));
    return claims.length > 0 && claims.every(({ paused }) => paused);
  };
  const findings: Finding[] = [];
  const paused = still.filter(isPaused).map(queueKey);
  if (paused.length > 0) {
    const text = `Every member has paused ${listNames(paused)}. Messages wait until one calls resume().`;
    findings.push(problem('PAUSED', text));
  }
  // Retries wait together with their topic.
  const queues = listNames(still.filter((row) => claimsOn(row).length > 0 && !isPaused(row)).map(queueKey));
  if (queues === '') return findings;
  const holders = [...new Set(later.pops.filter(({ held }) => held > 0).map(({ clientId }) => clientId))];
  if (holders.length > 0 || still.length < waiting.length) {
    const who = holders.length > 0 ? ` Messages are held by ${listNames(holders)}.` : '';
    const text = `Messages on ${queues} wait until a member is free, or in order until the one before them is finished.`;
    return [...findings, note('MEMBER_BUSY', text + who)];
  }
  const causes = "The application may not be calling receive(), or the broker refuses the pops. See the members' logs.";
  const text = `No member of ${quote(view.group)} holds a message, and none has popped ${queues} in ${formatSpan(observeMs)}.`;
  return [...findings, problem('NOT_POPPING', `${text} ${causes}`)];
}
