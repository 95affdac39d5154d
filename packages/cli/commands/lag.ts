import type { GroupLag, MQAdmin, QueueLag } from '../../admin';
import { queueKey } from '../../protocol/message-queue';
import { duration } from '../../support/options';
import { isRetriable, messageOf } from '../../support/errors';
import { formatSpan } from '../../support/spans';
import { now, sleep } from '../../support/time';
import { command, ExitCode, type Invocation, withAdmin } from '../command';
import { parseSpan } from '../times';

/** Rates are taken over this long, since consumers commit only every few seconds. */
const RATE_WINDOW_MS = 30_000;
const CLEAR_SCREEN = '\u001b[H\u001b[J';

interface Sample {
  readonly time: number;
  /** The queues of the group that was named. */
  readonly rows: readonly QueueLag[];
  /** Set when no group was named. */
  readonly groups?: readonly GroupLag[];
}

interface Trend {
  /** Messages consumed per second. */
  readonly rate?: number;
  /** Until the lag is gone, at the rates of consuming and producing. Null when it is not shrinking. */
  readonly drainMs?: number | null;
}

export const lag = command({
  name: 'lag',
  args: '[GROUP] [TOPIC]',
  summary: 'Show how far a group is behind on each queue, or all groups, worst first.',
  details: 'AGE is that of the oldest message waiting.',
  flags: {
    watch: { short: 'w', help: 'keep showing it, with the rate and the time to drain' },
    interval: { value: 'SPAN', help: 'how often to look while watching (default: 2s)' },
  },
  examples: ['$0 lag', '$0 lag -t orders', '$0 lag billing', '$0 lag billing orders --watch'],
  async run(invocation) {
    const { args, flags, out, signal } = invocation;
    const [group, topic] = args;
    const watching = flags.watch === true || flags.interval !== undefined;
    const intervalMs = duration(1)(parseSpan(flags.interval ?? '2s', '--interval'), '--interval');
    return withAdmin(invocation, async (admin) => {
      const samples: Sample[] = [];
      do {
        try {
          const sample = await out.progress(takeSample(admin, group, topic), () => 'Measuring…');
          while ((samples[1]?.time ?? Infinity) < sample.time - RATE_WINDOW_MS) samples.shift();
          if (watching && !invocation.json) await out.write(out.isTerminal ? CLEAR_SCREEN : samples[0] ? '\n' : '');
          await (sample.groups ? showGroups : showQueues)(invocation, sample, samples[0], watching);
          samples.push(sample);
        } catch (error) {
          if (samples.length === 0 || !(signal.aborted || isRetriable(error))) throw error;
          if (!signal.aborted) out.note(messageOf(error));
        }
        if (watching) await sleep(intervalMs, signal);
      } while (watching && !signal.aborted);
      return ExitCode.OK;
    });
  },
});

async function takeSample(admin: MQAdmin, group: string | undefined, topic: string | undefined): Promise<Sample> {
  if (group === undefined) return { rows: [], groups: await admin.lagByGroup({ topic }), time: now() };
  return { rows: await admin.lag(group, { topic }), time: now() };
}

function trendCells({ rate, drainMs }: Trend, watching: boolean): string[] {
  if (!watching) return [];
  return [rate === undefined ? '-' : `${rate}/s`, drainMs === null ? 'never' : drainMs ? formatSpan(drainMs) : '-'];
}

function trendOf(rows: readonly QueueLag[], before: ReadonlyMap<string, QueueLag>, elapsedMs: number): Trend {
  let [consumed, shrunk, left] = [0, 0, 0];
  for (const row of rows) {
    const earlier = before.get(queueKey(row)) ?? row;
    consumed += Math.max(0, row.consumerOffset - earlier.consumerOffset);
    shrunk += earlier.lag - row.lag;
    left += row.lag;
  }
  const drainMs = left === 0 ? 0 : shrunk > 0 ? Math.round((left / shrunk) * elapsedMs) : null;
  return { rate: Math.round((consumed / elapsedMs) * 10_000) / 10, drainMs };
}

async function showGroups(
  { out, json }: Pick<Invocation, 'out' | 'json'>,
  { groups = [], time }: Sample,
  earlier: Sample | undefined,
  watching: boolean,
): Promise<void> {
  const items = groups.map((item): GroupLag & Trend => {
    const before = earlier?.groups?.find(({ group }) => group === item.group)?.queues;
    if (!earlier || !before || item.error !== undefined) return item;
    return {
      ...item,
      ...trendOf(item.queues, new Map(before.map((row) => [queueKey(row), row])), time - earlier.time),
    };
  });
  const rows = items.map((item) => [
    item.group,
    item.lag ?? '?',
    item.ageMs === undefined ? '-' : formatSpan(item.ageMs),
    ...trendCells(item, watching),
    item.members,
    item.topics.join(','),
  ]);
  const heading = ['GROUP', 'LAG', 'AGE', ...(watching ? ['RATE', 'DRAIN'] : []), 'MEMBERS', 'TOPICS'];
  await out.list(json, items, heading, rows, 'No group has members or offsets.');
  for (const { group, error } of json ? [] : groups) if (error !== undefined) out.note(`${group}: ${error}`);
}

async function showQueues(
  { out, json }: Pick<Invocation, 'out' | 'json'>,
  { rows, time }: Sample,
  earlier: Sample | undefined,
  watching: boolean,
): Promise<void> {
  const before = new Map(earlier?.rows.map((row) => [queueKey(row), row]));
  const trend = (of: readonly QueueLag[]): Trend => (earlier ? trendOf(of, before, time - earlier.time) : {});
  const total = rows.reduce((sum, row) => sum + row.lag, 0);
  if (json) return out.json({ lag: total, ...trend(rows), queues: rows.map((row) => ({ ...row, ...trend([row]) })) });

  const cells = rows.map((row) => [
    row.topic,
    `${row.brokerName}:${row.queueId}`,
    row.consumerOffset,
    row.brokerOffset,
    row.lag,
    row.ageMs === undefined ? '-' : formatSpan(row.ageMs),
    ...trendCells(trend([row]), watching),
    row.owner ?? (row.held === undefined ? '-' : `POP, ${row.held} held`),
  ]);
  const heading = ['TOPIC', 'QUEUE', 'OFFSET', 'END', 'LAG', 'AGE', ...(watching ? ['RATE', 'DRAIN'] : []), 'OWNER'];
  return out.table(heading, [...cells, ['total', '', '', '', total, '', ...trendCells(trend(rows), watching)]]);
}
