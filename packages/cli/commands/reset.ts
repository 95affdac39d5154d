import { InvalidArgumentError } from '../../support/errors';
import { wallClock } from '../../support/time';
import { command, ExitCode, withAdmin } from '../command';
import { parsePosition } from '../times';

export const reset = command({
  name: 'reset',
  args: 'GROUP TOPIC',
  summary: 'Move a group, running or stopped, to a time, the beginning or the end.',
  details: 'Without --yes it only shows what would change.',
  flags: {
    to: { value: 'TIME', help: 'begin, end, a time, or a span back from now such as 15m' },
    yes: { short: 'y', help: 'do it' },
  },
  examples: ['$0 reset billing orders --to 2h', '$0 reset billing orders --to 2025-03-01T14:30:00Z --yes'],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const [group = '', topic = ''] = args;
    if (flags.to === undefined)
      throw new InvalidArgumentError('Say where to: --to begin, --to end, --to 15m or a time.');
    const [to, dryRun] = [parsePosition(flags.to, '--to', wallClock()), !flags.yes];
    const work = withAdmin(invocation, (admin) => admin.resetOffset(group, topic, to, { dryRun }));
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
    const effect = `to ${to instanceof Date ? to.toISOString() : `the ${to === 'end' ? to : 'beginning'}`}: ${repeated} to repeat, ${skipped} to skip.`;
    await out.lines([dryRun ? `Would reset ${effect} Nothing has changed; add --yes to do it.` : `Reset ${effect}`]);
    return ExitCode.OK;
  },
});
