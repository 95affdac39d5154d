import fc from 'fast-check';
import { SELECTORS, SUBJECTS } from './cases.fixture';
import { compileSql } from './compile';

const REFUSAL = /^It (ends too early|cannot be read from)/;
const compile = (source) => compileSql(source, { isV5: true });

test.each(SELECTORS)('%j matches %j', (source, expected) => {
  if (expected === null) return expect(() => compile(source)).toThrow(REFUSAL);
  const matches = compile(source);
  expect(SUBJECTS.flatMap((properties, index) => (matches(properties) ? index : [])).join('')).toBe(expected);
});

test('4.9 has no text operators, so their names are free', () => {
  expect(compileSql('contains = 1', { isV5: false })({ contains: '1' })).toBe(true);
  expect(() => compile('contains = 1')).toThrow(REFUSAL);
});

test('deep nesting is refused, and a long flat selector works', () => {
  expect(() => compile('('.repeat(100_000))).toThrow('nested more than 200 deep');
  const source = Array.from({ length: 20_000 }, (_, index) => `n = ${index}`).join(' OR ');
  expect(compile(source)({ n: '19999' })).toBe(true);
});

test('any run of tokens either compiles or is refused with its position', () => {
  const token = fc.constantFrom(
    ..."n s 1 2.5 'a' ( ) , = <> < - NOT AND OR IN IS NULL TRUE BETWEEN CONTAINS".split(' '),
  );
  const property = fc.property(fc.array(token, { maxLength: 9 }), (tokens) => {
    let outcome;
    try {
      outcome = typeof compile(tokens.join(' '))(SUBJECTS[0]);
    } catch (error) {
      outcome = error.message;
    }
    if (outcome !== 'boolean') expect(outcome).toMatch(REFUSAL);
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
