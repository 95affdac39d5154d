import type { CaseSet } from './case';
import { backlog } from './stages';

const sides = [{ label: 'this client', node: 'startup' }] as const;

/** What a program pays before its first message. Each round is a new process, so nothing is warm. */
export const STARTUP_CASES: CaseSet = {
  name: 'startup',
  title: 'Starting, in a new process',
  cases: [
    {
      name: 'import',
      title: 'Import the package',
      data: { count: 0 },
      work: { mode: 'import' },
      stage: () => Promise.resolve({ job: {} }),
      sides,
    },
    {
      name: 'first-message',
      title: 'From the constructor to the first message, as a new group',
      data: { count: 1600 },
      // The round ends at the first message, so there is no tally of the whole topic to expect.
      stage: async (context) => ({ job: (await backlog(context)).job }),
      sides,
    },
  ],
};
