import { execFileSync } from 'node:child_process';
import { Readable } from 'node:stream';
import fc from 'fast-check';
import { formatSpan } from '../support/spans';
import { readLines } from './lines';
import { parsePosition, parseTime } from './times';

const NOW = Date.parse('2025-06-01T12:00:00Z');
const local = new Date(2025, 2, 1, 14, 30, 5);

describe('times', () => {
  test.each([
    ['2025-03-01T14:30:05Z', new Date('2025-03-01T14:30:05Z')],
    ['2025-03-01 14:30:05.25+08:00', new Date('2025-03-01T06:30:05.250Z')],
    ['2025-03-01t14:30-0330', new Date('2025-03-01T18:00:00Z')],
    ['2025-03-01 14:30 UTC', new Date('2025-03-01T14:30:00Z')],
    ['2025-03-01T14:30:05', local],
    [' 2025/3/1 14:30:05 ', local],
    ['2025-03-01#14:30:05:000', local],
    ['20250301143005', local],
    ['2025-03-01', new Date(2025, 2, 1)],

    ['1740839405000', new Date(1740839405000)],
    ['15m', new Date(NOW - 900_000)],
    ['1H 30min ago', new Date(NOW - 5_400_000)],
    ['now-1.5d', new Date(NOW - 129_600_000)],
    ['Earliest', 'begin'],
    ['now', 'end'],
  ])('%j is understood', (text, expected) => {
    expect(parsePosition(text, '--to', NOW)).toEqual(expected);
  });

  test.each([
    ['01/02/2025', /day first or month first/],
    ['1740839405', /epoch seconds/],
    ['15', /ambiguous/],
    ['1M', /minutes or months/],
    ['2y', /unknown unit/],
    ['2025-02-30', /date and time that exist/],
    ['20250301250000', /date and time that exist/],
    ['2026-01-01', /in the future/],
    ['yesterday', /must be .*ISO date/],
  ])('%j gets a message', (text, message) => {
    expect(() => parsePosition(text, '--to', NOW)).toThrow(message);
  });

  test('a span can count ahead', () => {
    expect(parseTime('in 15m', '--deliver-at', 'ahead', NOW)).toEqual(new Date(NOW + 900_000));
    expect(() => parseTime('15m ago', '--deliver-at', 'ahead', NOW)).toThrow(/counts back/);
    expect(() => parseTime('2025-06-01T11:00Z', '--deliver-at', 'ahead', NOW)).toThrow(/has passed/);
  });

  test('a local time that the clocks repeat gets a message', () => {
    const script = `for (const text of ['2024-10-27 02:30', '2024-10-27 02:30+01:00', '2024-10-27 03:30'])
      try { console.log(require('./times.ts').parseTime(text, '--to', 'ago', 0).toISOString()) } catch (e) { console.log(e.message) }`;
    const options = { cwd: __dirname, env: { ...process.env, TZ: 'Europe/Berlin' }, encoding: 'utf8' };
    const printed = execFileSync(process.execPath, ['--import', 'tsx', '-e', script], options);
    expect(printed).toMatch(/--to is ambiguous.*\n2024-10-27T01:30:00.000Z\n2024-10-27T02:30:00.000Z\n/);
  });

  test('spans are shown in two units', () => {
    expect([250, 59_000, 200_000, 90_000_000].map(formatSpan)).toEqual(['250ms', '59s', '3m 20s', '1d 1h']);
  });
});

describe('lines', () => {
  const read = async (chunks, encoding = 'utf-8') =>
    (await Readable.from(readLines(Readable.from(chunks), encoding, 100)).toArray()).flat();

  test('come out the same for any line ending, byte-order mark, blank lines and split into chunks', async () => {
    const line = fc.constantFrom('a', ' b ', '中😀', '', ' \t');
    const input = [
      fc.array(line),
      fc.constantFrom('\n', '\r\n', '\r'),
      fc.constantFrom('', '\ufeff'),
      fc.integer({ min: 1, max: 9 }),
    ];
    const holds = async (lines, ending, mark, size) => {
      const bytes = Buffer.from(mark + lines.join(ending));
      const chunks = Array.from({ length: Math.ceil(bytes.length / size) }, (_, i) =>
        bytes.subarray(i * size, (i + 1) * size),
      );
      expect(await read(chunks)).toEqual(
        lines.map((text, i) => ({ number: i + 1, text })).filter(({ text }) => text.trim()),
      );
    };
    await fc.assert(fc.asyncProperty(...input, holds), { seed: 3 });
  });

  test('in another encoding are refused until it is named', async () => {
    const utf16 = Buffer.from('\ufeffé\r\nb', 'utf16le');
    await expect(read([utf16])).rejects.toThrow(/not utf-8 text.*--encoding/);
    await expect(read([Buffer.from('ab', 'utf16le')])).rejects.toThrow(/NUL/);
    expect((await read([utf16], 'utf-16le')).map(({ text }) => text)).toEqual(['é', 'b']);
  });

  test('that never end are refused at the limit', async () => {
    function* endless() {
      for (;;) yield Buffer.alloc(30, 'x');
    }
    await expect(read(endless())).rejects.toThrow(/Line 1 is over the 100 bytes/);
  });
});
