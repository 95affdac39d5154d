import { Property } from '../../protocol/properties';
import { InvalidArgumentError, quote } from '../../support/errors';
import { command, ExitCode, wholeNumber, withAdmin } from '../command';
import { messageLine } from '../message-format';

export const dlqList = command({
  name: 'dlq list',
  args: 'GROUP',
  summary: "Print a group's dead letters that have not been redriven.",
  details: 'Each line has the time it died, its id, the topic it was sent to, tag, keys and body.',
  flags: { count: { short: 'c', value: 'N', help: 'stop after this many' } },
  examples: ['$0 dlq list billing', '$0 dlq list billing --json'],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const [group = ''] = args;
    const limit = wholeNumber(flags.count, '--count', 1);
    let count = 0;
    const work = withAdmin(invocation, async (admin) => {
      for await (const letter of admin.deadLetters(group)) {
        const place = `${letter.msgId} ${letter.properties[Property.RETRY_TOPIC] ?? '-'}`;
        await (json ? out.json(letter) : out.write(messageLine(letter, place)));
        if (++count === limit) break;
      }
    });
    await out.progress(work, () => (count === 0 ? 'Looking for dead letters…' : `Listed ${count}…`));
    if (count === 0) out.note(`${quote(group)} has no dead letters waiting.`);
    return ExitCode.OK;
  },
});

export const dlqRedrive = command({
  name: 'dlq redrive',
  args: 'GROUP [ID...]',
  summary: 'Give dead letters, all or those named, to their group again.',
  details: 'No other group gets them, and none goes twice. Without --yes it only shows which would go.',
  flags: { yes: { short: 'y', help: 'do it' } },
  examples: ['$0 dlq redrive billing', '$0 dlq redrive billing 7F00000112AB18B4AAC2076C1E060001 --yes'],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const [group = '', ...words] = args;
    const msgIds = words.length === 0 ? undefined : words.flatMap((word) => word.split(/[\s,;]+/)).filter(Boolean);
    // An empty shell variable must not stand for "all".
    if (msgIds?.length === 0) throw new InvalidArgumentError('An ID is empty. To redrive all, give none.');
    const dryRun = !flags.yes;
    let status = 'Looking for dead letters…';
    const onProgress = (done: number, total: number): void =>
      void (status = `${dryRun ? 'Read' : 'Redriven'} ${done} of ${total}…`);
    const work = withAdmin(invocation, (admin) => admin.redrive(group, { msgIds, dryRun, onProgress }));
    const result = await out.progress(work, () => status);

    const { redriven, alreadyRedriven, notFound } = result;
    const amount = `${redriven.length} dead letter${redriven.length === 1 ? '' : 's'}`;
    if (json) {
      await out.json({ dryRun, ...result });
    } else {
      await out.lines([
        ...(dryRun ? redriven : []),
        ...alreadyRedriven.map((id) => `${id} has been redriven already.`),
        ...notFound.map((id) => `${id} is not among the dead letters of ${quote(group)}.`),
        dryRun ? `Would redrive ${amount}. Nothing has changed; add --yes to do it.` : `Redrove ${amount}.`,
      ]);
    }
    return notFound.length > 0 ? ExitCode.FAILED : ExitCode.OK;
  },
});
