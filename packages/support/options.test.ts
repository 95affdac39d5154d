import { quote } from './errors';
import { boolean, duration, implementing, integer, oneOf, optional, readOptions, text, withDefault } from './options';

const rules = {
  name: optional(text),
  count: withDefault(integer(1, 10), 5),
  timeoutMs: optional(duration(1)),
  enabled: optional(boolean),
  model: optional(oneOf(['CLUSTERING', 'BROADCASTING'])),
  store: optional(implementing('read', 'write')),
};
const read = (given) => readOptions('Thing', given, rules, { group: 'Write name.' });

test('defaults fill what is left out, and words are read in any case', () => {
  expect(read({ count: undefined, model: ' broadcasting ' })).toEqual({ count: 5, model: 'BROADCASTING' });
});

test.each([
  [undefined, 'The options of Thing must be an object, but it is missing.'],
  [{ count: '3' }, 'count must be a whole number from 1 to 10, but it is "3".'],
  [{ count: 1.5 }, 'but it is 1.5.'],
  [{ count: 11 }, 'but it is 11.'],
  [{ timeoutMs: NaN }, 'timeoutMs must be a number of milliseconds from 1 to 2147483647, but it is NaN.'],
  [{ timeoutMs: 2 ** 31 }, 'but it is 2147483648.'],
  [{ enabled: 'false' }, 'enabled must be true or false'],
  [{ name: '' }, 'name must be a string that is not empty'],
  [{ name: { secretKey: 'x' } }, 'but it is of type object.'],
  [{ model: 'fanout' }, 'one of CLUSTERING, BROADCASTING'],
  [{ store: { read() {} } }, 'an object with the methods read, write, but it has no method write.'],
  [{ timeout: 1 }, 'Thing has no option "timeout". Did you mean timeoutMs?'],
  [{ COUNT: 1 }, 'Did you mean count?'],
  [{ group: 'a' }, 'Write name.'],
  [{ constructor: 1 }, 'Its options are name, count, timeoutMs, enabled, model, store.'],
])('%j is refused: %s', (given, words) => {
  expect(() => read(given)).toThrow(
    expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(words) }),
  );
});

test('quoted text cannot forge a line or drive a terminal, and is cut short', () => {
  expect(quote('a\n\u001b[2J\u009b\u2028中')).toBe('"a\\n\\u001b[2J\\u009b\\u2028中"');
  expect(quote('x'.repeat(1000))).toHaveLength(203);
});

test.each([
  'amqp://user:SECRET@host',
  'user:SECRET@host:5672',
  'host:9876?secretKey=SECRET',
  '{"credentials":{"secretKey":"SECRET"}}',
  '"secretKey": "SECRET"',
  '-----BEGIN PRIVATE KEY-----\nSECRET',
])('%j is not quoted, wherever it is put', (setting) => {
  const places = [setting, { [setting]: true }, { count: setting }, { model: setting }, { store: setting }];
  for (const given of places) expect(() => read(given)).toThrow(/^(?!.*SECRET).*(not shown|it is a string)/s);
});

test('text in place of an object is never quoted, and JSON gets advice', () => {
  for (const given of ['SECRET', { store: 'SECRET' }]) expect(() => read(given)).toThrow(/but it is a string\.$/);
  expect(() => read('{"name":"a"}')).toThrow('If it is JSON, parse it first.');
});
