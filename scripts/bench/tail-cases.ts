import { type CaseSet, JAVA_CLIENT } from './case';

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
      sides: [{ label: 'this client', node: 'tail' }, JAVA_CLIENT],
    },
  ],
};
