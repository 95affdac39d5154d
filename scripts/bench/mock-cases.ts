import type { Case, CaseSet } from './case';

const mockCase = (name: string, title: string, mode: string, count: number): Case => ({
  name,
  title,
  data: { count },
  work: { mode },
  // The worker starts its own servers, and checks that it got what it published.
  stage: () => Promise.resolve({ job: {} }),
  sides: [{ label: 'MockCluster', node: 'mock' }],
});

/** The test broker. The two sizes show whether time and memory grow in step with the messages. */
export const MOCK_CASES: CaseSet = {
  name: 'mock',
  title: 'MockCluster, with the consumer in the same process',
  cases: [
    mockCase('mock-start', 'Start', 'start', 0),
    mockCase('mock-100k', 'Publish and drain 100,000 x 128 B', 'drain', 100_000),
    mockCase('mock-1m', 'Publish and drain 1,000,000 x 128 B', 'drain', 1_000_000),
  ],
};
