import type { OffsetChange, Position } from '../../admin';
import { InvalidArgumentError } from '../../support/errors';
import { wallClock } from '../../support/time';
import { command, DRY_RUN_NOTE, exclusive, ExitCode, wholeNumber, withAdmin, yesFlag } from '../command';
import { QueueFilter } from '../queue-filter';
import { formatTime, parsePosition } from '../times';

export const reset = command({
  name: 'reset',
  args: 'GROUP TOPIC',
  summary: 'Move a group, running or stopped, to a time, an offset, the beginning or the end.',
  details: 'Without --yes it only shows what would change.',
  flags: {
    to: { value: 'TIME', help: 'begin, end, a time, or a span back from now such as 15m' },
    offset: { short: 'o', value: 'N', help: 'go to this offset instead; it needs exactly one queue' },
    queue: { short: 'q', value: '[BROKER:]ID', multiple: true, help: 'move only this queue; may be repeated' },
    ...yesFlag,
  },
  examples: [
    '$0 reset billing orders --to 2h',
    '$0 reset billing orders --to 2025-03-01T14:30:00Z --yes',
    '$0 reset billing orders --queue broker-a:3 --offset 1200',
  ],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const [group = '', topic = ''] = args;
    exclusive({ '--to': flags.to, '--offset': flags.offset });
    const offset = wholeNumber(flags.offset, '--offset', 0);
    const position = flags.to === undefined ? undefined : parsePosition(flags.to, '--to', wallClock());
    const [to, dryRun] = [offset === undefined ? position : { offset }, !flags.yes];
    if (to === undefined)
      throw new InvalidArgumentError('Say where to: --to begin, --to end, --to 15m, a time, or --offset N.');
    const filter = flags.queue && new QueueFilter(flags.queue);
    const work = withAdmin(invocation, async (admin) => {
      const reset = (isTrial: boolean): Promise<OffsetChange[]> =>
        admin
          .resetOffset(group, topic, to, { dryRun: isTrial, queues: filter?.accepts })
          .finally(() => filter?.refuseUnknown());
      // A misspelt queue must be refused before any other is moved.
      if (filter && !dryRun) await reset(true);
      return reset(dryRun);
    });
    const queues = await out.progress(work, () => (dryRun ? 'Finding the offsets…' : 'Resetting…'));
    const repeated = queues.reduce((sum, queue) => sum + Math.max(0, queue.from - queue.to), 0);
    const skipped = queues.reduce((sum, queue) => sum + Math.max(0, queue.to - queue.from), 0);
    if (json) return out.json({ dryRun, to, repeated, skipped, queues }).then(() => ExitCode.OK);

    const rows = queues.map((queue) => [
      `${queue.brokerName}:${queue.queueId}`,
      queue.from,
      queue.to,
      queue.to - queue.from,
    ]);
    await out.table(['QUEUE', 'FROM', 'TO', 'CHANGE'], rows);
    const effect = `to ${describe(to)}: ${repeated} to repeat, ${skipped} to skip.`;
    await out.lines([dryRun ? `Would reset ${effect} ${DRY_RUN_NOTE}` : `Reset ${effect}`]);
    return ExitCode.OK;
  },
});

function describe(place: Position | { offset: number }): string {
  if (typeof place === 'string') return place === 'end' ? 'the end' : 'the beginning';
  return place instanceof Date ? formatTime(place) : `offset ${place.offset}`;
}
