import { sleep } from '../../packages/support/time';
import type { Job, Tally, Work } from './job';
import type { Dataset, Tallies, Testbed } from './testbed';

/** What a stage may use. */
export interface StageContext {
  readonly work: Work;
  /** Its `count` is already scaled. */
  readonly data: Dataset;
  readonly group: string;
  /** Starts the case's RocketMQ cluster on first use, and points the job at it. */
  readonly testbed: () => Promise<Testbed>;
  /** Starts any other server on first use, and stops it when the benchmark ends. */
  readonly shared: <T extends AsyncDisposable>(name: string, start: () => Promise<T>) => Promise<T>;
}

/** What one round of one side works on. */
export interface Round {
  readonly job: Partial<Job>;
  /** What the worker must report. Without it, the sides need only agree with each other. */
  readonly expected?: Tally;
  /** Runs once the worker says that it has started, and gives what it must report. */
  readonly during?: () => Promise<Tally>;
  /** Checks the outcome at the server. */
  readonly after?: () => Promise<void>;
}

/** Prepares a round. */
export type Stage = (context: StageContext) => Promise<Round>;

/** Selectors for the filler's tags and `bucket` property, by the tag of the messages that they match. */
export const FILTERS = {
  rare: { share: '1%', tags: 'rare', sql: 'bucket < 1' },
  high: { share: '50%', tags: 'high', sql: 'bucket >= 50' },
} as const;

function matching(byTag: Tallies, { tags, sql }: Work): Tally {
  const only = tags ?? Object.values(FILTERS).find((filter) => filter.sql === sql)?.tags;
  const total = { count: 0, checksum: 0 };
  for (const [tag, { count, checksum }] of Object.entries(byTag)) {
    if (only !== undefined && only !== tag) continue;
    total.count += count;
    total.checksum += checksum;
  }
  return total;
}

/** Filled topics, to be drained by a new group. */
export const backlog: Stage = async ({ testbed, data, work, group }) => {
  const bed = await testbed();
  const { topics, byTag } = await bed.filled(data);
  // Otherwise the Java client finds its retry topic only half a minute later.
  if (work.failTenth) await bed.create(1, [`%RETRY%${group}`]);
  const expected = matching(byTag, work);
  return { job: { topics, count: expected.count }, expected };
};

const WORDS = 'order paid shipped refund customer basket invoice item price total'.split(' ');

/** Text like JSON records, as the filler's bodies are. */
function recordText(length: number): string {
  let [text, state] = ['', 1];
  const draw = (below: number): number => (state = (state * 48_271) % 0x7fffffff) % below;
  while (text.length < length) text += `{"id":${draw(1e6)},"${WORDS[draw(10)] ?? ''}":"${WORDS[draw(10)] ?? ''}"},`;
  return text.slice(0, length);
}

/** An empty topic, to be sent to. */
export const sink: Stage = async ({ testbed, data }) => {
  const bed = await testbed();
  const topics = await bed.create(data.queues);
  const job = { topics, body: recordText(data.bodyBytes), codec: data.codec ?? 'ZLIB' };
  return { job, after: () => bed.expectStored(topics, data) };
};

/** An empty topic that gets one message at a time, from the same sender for both sides. */
export const trickle: Stage = async ({ testbed, data }) => {
  const bed = await testbed();
  const topics = await bed.create(data.queues);
  const during = async (): Promise<Tally> => {
    // Java's start() returns before its first pulls have reached the broker.
    await sleep(1000);
    return matching(await bed.trickle(topics, data, 2), {});
  };
  return { job: { topics }, during };
};

/** A topic that stays empty, for long enough that every long poll is renewed. */
export const silence: Stage = async ({ testbed, data }) => {
  const topics = await (await testbed()).create(data.queues);
  return { job: { topics, count: 0, idleMs: 21_000 }, expected: { count: 0, checksum: 0 } };
};
