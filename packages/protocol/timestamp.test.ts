import { execFileSync } from 'node:child_process';
import fc from 'fast-check';
import { timestampRule } from './timestamp';

const read = (value) => timestampRule(value, 'when');
const utc = Date.UTC(2027, 0, 31, 9, 5);
const local = new Date(2027, 0, 31, 9, 5).getTime();

test.each([
  ...[new Date(utc), utc, ` ${utc} `, '2027-01-31T09:05Z', '2027-01-31 09:05:00 UTC'].map((value) => [value, utc]),
  ...['17:05:00+08:00', '17:05+0800', '17:05 +08', '03:35-05:30'].map((time) => [`2027-01-31T${time}`, utc]),
  ...['20270131090500', '202701310905', '2027-01-31 09:05', '2027/1/31 9:05:00', '2027.01.31t09:05'].map((value) => [
    value,
    local,
  ]),
  ['20270131090500250', local + 250],
  ['2027-01-31#09:05:00:250', local + 250],
  ['2027-01-31T09:05:00.123456789Z', utc + 123],
  ['2027-01-31', new Date(2027, 0, 31).getTime()],
  [0, 0],
])('%j is read', (value, expected) => {
  expect(read(value)).toBe(expected);
});

test('any ISO date is read as the moment it names', () => {
  const dates = fc.date({ min: new Date(0), max: new Date('9999-01-01'), noInvalidDate: true });
  fc.assert(
    fc.property(dates, (date) => read(date.toISOString()) === date.getTime()),
    { seed: 2 },
  );
});

test.each([
  ['now', 0],
  ['250ms', 250],
  ['15m', 900_000],
  ['-1.5H', 5_400_000],
  ['2 days ago', 172_800_000],
])('%s is an age', (value, ageMs) => {
  const before = Date.now();
  const at = read(value) + ageMs;
  expect(at >= before && at <= Date.now()).toBe(true);
});

test.each([
  ['01/02/2027', 'day first or month first'],
  [1_800_000_000, 'epoch seconds, milliseconds or a date'],
  ['20270131', 'epoch seconds, milliseconds or a date'],
  [20_270_131_090_500, 'Pass the former as a string'],
  [202_701_310_905, 'Pass the former as a string'],
  ...['270102101500', '2027013109', 999_999_999_999].map((value) => [value, 'epoch seconds, milliseconds or a date']),
  ['2099013109050', 'a digit missing'],
  ['202713010000', 'that exist'],
  [utc * 1000, 'microseconds'],
  ['1M', 'minutes or months'],
  ['2027-02-30', 'that exist'],
  ['20271301000000', 'that exist'],
  ['2027-01-31T09:05+99:00', 'that exist'],
  ...['yesterday', '', -1, 1.5, new Date(NaN), null].map((value) => [value, 'an ISO date such as']),
])('%j is refused: %s', (value, words) => {
  expect(() => read(value)).toThrow(words);
});

// Jest gives tests a copy of process.env, so only another process can change its zone.
test('a local time that a clock change repeats or skips is refused with both readings', () => {
  const cases = [
    ['America/New_York', '2027-11-07 01:30', /05:30:00.000Z or 2027-11-07T06:30:00.000Z, as a clock change repeats/],
    ['America/New_York', '20270314020000', /06:00:00.000Z or 2027-03-14T07:00:00.000Z, as a clock change skips/],
    ['Australia/Lord_Howe', '2027-04-04 01:45', /14:45:00.000Z or 2027-04-03T15:15:00.000Z, as a clock change repeats/],
    ['America/New_York', '2027-11-07 00:59:59', /^2027-11-07T04:59:59/],
    ['America/New_York', '2027-11-07 02:00', /^2027-11-07T07:00/],
    ['America/New_York', '2027-03-14 03:00', /^2027-03-14T07:00/],
    ['America/New_York', '2027-11-07 01:30-05:00', /^2027-11-07T06:30/],
    ['America/Sao_Paulo', '2018-11-04', /^2018-11-04T03:00/],
  ];
  const program = `for (const [zone, text] of ${JSON.stringify(cases)}) {
    process.env.TZ = zone;
    try { console.log(new Date(require('./timestamp').timestampRule(text, 'when')).toISOString()); }
    catch (error) { console.log(error.message); }
  }`;
  const output = execFileSync(process.execPath, ['--require', 'tsx/cjs', '-e', program], { cwd: __dirname });
  expect(String(output).trim().split('\n')).toEqual(cases.map(([, , expected]) => expect.stringMatching(expected)));
});
