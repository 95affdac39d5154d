import type { DeadLetterFilter, MQAdmin, RedriveOptions } from '../../admin';
import { count } from '../../admin/diagnosis/finding';
import { Property } from '../../protocol/properties';
import { InvalidArgumentError, quote } from '../../support/errors';
import { wallClock } from '../../support/time';
import {
  command,
  DRY_RUN_NOTE,
  ExitCode,
  type Flags,
  type FlagValues,
  type Invocation,
  wholeNumber,
  windowFlags,
  withAdmin,
  yesFlag,
} from '../command';
import { messageLine } from '../message-format';
import { parseWindow } from '../times';

const filterFlags = {
  topic: { short: 't', value: 'TOPIC', help: 'only those that were sent to this topic' },
  key: { short: 'k', value: 'KEY', help: 'only those with this key' },
  tags: { value: 'TAGS', help: "only those with one of these tags, as in 'a || b'" },
  ...windowFlags,
} as const satisfies Flags;

const changeFlags = { ...filterFlags, ...yesFlag };

function readFilter(flags: FlagValues<typeof filterFlags>): DeadLetterFilter {
  const { topic, key, tags } = flags;
  // An empty shell variable must not stand for "all".
  if (tags?.trim() === '') throw new InvalidArgumentError('--tags is empty. To take every tag, leave it out.');
  return { topic, key, tags, ...parseWindow(flags, wallClock()) };
}

export const dlqList = command({
  name: 'dlq list',
  args: 'GROUP',
  summary: "Print a group's dead letters that have not been redriven or discarded.",
  details: 'Each line has the time it died, its id, the topic it was sent to, the reason, tag, keys and body.',
  flags: { ...filterFlags, count: { short: 'c', value: 'N', help: 'stop after this many' } },
  examples: ['$0 dlq list billing', '$0 dlq list billing --since 2h --tags paid --json'],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const [group = ''] = args;
    const [limit, filter] = [wholeNumber(flags.count, '--count', 1), readFilter(flags)];
    let listed = 0;
    const work = withAdmin(invocation, async (admin) => {
      for await (const letter of admin.deadLetters(group, filter)) {
        const { [Property.RETRY_TOPIC]: topic = '-', [Property.DEAD_LETTER_REASON]: reason } = letter.properties;
        const place = `${letter.msgId} ${topic}${reason === undefined ? '' : ` reason=${JSON.stringify(reason)}`}`;
        await (json ? out.json(letter) : out.write(messageLine(letter, place)));
        if (++listed === limit) break;
      }
    });
    await out.progress(work, () => (listed === 0 ? 'Looking for dead letters…' : `Listed ${listed}…`));
    const isFiltered = Object.values(filter).some((value) => value !== undefined);
    if (listed === 0) out.note(`${quote(group)} has no dead letters waiting${isFiltered ? ' that match' : ''}.`);
    return ExitCode.OK;
  },
});

/** What differs between a redrive and a discard. */
interface Change<R extends { notFound: string[] }> {
  readonly verb: string;
  readonly pastTense: string;
  /** Said of an id whose letter no longer waits. */
  readonly ifNotWaiting: string;
  readonly apply: (admin: MQAdmin, group: string, options: RedriveOptions) => Promise<R>;
  readonly sort: (result: R) => [done: string[], notWaiting: string[]];
}

async function runChange<R extends { notFound: string[] }>(
  invocation: Invocation<typeof changeFlags>,
  change: Change<R>,
): Promise<number> {
  const { args, flags, json, out } = invocation;
  const [group = '', ...words] = args;
  const msgIds = words.length === 0 ? undefined : words.flatMap((word = '') => word.split(/[\s,;]+/)).filter(Boolean);
  if (msgIds?.length === 0) throw new InvalidArgumentError(`An ID is empty. To ${change.verb} all, give none.`);
  const dryRun = !flags.yes;
  let status = 'Looking for dead letters…';
  const onProgress = (done: number, total: number): void =>
    void (status = `${dryRun ? 'Read' : change.pastTense} ${done} of ${total}…`);
  const options = { ...readFilter(flags), msgIds, dryRun, onProgress };
  const work = withAdmin(invocation, (admin) => change.apply(admin, group, options));
  const result = await out.progress(work, () => status);

  const [done, notWaiting] = change.sort(result);
  const amount = count(done.length, 'dead letter');
  if (json) {
    await out.json({ dryRun, ...result });
  } else {
    await out.lines([
      ...(dryRun ? done : []),
      ...notWaiting.map((id) => `${id} ${change.ifNotWaiting}`),
      ...result.notFound.map((id) => `${id} is not among the dead letters of ${quote(group)}.`),
      dryRun ? `Would ${change.verb} ${amount}. ${DRY_RUN_NOTE}` : `${change.pastTense} ${amount}.`,
    ]);
  }
  return result.notFound.length > 0 ? ExitCode.FAILED : ExitCode.OK;
}

export const dlqRedrive = command({
  name: 'dlq redrive',
  args: 'GROUP [ID...]',
  summary: 'Give dead letters, all or those selected, to their group again.',
  details: 'No other group gets them, and none goes twice. Without --yes it only shows which would go.',
  flags: changeFlags,
  examples: ['$0 dlq redrive billing --since 2h', '$0 dlq redrive billing 7F00000112AB18B4AAC2076C1E060001 --yes'],
  run: (invocation) =>
    runChange(invocation, {
      verb: 'redrive',
      pastTense: 'Redrove',
      ifNotWaiting: 'has been redriven already.',
      apply: (admin, group, options) => admin.redrive(group, options),
      sort: (result) => [result.redriven, result.alreadyRedriven],
    }),
});

export const dlqDiscard = command({
  name: 'dlq discard',
  args: 'GROUP [ID...]',
  summary: 'Take dead letters, all or those selected, off the list.',
  details: 'A redrive that names an id still sends it, until it expires. Without --yes it only shows which would go.',
  flags: changeFlags,
  examples: ['$0 dlq discard billing --until 1d', '$0 dlq discard billing --key o-1 --yes'],
  run: (invocation) =>
    runChange(invocation, {
      verb: 'discard',
      pastTense: 'Discarded',
      ifNotWaiting: 'has been discarded or redriven already.',
      apply: (admin, group, options) => admin.discard(group, options),
      sort: (result) => [result.discarded, result.notWaiting],
    }),
});
