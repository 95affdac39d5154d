import fc from 'fast-check';
import { SELECTORS } from '../../test-broker/sql/cases.fixture';
import { compileSql } from '../../test-broker/sql/compile';
import { MessageSelector, toSelector, toSubscriptionData } from './selector';
import { sqlProblem } from './sql-syntax';

describe('tags', () => {
  test.each([
    [undefined, '*'],
    [' * ', '*'],
    ['', '*'],
    ['a||b', 'a || b'],
    [' a || || b || a ', 'a || b'],
    ['two words || 订单\u3000', 'two words || 订单\u3000'],
    [['a,b', 'c'], 'a,b || c'],
  ])('%j is sent as %j', (input, expression) => {
    expect(toSelector(input).expression).toBe(expression);
  });

  test.each([
    ...['a,b', 'a; b', 'a，b', 'a | b', 'a && b', 'a OR b', 'amount > 5'].map((input) => [input, 'is ambiguous']),
    ['||', 'names no tag'],
    [[''], 'names no tag'],
    ['a || *', 'mixes * with tags'],
    [[], 'must be tags'],
    [5, 'must be tags'],
  ])('%j is refused: %s', (input, words) => {
    expect(() => toSelector(input)).toThrow(words);
  });

  test("brokers are given Java's hashes", () => {
    const { codeSet } = toSubscriptionData('t', toSelector('TagA || Aa || BB || polygenelubricants || 😀'), 1);
    expect(codeSet).toEqual([2_598_919, 2112, 2112, -(2 ** 31), 1_772_899]);
  });
});

describe('SQL92', () => {
  test('blank text is refused', () => {
    expect(() => MessageSelector.bySql(' ')).toThrow('a condition such as');
  });

  test('what brokers refuse is refused here, and so is what they would misread', () => {
    const refused = SELECTORS.filter(([sql]) => sqlProblem(sql) !== undefined);
    expect(refused.filter(([, matches]) => matches === null)).toEqual(SELECTORS.filter(([, it]) => it === null));
    expect(refused.filter(([, matches]) => matches !== null).map(([sql]) => sql)).toEqual([
      ...['-n > 0', 'TRUE = b', 'b', 'NOT b', 'NOT n = 1', 'NULL'],
      ...['n = 1 whatever follows!', 'n = 1)', "s LIKE 'a%'", 'n + 1 = 2'],
    ]);
  });

  test('whatever passes here also compiles in brackets, as brokers are asked to', () => {
    const operand = fc.constantFrom(
      ...['a', 'in_', '0', '007', '5', '-5', '9L', '0L', '2.5', '.0', '1e3', '1e999', "'x''y'", 'TRUE', 'null'],
    );
    const words = (...parts) =>
      fc.tuple(...parts.map((it) => (Array.isArray(it) ? fc.constantFrom(...it) : it))).map((all) => all.join(' '));
    const { condition } = fc.letrec((tie) => ({
      condition: fc.oneof(
        { depthSize: 'medium' },
        words(operand, ['=', '<>', '>', '<=', 'IS', 'is not', 'contains', 'LIKE'], operand),
        words(operand, ['BETWEEN', 'not between'], operand, ['and'], operand),
        words(operand, ['IN (', "NOT IN ('a',"], operand, [')']),
        words(['(', 'NOT (', 'NOT', '/* c */'], tie('condition'), [')', '', '-- c']),
        words(['a = 1', 'a IS NULL', 'a'], ['AND', 'or', ''], tie('condition')),
      ),
    }));
    const passed = fc.sample(condition, { seed: 3, numRuns: 5000 }).filter((sql) => sqlProblem(sql) === undefined);
    for (const sql of passed) compileSql(`(${sql})`, { isV5: true });
    expect(passed.length).toBeGreaterThan(250);
  });

  test.each([
    ["a = 1 AND name LIKE 'x%'", 'from "name LIKE \'x%\'" on'],
    ['a = 1 AND', 'ends too early'],
    ['price > 0.0', 'Write 0'],
    ['NOT a = 1', 'NOT needs brackets'],
    ['a = 1 b = 2', 'from "b = 2" on: AND or OR is missing'],
    ['a = 1 = 2', 'a property or a constant'],
    ["5 = 'a'", 'different kinds'],
    ['5 IS NULL', 'needs a property'],
    ['a > - - b', 'only a number'],
    ["a IN ('x', 5)", 'from "5)" on'],
    [`${'('.repeat(100_000)}a = 1`, 'nested more than'],
    ['/* '.repeat(100_000), 'cannot be read'],
  ])('the problem is named: %#', (sql, words) => {
    expect(sqlProblem(sql)).toContain(words);
  });
});
