import { CASE_SETS } from './cases';
import { sampleMatrix } from './matrix';
import { renderChart, renderTables } from './report';
import { ratioOf } from './results';
import { checkTally, summarise } from './runner';

const result = (ours, java) => ({
  ...{ name: 'case', title: 'A <case>', section: 'Section', machine: 'a machine' },
  sides: [
    { label: 'this client', figures: ours, rounds: [{ count: 1000 }] },
    { label: 'Java', figures: java, rounds: [{ count: 1000 }] },
  ],
});

test('a figure is the median of the rounds, and memory their peak', () => {
  const rounds = [900, 100, 20].map((rate, index) => ({ rate, rssMb: 50 + index }));
  expect(summarise(rounds)).toEqual({ rate: 100, rssMb: 52 });
  expect(summarise(rounds.slice(1)).rate).toBe(60);
});

test.each([
  { count: 11, checksum: 5 },
  { count: 10, checksum: 6 },
])('a side that did other work fails: %j', (seen) => {
  expect(() => checkTally('Java', seen, { count: 10, checksum: 5 })).toThrow('not 10 messages with checksum 5');
});

test('a ratio above 1 favours this client, whichever way the figure runs', () => {
  expect(ratioOf(result({ rate: 300, cpuUs: 9 }, { rate: 100, cpuUs: 1 }))).toBe(3);
  expect(ratioOf(result({ p50Ms: 2 }, { p50Ms: 1 }))).toBe(0.5);
});

test('the tables and the chart show a loss as a loss', () => {
  const results = [result({ rate: 123_456 }, { rate: 246_912 })];
  expect(renderTables(results)).toContain('| A <case> | `case` | 0.50x | 123,000 / 247,000 | 1 x 1,000 |');
  expect(renderChart(results)).toMatch(/A &lt;case>.*\n<rect x="430" [^>]*width="140"/);
});

test('a seed always draws the same cases, and another seed others', () => {
  const titles = (seed) => sampleMatrix(seed, 20).cases.map(({ title }) => title);
  expect(titles(1)).toEqual(titles(1));
  expect(titles(1)).not.toEqual(titles(2));
});

test('each name selects one case or one set', () => {
  const names = CASE_SETS.flatMap((set) => [set, ...set.cases]).map(({ name }) => name);
  expect(names).toEqual([...new Set(names)]);
});
