import { fanOut } from '../support/fan-out';
import { checkSql } from '../client/sql-check';
import type { MessageExt } from '../protocol/message-ext';
import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { type MessageSelector, type SelectorInput, toSelector } from '../protocol/selector';
import { abortSignal, boolean, optional, readOptions, type Rules, withDefault } from '../support/options';
import { wallClock } from '../support/time';
import { clearInterval, setInterval } from '../support/timers';
import {
  type AdminContext,
  offsetOf,
  type Position,
  positionOrOffsetRule,
  queuesRule,
  readerOf,
  readQueuesOf,
  selectQueues,
} from './admin-context';
import { QueueScan } from './queue-scan';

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

const readRules = {
  from: withDefault(positionOrOffsetRule, 'begin'),
  selector: (value): MessageSelector => toSelector(value as SelectorInput | undefined),
  queues: queuesRule,
  follow: withDefault(boolean, false),
  signal: optional(abortSignal),
} satisfies Rules<ReadOptions>;

/** Finds the start offset of each queue, and returns a generator that reads from there. */
export async function readTopic(
  outer: AdminContext,
  topic: string,
  options: ReadOptions,
): Promise<AsyncGenerator<MessageExt[], void>> {
  const { from, selector, queues: wanted, follow, signal } = readOptions('read', options, readRules);
  const { instance } = outer;
  const queues = await selectQueues(outer, topic, wanted);
  const brokerNames = [...new Set(queues.map((queue) => queue.brokerName))];
  if (selector.type === 'SQL92')
    await checkSql(instance, { consumerGroup: readerOf(outer, topic), topic, selector, brokerNames });

  const context = { ...outer, signal: AbortSignal.any([outer.signal, ...(signal ? [signal] : [])]) };
  const scan = new QueueScan(context, brokerNames.length);
  await fanOut(queues, async (queue) => {
    const end = await instance.queues.maxOffset(queue);
    const start = typeof from === 'number' ? Math.min(from, end) : await offsetOf(context, queue, from);
    scan.add(queue, { from: start, to: follow ? Infinity : end, selector });
  });

  const known = new Set(queues.map(queueKey));
  // A broker that was down at the call brings old messages with it, so a queue that appears is not read from its start.
  const lateFrom = from === 'begin' || from instanceof Date ? from : new Date(wallClock());
  const addNewQueues = async (): Promise<void> => {
    const isNew = (queue: MessageQueue): boolean => wanted(queue) && !known.has(queueKey(queue));
    await fanOut((await readQueuesOf(context, topic)).filter(isNew), async (queue) => {
      // If its broker does not answer, the next refresh tries again.
      const start = await offsetOf(context, queue, lateFrom).catch(() => undefined);
      if (start === undefined || known.has(queueKey(queue))) return;
      known.add(queueKey(queue));
      scan.add(queue, { from: start, to: Infinity, selector });
    });
  };
  return (async function* () {
    const refresh = (): void => void (follow && addNewQueues().catch(() => undefined));
    const timer = setInterval(refresh, ROUTE_REFRESH_MS).unref();
    context.signal.addEventListener('abort', () => clearInterval(timer));
    try {
      yield* scan.batches();
    } finally {
      clearInterval(timer);
    }
  })();
}
