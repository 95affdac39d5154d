import type { MessageExt } from '../../packages';
import { type Delivery, type Member, nameOf } from './history';
import type { Host } from './machine/host';
import type { Stage } from './stage';
import { isLitePull } from './world';

/** How a group's listeners misbehave for a while. */
export interface Mood {
  readonly group: string;
  readonly kind: 'slow' | 'failing' | 'hung';
  /** The share of calls that it affects. */
  readonly share: number;
  /** Whether a slow or hung call throws when its signal fires. */
  readonly obeysSignal: boolean;
  /** Resolves when it is over. Slow and hung calls then return. */
  readonly over: Promise<void>;
}

/** Does the user's work on some messages, as the moods of the moment say, and notes it in the history. */
export async function work(
  { scheduler, history, trace, moods }: Stage,
  host: Host,
  member: Member,
  messages: readonly MessageExt[],
  signal?: AbortSignal,
): Promise<void> {
  const { group } = member;
  const { dice } = host;
  const call = history.deliveries.length;
  const deliveries = messages.map((message): Delivery => {
    const copy = history.copyOf(message);
    return { member, copy, call, startedAt: scheduler.now, endedAt: Infinity, abortedAt: Infinity, outcome: undefined };
  });
  const note = (text: string): void =>
    trace.detail(host.name, `${group.name} ${text} ${deliveries.map(({ copy }) => nameOf(copy)).join(', ')}`);
  let onAborted = (): void => undefined;
  const abort = (): void => {
    for (const delivery of deliveries) delivery.abortedAt = scheduler.now;
    note('is told to abort');
    onAborted();
  };
  history.deliveries.push(...deliveries);
  note('begins');
  signal?.addEventListener('abort', abort);

  const mood = [...moods].find((candidate) => candidate.group === group.name && dice.chance(candidate.share));
  let failed = mood?.kind === 'failing' && !isLitePull(group);
  if (mood && mood.kind !== 'failing') {
    await new Promise<void>((resolve) => {
      void mood.over.then(() => host.run(resolve));
      if (mood.kind === 'slow') void host.sleep(dice.between(500, 4000)).then(resolve);
      if (mood.obeysSignal) onAborted = resolve;
    });
    failed = mood.obeysSignal && signal?.aborted === true;
  } else {
    // After the faults, a backlog must not take so long that it looks like a pause.
    const ms = dice.between(0, scheduler.now < history.calmAt ? group.workMs : Math.min(group.workMs, 2));
    if (ms > 0) await host.sleep(ms);
  }

  signal?.removeEventListener('abort', abort);
  for (const delivery of deliveries)
    Object.assign(delivery, { endedAt: scheduler.now, outcome: failed ? 'failed' : 'done' });
  note(failed ? 'fails' : 'finishes');
  if (failed) throw new Error('The work has failed.');
}
