import type { PullResult } from '../client/queue-api';
import { loadCodec } from '../compression/compression';
import { MessageExt } from '../protocol/message-ext';
import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { RecordSet } from '../protocol/record-set';
import { MessageSelector } from '../protocol/selector';
import { isRetriable } from '../support/errors';
import { Backoff, sleep } from '../support/time';
import { type AdminContext, readerOf } from './admin-context';
import { ReadAhead } from './read-ahead';

/** The most that a broker at default settings puts in a reply. */
const FULL_STRIDE = 32;
/** After this many replies as predicted, a stride that has shrunk is tried at full length again. */
const REGROW_AFTER = 64;
/** A reply of this size was cut short by its bytes. A longer stride would miss, and its replies be fetched twice. */
const LARGE_REPLY_BYTES = 128 * 1024;
const MAX_WINDOW = 16;
const HOLD_MS = 15_000;
const MAX_BATCH_BYTES = 512 * 1024;
const EVERYTHING = MessageSelector.byTag('*');

export interface ScanOptions {
  readonly from: number;
  /** The offset to stop before. With Infinity it waits for new messages, and outlasts outages. */
  readonly to: number;
  readonly selector?: MessageSelector | undefined;
  /** With a `to` of Infinity: where the queue is known to end. */
  readonly end?: number;
  /** The most pulls in flight at once. */
  readonly window?: number;
  /** Shared by the scans of one broker that one reader merges. */
  readonly readAhead?: ReadAhead;
}

interface Pull {
  readonly offset: number;
  readonly reply: Promise<PullResult>;
  /** False for a long poll, which would keep its place for as long as the queue is quiet. */
  readonly placed: boolean;
}

/** Reads a stretch of one queue, in order, without joining a group. */
export async function* scanQueue(
  context: AdminContext,
  queue: MessageQueue,
  { from, to, selector = EVERYTHING, window = MAX_WINDOW, readAhead = new ReadAhead(), end = to }: ScanOptions,
): AsyncGenerator<RecordSet, void> {
  const { instance, signal, logger } = context;
  const consumerGroup = readerOf(context, queue.topic);
  const source = { queue, namespace: instance.namespace, tags: selector.tags };
  // With a filter, where a reply ends cannot be foreseen.
  const depth = selector.expression === '*' ? window : 1;
  const backoff = new Backoff(100, 2000);
  /** The first is the one being waited for or read. */
  const pulls: Pull[] = [];
  let [cursor, stride, asPredicted, failing, knownEnd] = [from, FULL_STRIDE, 0, false, end];
  const pull = (offset: number): void => {
    const placed = offset < knownEnd;
    const request = { consumerGroup, queue, offset, selector, maxMessages: Math.min(stride, to - offset) };
    const reply = instance.queues.pull({ ...request, holdMs: placed ? 0 : HOLD_MS });
    reply.catch(() => undefined);
    pulls.push({ offset, reply, placed });
  };
  const drop = (count = pulls.length): void => {
    for (const { reply, placed } of pulls.splice(0, count)) {
      if (!placed) continue;
      reply.then(
        ({ records }) => readAhead.give(records.length),
        () => readAhead.give(0),
      );
    }
  };

  try {
    while (cursor < to && !signal.aborted) {
      // The last round has read the first.
      drop(1);
      if (pulls[0]?.offset !== cursor) {
        drop();
        if (cursor < knownEnd) await readAhead.take();
        pull(cursor);
      }
      let next = (pulls.at(-1) as Pull).offset + stride;
      // The first reply shows how far one pull gets.
      const most = cursor === from ? 1 : depth;
      for (; pulls.length < most && next < knownEnd && readAhead.tryTake(); next += stride) pull(next);
      let reply: PullResult;
      try {
        reply = await (pulls[0] as Pull).reply;
      } catch (err) {
        if (signal.aborted) return;
        if (to !== Infinity || !isRetriable(err)) throw err;
        if (!failing) logger.warn({ err, queue: queueKey(queue) }, 'A queue cannot be read at present. Trying again.');
        failing = true;
        drop();
        await backoff.wait(signal);
        await instance.routes.refresh(queue.topic).catch(() => undefined);
        continue;
      }
      failing = false;
      backoff.reset();
      // An operator's reset of the borrowed group is not meant for this reader.
      if (reply.status === 'RESET') continue;
      const covered = reply.nextOffset - cursor;
      if (covered <= 0 && to !== Infinity) return;
      if (covered === 0) await sleep(10, signal);
      if (to === Infinity) knownEnd = reply.maxOffset;
      if (depth > 1 && covered > 0 && covered < stride && reply.nextOffset < knownEnd)
        [stride, asPredicted] = [covered, 0];
      else if (reply.records.length < LARGE_REPLY_BYTES && ++asPredicted === REGROW_AFTER) stride = FULL_STRIDE;

      const records = new RecordSet(reply.records, source);
      records.dropBefore(cursor);
      while (records.positions.length > 0 && records.offsetAt(records.positions.length - 1) >= to)
        records.positions.pop();
      cursor = reply.nextOffset;
      if (records.positions.length > 0) yield records;
    }
  } finally {
    drop();
  }
}

/** Inflates records, a bounded amount at a time. One that cannot be inflated is logged, and keeps its stored body. */
export async function* decodeAll(context: AdminContext, records: RecordSet): AsyncGenerator<MessageExt[], void> {
  let [batch, bytes] = [[] as MessageExt[], 0];
  for (const [index, at] of records.positions.entries()) {
    const loading = loadCodec(records.reader.sysFlag(at));
    if (loading) await loading;
    const message = decodeOne(context, records, index);
    batch.push(message);
    if ((bytes += message.body.length) < MAX_BATCH_BYTES) continue;
    yield batch;
    [batch, bytes] = [[], 0];
  }
  if (batch.length > 0) yield batch;
}

function decodeOne({ maxMessageBytes, logger }: AdminContext, records: RecordSet, index: number): MessageExt {
  try {
    return MessageExt.decode(records, index, maxMessageBytes);
  } catch (err) {
    const message = new MessageExt(records, index);
    logger.warn({ err, msgId: message.msgId }, 'A body cannot be inflated, and is given as it is stored.');
    return message;
  }
}

/** The messages of a stretch, with their bodies as stored. */
export async function* scanStored(
  context: AdminContext,
  queue: MessageQueue,
  options: ScanOptions,
): AsyncGenerator<MessageExt, void> {
  for await (const records of scanQueue(context, queue, options)) {
    for (const index of records.positions.keys()) yield new MessageExt(records, index);
  }
  // A stretch that was cut short must not pass for the whole.
  context.signal.throwIfAborted();
}

/** The first message of a stretch. */
export async function firstStored(
  context: AdminContext,
  queue: MessageQueue,
  options: ScanOptions,
): Promise<MessageExt | undefined> {
  for await (const message of scanStored(context, queue, { ...options, window: 1 })) return message;
  return undefined;
}
