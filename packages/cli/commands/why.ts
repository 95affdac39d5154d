import { command, ExitCode, withAdmin } from '../command';
import { CREDENTIALS_HINT } from '../connection';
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
    const findings = await out.progress(diagnosis, () => 'Watching the group…');
    const healthy = findings.every(({ severity }) => severity !== 'problem');
    if (json) {
      await out.json({ healthy, findings });
    } else {
      await out.lines([
        ...(healthy ? ['No problem found.'] : []),
        ...findings.map(({ severity, code, message }) => (severity === 'problem' ? `${code}: ${message}` : message)),
        ...(findings.some(({ code }) => code === 'ACCESS_DENIED') ? [CREDENTIALS_HINT] : []),
      ]);
    }
    return healthy ? ExitCode.OK : ExitCode.PROBLEMS_FOUND;
  },
});
