import { ProtocolError, RocketMQError } from '../support/errors';
import { type Checkpoint, readCount, readRetryKind } from './checkpoint';
import { MessageFlag } from './codes';
import type { Values } from './fields';
import { MAX_POP_MESSAGES, type PopRequests } from './pop-requests';
import { RecordReader } from './record';

export type PopHeader = Values<typeof PopRequests.pop.reply>;

/** What one pop took from one queue. */
export interface PoppedRecords {
  readonly checkpoint: Checkpoint;
  /** The queue offset of each record. */
  readonly offsets: readonly number[];
  readonly records: Buffer;
  /** In an orderly pop: how often each record was popped before. The records themselves do not show that. */
  readonly earlierPops: readonly number[] | undefined;
}

/**
 * Splits a pop reply by queue. Throws if the records do not agree with the header.
 *
 * The header lists the queues in the order of their records. That is the one way to tell a retry from a first delivery
 * that works on both of the broker's engines, and it reads no topic or property.
 */
export function splitPopReply(header: PopHeader, body: Buffer): PoppedRecords[] {
  const { popTime, invisibleTime, reviveQid, startOffsetInfo = '', msgOffsetInfo = '', orderCountInfo } = header;
  const reader = new RecordReader(body);
  const offsetLists = msgOffsetInfo.split(';');
  const counts = orderCountInfo === undefined ? undefined : readOrderCounts(orderCountInfo);
  let at = 0;
  const parts = startOffsetInfo.split(';').map((entry, index): PoppedRecords => {
    const [kind, id, start] = entry.split(' ');
    const [retryKind, queueId] = [readRetryKind(kind, entry), readCount(id, entry)];
    const startOffset = readCount(start, entry);
    const [listKind, listId, list = ''] = (offsetLists[index] ?? '').split(' ');
    const offsets = list.split(',').map((offset) => readCount(offset, list));
    if (listKind !== kind || listId !== id || offsets.length > MAX_POP_MESSAGES) throw mismatch();
    const from = at;
    for (const offset of offsets) {
      const size = reader.measure(at);
      if (reader.sysFlag(at) & MessageFlag.INNER_BATCH) throw innerBatch();
      if (reader.queueId(at) !== queueId || reader.queueOffset(at) !== offset) throw mismatch();
      if (offset < startOffset) throw mismatch();
      at += size;
    }
    return {
      checkpoint: { retryKind, queueId, startOffset, popTime, invisibleTime, reviveQid },
      offsets,
      records: body.subarray(from, at),
      earlierPops: counts && offsets.map((offset) => counts.get(`qo${queueId}%${offset}`) ?? counts.get(id ?? '') ?? 0),
    };
  });
  if (at !== body.length) throw mismatch();
  return parts;
}

/** The lists in the header of a pop reply, for the mock. */
export function describePopped(
  parts: readonly Omit<PoppedRecords, 'records'>[],
): Pick<PopHeader, 'startOffsetInfo' | 'msgOffsetInfo' | 'orderCountInfo'> {
  const list = (entriesOf: (part: (typeof parts)[number], id: number) => string[]): string | undefined =>
    parts
      .flatMap((part) => entriesOf(part, part.checkpoint.queueId).map((rest) => `${part.checkpoint.retryKind} ${rest}`))
      .join(';') || undefined;
  return {
    startOffsetInfo: list(({ checkpoint }, id) => [`${id} ${checkpoint.startOffset}`]),
    msgOffsetInfo: list(({ offsets }, id) => [`${id} ${offsets.join()}`]),
    orderCountInfo: list(({ offsets, earlierPops }, id) => {
      if (!earlierPops) return [];
      const each = earlierPops.flatMap((count, index) => (count > 0 ? `qo${id}%${offsets[index] ?? 0} ${count}` : []));
      return [...each, `${id} ${Math.min(...earlierPops)}`];
    }),
  };
}

/** By `qo<queueId>%<offset>` for one message, and by queue id for the lowest count of that queue. */
function readOrderCounts(info: string): Map<string, number> {
  return new Map(
    info.split(';').map((entry) => {
      const [, key = '', count] = entry.split(' ');
      return [key, readCount(count, entry)];
    }),
  );
}

function mismatch(): ProtocolError {
  return new ProtocolError('The records of a pop reply do not agree with its header.');
}

function innerBatch(): RocketMQError {
  const message = 'The topic stores batches as single records (BatchCQ), which POP cannot acknowledge. Use pull mode.';
  return new RocketMQError('NOT_SUPPORTED', message);
}
