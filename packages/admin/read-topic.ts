import { setMaxListeners } from 'node:events';
import { fanOut } from '../support/fan-out';
import { checkSql } from '../client/sql-check';
import type { MessageExt } from '../protocol/message-ext';
import { type MessageQueue, queueKey } from '../protocol/message-queue';
import type { RecordSet } from '../protocol/record-set';
import { type MessageSelector, type SelectorInput, toSelector } from '../protocol/selector';
import { InvalidArgumentError, quote } from '../support/errors';
import {
  abortSignal,
  boolean,
  callback,
  integer,
  optional,
  readOptions,
  type Rule,
  type Rules,
  withDefault,
} from '../support/options';
import { now, wallClock } from '../support/time';
import { TimeSlice } from '../support/time-slice';
import { clearInterval, setInterval } from '../support/timers';
import { type AdminContext, offsetOf, type Position, positionRule, readerOf, readQueuesOf } from './admin-context';
import { decodeAll, scanQueue } from './queue-scan';
import { ReadAhead } from './read-ahead';

const ROUTE_REFRESH_MS = 5000;

/** The options of `MQAdmin.read`. */
export interface ReadOptions {
  /** Where to start in each queue. Default `'begin'`. */
  readonly from?: Position | { readonly offset: number } | undefined;
  /** Tags or a `MessageSelector`. Default: every message. */
  readonly selector?: SelectorInput | undefined;
  /** Which queues to read. Default: all. */
  readonly queues?: ((queue: MessageQueue) => boolean) | undefined;
  /** Waits for new messages, and through outages, instead of stopping where the queues ended at the call. */
  readonly follow?: boolean | undefined;
  /** Ends the iteration, without an error. */
  readonly signal?: AbortSignal | undefined;
}

const fromRule: Rule<Position | number> = (value, name) =>
  typeof value === 'object' && value !== null && 'offset' in value
    ? integer(0)(value.offset, `${name}.offset`)
    : positionRule(value, name);

const readRules = {
  from: withDefault(fromRule, 'begin'),
  selector: (value): MessageSelector => toSelector(value as SelectorInput | undefined),
  queues: withDefault(callback<(queue: MessageQueue) => boolean>(), () => true),
  follow: withDefault(boolean, false),
  signal: optional(abortSignal),
} satisfies Rules<ReadOptions>;

type Scan = AsyncGenerator<RecordSet, void>;

/** Fixes where each queue starts, and gives what reads on from there. */
export async function readTopic(
  outer: AdminContext,
  topic: string,
  options: ReadOptions,
): Promise<AsyncGenerator<MessageExt[], void>> {
  const { from, selector, queues: wanted, follow, signal } = readOptions('read', options, readRules);
  const { instance } = outer;
  const queues = (await readQueuesOf(outer, topic)).filter(wanted);
  if (queues.length === 0) throw new InvalidArgumentError(`No queue of ${quote(topic)} is among those asked for.`);
  const brokerNames = [...new Set(queues.map((queue) => queue.brokerName))];
  if (selector.type === 'SQL92')
    await checkSql(instance, { consumerGroup: readerOf(outer, topic), topic, selector, brokerNames });

  const ended = new AbortController();
  const context = { ...outer, signal: AbortSignal.any([outer.signal, ended.signal, ...(signal ? [signal] : [])]) };
  setMaxListeners(0, context.signal);
  // Each broker has its own, or the pulls that wait for a silent one would take every place.
  const readAheads = new Map<string, ReadAhead>();
  const scan = (queue: MessageQueue, start: number, end: number): Scan => {
    const readAhead = readAheads.get(queue.brokerName) ?? new ReadAhead(brokerNames.length);
    readAheads.set(queue.brokerName, readAhead);
    return scanQueue(context, queue, { from: start, to: follow ? Infinity : end, end, selector, readAhead });
  };
  const scans = await fanOut(queues, async (queue) => {
    const end = await instance.queues.maxOffset(queue);
    const start = typeof from === 'number' ? Math.min(from, end) : await offsetOf(context, queue, from);
    return scan(queue, start, end);
  });

  const known = new Set(queues.map(queueKey));
  // A broker that was down at the call brings old messages with it, so a queue that appears is not read from its start.
  const lateFrom = from === 'begin' || from instanceof Date ? from : new Date(wallClock());
  const findNewQueues = async (): Promise<Scan[]> => {
    const isNew = (queue: MessageQueue): boolean => wanted(queue) && !known.has(queueKey(queue));
    const added: Scan[] = [];
    await fanOut((await readQueuesOf(context, topic)).filter(isNew), async (queue) => {
      // One whose broker does not answer is left for the next look.
      const start = await offsetOf(context, queue, lateFrom).catch(() => undefined);
      if (start === undefined || known.has(queueKey(queue))) return;
      known.add(queueKey(queue));
      added.push(scan(queue, start, start));
    });
    return added;
  };
  return merge(context, scans, follow ? findNewQueues : undefined, ended);
}

/** Takes from each scan in turn as it has something. A scan goes on only once its last reply has been taken. */
async function* merge(
  context: AdminContext,
  scans: readonly Scan[],
  findMore: (() => Promise<Scan[]>) | undefined,
  ended: AbortController,
): AsyncGenerator<MessageExt[], void> {
  const settled: { scan: Scan; step: Promise<IteratorResult<RecordSet, void>> }[] = [];
  const slice = new TimeSlice();
  let pending = 0;
  let wake = (): void => undefined;
  const advance = (scan: Scan): void => {
    const step = scan.next();
    const report = (): void => {
      settled.push({ scan, step });
      wake();
    };
    pending++;
    step.then(report, report);
  };
  const lookForMore = (): void =>
    void findMore?.().then(
      (more) => more.forEach(advance),
      () => undefined,
    );
  const timer = setInterval(lookForMore, ROUTE_REFRESH_MS).unref();
  context.signal.addEventListener('abort', () => {
    clearInterval(timer);
    wake();
  });
  try {
    scans.forEach(advance);
    while (pending > 0 && !context.signal.aborted) {
      const next = settled.shift();
      if (!next) {
        await new Promise<void>((resolve) => (wake = resolve));
        continue;
      }
      pending--;
      const step = await next.step;
      if (step.done) continue;
      advance(next.scan);
      for await (const messages of decodeAll(context, step.value)) {
        yield messages;
        // Node reads a busy socket up to 32 times in one turn, and each reply taken here asks the broker for another.
        if (slice.isOver(now())) await slice.next();
      }
    }
  } finally {
    clearInterval(timer);
    ended.abort();
  }
}
