import { type CaseSet, JAVA_CLIENT, type Side } from './case';

/** The `tail` command. */
export const TAIL: Side = { label: 'this client', node: 'tail' };

/** The Java client has no such command, so it is compared with what one would be built on, which prints nothing. */
export const TAIL_CASES: CaseSet = {
  name: 'command',
  title: 'Command line',
  cases: [
    {
      name: 'tail',
      title: 'tail, 128 B (Java: poll(), printing nothing)',
      data: { count: 1_200_000 },
      work: { mode: 'poll' },
      sides: [TAIL, JAVA_CLIENT],
    },
  ],
};
