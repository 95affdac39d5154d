import { readFile, writeFile } from 'node:fs/promises';
import os from 'node:os';
import path from 'node:path';
import { format, resolveConfig } from 'prettier';
import { VERSIONS } from '../java';
import { ROOT } from '../java/toolchain';
import { isOrderly, MODES } from './member';
import type { Result } from './stage';

const PAGE = path.join(ROOT, 'docs/guarantees.md');
const MARKED = /(?<=<!-- churn:start -->).*(?=<!-- churn:end -->)/s;
const HEADER = ['Event', 'Mode', 'Messages', 'Lost', 'Repeated', 'Out of order', 'Longest pause'];

/** One event's results. */
export interface Outcome {
  readonly title: string;
  readonly results: readonly Result[];
}

export const seconds = (ms: number): string => `${(ms / 1000).toFixed(1)} s`;

/** A row for each mode. A cell holds our figure, then Java's if it ran. */
function rowsOf({ title, results }: Outcome): string[][] {
  return MODES.flatMap((mode) => {
    const sides = results.filter((result) => result.mode === mode);
    const cell = (figure: (result: Result) => string | number): string => sides.map(figure).join(' / ');
    if (!sides[0]) return [];
    const order = isOrderly(mode) ? cell((side) => side.outOfOrder) : '';
    const counts = [cell((side) => side.lost), cell((side) => side.repeated), order];
    return [
      [
        title,
        mode,
        cell((side) => side.sent.toLocaleString('en-US')),
        ...counts,
        cell((side) => seconds(side.pauseMs)),
      ],
    ];
  });
}

/** A sentence on what the brokers lost, if they did. */
function brokerLosses({ title, results }: Outcome): string[] {
  const count = results[0]?.lostByBroker ?? 0;
  return count > 0
    ? [`In "${title}" a broker lost ${count} messages that it had acknowledged. They are left out.`]
    : [];
}

/** An event for the terminal, with the faults that our members reported. */
export function describeOutcome(outcome: Outcome): string {
  const lines = rowsOf(outcome).map(([, mode = '', ...cells]) => {
    const figures = cells.flatMap((cell, index) =>
      cell ? [`${String(HEADER[index + 2]).toLowerCase()} ${cell}`] : [],
    );
    const faults = outcome.results.flatMap((result) => (result.mode === mode ? result.faults : []));
    return `  ${mode.padEnd(15)}${figures.join(', ')}${faults.length > 0 ? `  (${faults.join(', ')})` : ''}`;
  });
  return [outcome.title, ...lines, ...brokerLosses(outcome)].join('\n');
}

/** Puts the table between the page's markers. */
export async function writeTable(outcomes: readonly Outcome[], version: string, seed: string): Promise<void> {
  const page = await readFile(PAGE, 'utf8');
  if (!MARKED.test(page)) throw new Error(`${PAGE} has lost its churn:start and churn:end comments.`);
  const rows = outcomes.flatMap((outcome) => rowsOf(outcome).map(([title, ...rest], i) => [i ? '' : title, ...rest]));
  const table = [HEADER, HEADER.map((_, column) => (column < 2 ? '---' : '--:')), ...rows];
  const machine = `${os.availableParallelism()} cores of ${String(os.cpus()[0]?.model)}`;
  const withJava = outcomes.some(({ results }) => results.some(({ client }) => client === 'java'));
  const sides = withJava ? `Pairs are this client / the Java client ${VERSIONS[0]}.` : 'This client alone.';
  const content = [
    `${sides} Measured on RocketMQ ${version} with seed ${seed} and Node ` +
      `${process.versions.node}. All processes shared ${machine}, at a load average of ${String(os.loadavg()[2]?.toFixed(1))}.`,
    table.map((cells) => `| ${cells.join(' | ')} |`).join('\n'),
    ...outcomes.flatMap(brokerLosses),
  ].join('\n\n');
  const filled = page.replace(MARKED, () => `\n\n${content}\n\n`);
  await writeFile(PAGE, await format(filled, { ...(await resolveConfig(PAGE)), filepath: PAGE }));
}
