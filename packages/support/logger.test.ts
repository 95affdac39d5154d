import { loggerRule } from './logger';

test('a logger is called as a method, and what it throws reaches no caller', () => {
  const fail = jest.fn(() => {
    throw new Error('The disk is full.');
  });
  const given = { debug: fail, info: fail, warn: fail, error: fail };
  const logger = loggerRule(given, 'logger');
  for (const level of Object.keys(given)) logger[level]({ level }, 'text');
  expect(fail.mock.calls).toEqual(Object.keys(given).map((level) => [{ level }, 'text']));
  expect(fail.mock.contexts).toEqual([given, given, given, given]);
});
