import { command, ExitCode, withAdmin } from '../command';

export const groups = command({
  name: 'groups',
  args: '[TOPIC]',
  summary: 'List the consumer groups, or those of one topic.',
  flags: { all: { short: 'a', help: "also RocketMQ's own groups" } },
  examples: ['$0 groups', '$0 groups orders'],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const work = withAdmin(invocation, (admin) => admin.groups({ topic: args[0], all: flags.all }));
    const list = await out.progress(work, () => 'Asking about each group…');
    const rows = list.map(({ group, members, topics }) => [group, members, topics.join(',') || '-']);
    await out.list(json, list, ['GROUP', 'MEMBERS', 'TOPICS'], rows, 'There are no groups.');
    return ExitCode.OK;
  },
});
