import { readFile, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { ROOT } from '../java/toolchain';
import { JAVA_CLIENT } from './case';
import { type Metric, METRICS } from './job';
import { metricsOf, ratioOf, type Result } from './results';

const PAGE = path.join(ROOT, 'docs/benchmark.md');
const CHART = path.join(ROOT, 'docs/benchmark.svg');
const MARKED = /(<!-- results:start -->).*(<!-- results:end -->)/s;

const number = (value: number): string => value.toLocaleString('en-US', { maximumSignificantDigits: 3 });

function ratioText(result: Result): string {
  const ratio = ratioOf(result);
  return ratio === undefined ? '' : `${ratio.toFixed(2)}x`;
}

function pairText({ sides }: Result, metric: Metric): string {
  const values = sides.flatMap(({ figures }) => figures[metric] ?? []);
  return values.map(number).join(' / ');
}

function titleText({ title, sides, measuredRoundTripMs }: Result): string {
  const rival = sides[1]?.label ?? JAVA_CLIENT.label;
  const against = rival === JAVA_CLIENT.label ? '' : `, against ${rival}`;
  return `${title}${measuredRoundTripMs ? ` (measured ${number(measuredRoundTripMs)} ms)` : ''}${against}`;
}

/** A result for the terminal. */
export function resultLine(result: Result): string {
  const figures = metricsOf([result]).map((metric) => `${METRICS[metric]}: ${pairText(result, metric)}`);
  return `${result.name.padEnd(14)} ${ratioText(result).padStart(7)}  ${titleText(result)}\n    ${figures.join('; ')}`;
}

/** One Markdown table for each section, with the columns that its cases have. */
export function renderTables(results: readonly Result[]): string {
  const tables = [...new Set(results.map(({ section }) => section))].map((section) => {
    const members = results.filter((result) => result.section === section);
    const metrics = metricsOf(members);
    const header = ['Case', 'Name', 'Ratio', ...metrics.map((metric) => METRICS[metric]), 'Rounds x messages'];
    const rows = members.map((result) => {
      const rounds = result.sides[0]?.rounds ?? [];
      const size = `${rounds.length} x ${(rounds[0]?.count ?? 0).toLocaleString('en-US')}`;
      const figures = metrics.map((metric) => pairText(result, metric));
      return [titleText(result), `\`${result.name}\``, ratioText(result), ...figures, size];
    });
    const rule = header.map((_, column) => (column < 2 ? '---' : '--:'));
    return `### ${section}\n\n${[header, rule, ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n')}`;
  });
  const machines = [...new Set(results.map(({ machine }) => machine))];
  return [`Measured on ${machines.join(', and on ')}.`, ...tables].join('\n\n');
}

/** A bar for each throughput ratio against Java, from the 1x line on a logarithmic scale. */
export function renderChart(results: readonly Result[]): string {
  const bars = results.flatMap((result) => {
    const ratio = result.sides[1]?.label === JAVA_CLIENT.label && result.sides[0]?.figures.rate && ratioOf(result);
    return ratio ? [{ title: result.title, ratio }] : [];
  });
  const powers = bars.map(({ ratio }) => Math.log2(ratio));
  const [low, high] = [Math.floor(Math.min(0, ...powers)), Math.ceil(Math.max(2, ...powers))];
  const [left, plot, top, row] = [430, 420, 56, 18];
  const [width, height] = [left + plot + 60, top + bars.length * row + 12];
  const x = (ratio: number): number => Math.round(left + ((Math.log2(ratio) - low) / (high - low)) * plot);
  const text = (atX: number, atY: number, anchor: string, content: string): string =>
    `<text x="${atX}" y="${atY}" text-anchor="${anchor}">${content.replaceAll('&', '&amp;').replaceAll('<', '&lt;')}</text>`;
  const grid = Array.from({ length: high - low + 1 }, (_, step) => 2 ** (low + step)).flatMap((ratio) => [
    `<path d="M${x(ratio)} ${top - 6}V${height - 8}" stroke="${ratio === 1 ? '#444' : '#ddd'}"/>`,
    text(x(ratio), top - 12, 'middle', `${ratio}x`),
  ]);
  const drawn = bars.flatMap(({ title, ratio }, index) => {
    const y = top + index * row;
    const [from, to] = [x(Math.min(1, ratio)), x(Math.max(1, ratio))];
    return [
      text(left - 10, y + 11, 'end', title),
      `<rect x="${from}" y="${y}" width="${to - from}" height="13" fill="${ratio < 1 ? '#c2571a' : '#2a6fb0'}"/>`,
      text(to + 5, y + 11, 'start', `${ratio.toFixed(1)}x`),
    ];
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="12">`,
    `<rect width="${width}" height="${height}" fill="#fff"/>`,
    text(width / 2, 20, 'middle', 'Messages per second, as a multiple of the official Java client (logarithmic scale)'),
    ...[...grid, ...drawn, '</svg>\n'],
  ].join('\n');
}

/** Puts the tables between the page's markers, and draws its chart. */
export async function writeReport(results: readonly Result[]): Promise<void> {
  if (results.length === 0) throw new Error('There are no results to write. Run the benchmark first.');
  const page = await readFile(PAGE, 'utf8');
  if (!MARKED.test(page)) throw new Error(`${PAGE} has lost its results:start and results:end comments.`);
  const content = `![Each case's speed as a multiple of the Java client's](benchmark.svg)\n\n${renderTables(results)}`;
  const filled = page.replace(MARKED, (_, start: string, end: string) => `${start}\n\n${content}\n\n${end}`);
  // Prettier cannot be loaded under Jest, which tests the rest of this file.
  const { format, resolveConfig } = await import('prettier');
  await writeFile(PAGE, await format(filled, { ...(await resolveConfig(PAGE)), filepath: PAGE }));
  await writeFile(CHART, renderChart(results));
}
