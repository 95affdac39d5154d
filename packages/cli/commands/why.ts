import type { Finding } from '../../admin';
import { command, ExitCode, withAdmin } from '../command';
import { CREDENTIALS_HINT } from '../connection';
import { PROGRAM } from '../help';
import { parseSpan } from '../times';

export const why = command({
  name: 'why',
  args: 'GROUP [TOPIC]',
  summary: 'Say why a group is not getting messages.',
  details: "It changes nothing. Run it from the consumer's host to test its network too. It exits with 3 on a problem.",
  flags: {
    observe: { value: 'SPAN', help: 'how long an offset must stay unchanged to count as stuck (default: 6s)' },
  },
  examples: ['$0 why billing', '$0 why billing orders --observe 30s'],
  async run(invocation) {
    const { args, flags, json, out } = invocation;
    const [group = '', topic] = args;
    const observeMs = flags.observe === undefined ? undefined : parseSpan(flags.observe, '--observe');
    const diagnosis = withAdmin(invocation, (admin) => admin.diagnose(group, { topic, observeMs }));
    const findings = (await out.progress(diagnosis, () => 'Watching the group…')).map((finding) => ({
      ...finding,
      command: finding.blocker && skipCommand(group, finding.blocker, invocation.connectionWords),
    }));
    const healthy = findings.every(({ severity }) => severity !== 'problem');
    if (json) {
      await out.json({ healthy, findings });
    } else {
      await out.lines([
        ...(healthy ? ['No problem found.'] : []),
        ...findings.flatMap(linesOf),
        ...(findings.some(({ code, setting }) => code === 'ACCESS_DENIED' && setting === undefined)
          ? [CREDENTIALS_HINT]
          : []),
      ]);
    }
    return healthy ? ExitCode.OK : ExitCode.PROBLEMS_FOUND;
  },
});

function linesOf({ severity, code, message, command: skip }: Finding & { command: string | undefined }): string[] {
  const isProblem = severity === 'problem';
  const advice = isProblem
    ? 'To move it to the dead letters'
    : 'If it should not take this long, move it to the dead letters';
  return [isProblem ? `${code}: ${message}` : message, ...(skip ? [`  ${advice}: ${skip}`] : [])];
}

/** It has no `--yes`, so running it as printed only shows the message. */
function skipCommand(
  group: string,
  { queue, offset }: NonNullable<Finding['blocker']>,
  connection: readonly string[],
): string {
  const words = [
    group,
    queue.topic,
    '--queue',
    `${queue.brokerName}:${queue.queueId}`,
    '--offset',
    String(offset),
    ...connection,
  ];
  const forShell = (word: string): string => (/^[\w%:./@-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
  return [PROGRAM, 'skip', ...words.map(forShell)].join(' ');
}
