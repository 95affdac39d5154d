import { InvalidArgumentError, quote } from '../../support/errors';
import { command, DRY_RUN_NOTE, ExitCode, wholeNumber, withAdmin, yesFlag } from '../command';
import { messageLine, placeOf } from '../message-format';
import { QueueFilter } from '../queue-filter';

export const skip = command({
  name: 'skip',
  args: 'GROUP TOPIC',
  summary: 'Move the message that blocks a queue to the dead letters.',
  details: 'The group, running or stopped, repeats and skips nothing else. Without --yes it only shows the message.',
  flags: {
    queue: { short: 'q', value: '[BROKER:]ID', help: 'the queue; name the broker if the topic has several' },
    offset: { short: 'o', value: 'N', help: 'the offset of the message, as "why" gives it' },
    ...yesFlag,
  },
  examples: ['$0 skip billing orders --queue broker-a:3 --offset 1200', '$0 skip billing orders -q 3 -o 1200 --yes'],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const [[group = '', topic = ''], dryRun] = [args, !flags.yes];
    const offset = wholeNumber(flags.offset, '--offset', 0);
    if (flags.queue === undefined || offset === undefined)
      throw new InvalidArgumentError('Name the message with --queue and --offset. "why" prints both.');
    const filter = new QueueFilter([flags.queue]);
    const result = await withAdmin(invocation, async (admin) => {
      const queue = filter.theOne((await admin.describeTopic(topic)).queues);
      return admin.skip(group, queue, offset, { dryRun });
    });
    if (json) return out.json({ dryRun, ...result }).then(() => ExitCode.OK);
    const { message } = result;
    await out.write(messageLine(message, placeOf(message)));
    const what = `${message.msgId} to the dead letters of ${quote(group)}.`;
    await out.lines([dryRun ? `Would move ${what} ${DRY_RUN_NOTE}` : `Moved ${what}`]);
    return ExitCode.OK;
  },
});
