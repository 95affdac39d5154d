import { ProtocolError, quote } from '../support/errors';
import { RETRY_PREFIX } from './names';

/** Where a popped message is stored: 0 in its own topic, 1 in `%RETRY%group_topic`, 2 in `%RETRY%group+topic`. */
export type RetryKind = 0 | 1 | 2;
export const POP_RETRY_KINDS = [1, 2] as const;

/** The `reviveQid` of an orderly pop, whose messages come back in place and not through a retry topic. */
export const ORDERLY_REVIVE_QUEUE = 999;

/**
 * A broker's note that messages of one queue are invisible. An ack must repeat every field exactly: a broker accepts
 * a wrong one too, and then delivers the message again.
 */
export interface Checkpoint {
  readonly retryKind: RetryKind;
  readonly queueId: number;
  readonly startOffset: number;
  /** By the broker's clock. */
  readonly popTime: number;
  readonly invisibleTime: number;
  readonly reviveQid: number;
}

/** The topic that stores a group's popped messages of one kind. The names are those on the wire. */
export function storedTopicOf(group: string, topic: string, retryKind: RetryKind): string {
  return retryKind === 0 ? topic : `${RETRY_PREFIX}${group}${retryKind === 1 ? '_' : '+'}${topic}`;
}

/** The topic whose POP retries `storedTopic` holds for this group. Undefined for any other topic. */
export function topicOfPopRetries(group: string, storedTopic: string): string | undefined {
  const prefix = POP_RETRY_KINDS.map((kind) => storedTopicOf(group, '', kind)).find((p) => storedTopic.startsWith(p));
  return prefix === undefined ? undefined : storedTopic.slice(prefix.length) || undefined;
}

/** The receipt handle of one message, as the field `extraInfo` and the property POP_CK have it. */
export function encodeHandle(checkpoint: Checkpoint, brokerName: string, offset: number): string {
  const { startOffset, popTime, invisibleTime, reviveQid, retryKind, queueId } = checkpoint;
  return `${startOffset} ${popTime} ${invisibleTime} ${reviveQid} ${retryKind} ${brokerName} ${queueId} ${offset}`;
}

export function decodeHandle(handle: string): Checkpoint & { brokerName: string } {
  const [startOffset, popTime, invisibleTime, reviveQid, retryKind, brokerName = '', queueId] = handle.split(' ');
  return {
    retryKind: readRetryKind(retryKind, handle),
    queueId: readCount(queueId, handle),
    startOffset: readCount(startOffset, handle),
    popTime: readCount(popTime, handle),
    invisibleTime: readCount(invisibleTime, handle),
    reviveQid: readCount(reviveQid, handle),
    brokerName,
  };
}

/** Offsets as a bit set in base64. Bit `i`, counted from the lowest bit of the first byte, is `startOffset + i`. */
export function encodeOffsetBits(startOffset: number, offsets: readonly number[]): string {
  const bytes = Buffer.allocUnsafe(((Math.max(startOffset, ...offsets) - startOffset) >> 3) + 1).fill(0);
  for (const offset of offsets) {
    const bit = offset - startOffset;
    bytes[bit >> 3] = (bytes[bit >> 3] ?? 0) | (1 << (bit & 7));
  }
  return bytes.toString('base64');
}

export function decodeOffsetBits(startOffset: number, bits: string): number[] {
  const offsets: number[] = [];
  for (const [index, byte] of Buffer.from(bits, 'base64').entries()) {
    for (let bit = 0; bit < 8; bit++) if (byte & (1 << bit)) offsets.push(startOffset + index * 8 + bit);
  }
  return offsets;
}

/** Reads one number of `whole`, which is a handle or a list in a pop reply. */
export function readCount(part: string | undefined, whole: string): number {
  const value = part ? Number(part) : NaN;
  if (Number.isSafeInteger(value) && value >= 0) return value;
  throw new ProtocolError(`A POP receipt is malformed: ${quote(whole)}.`);
}

export function readRetryKind(part: string | undefined, whole: string): RetryKind {
  const kind = readCount(part, whole);
  if (kind === 0 || kind === 1 || kind === 2) return kind;
  throw new ProtocolError(`A POP receipt names an unknown kind of retry topic: ${quote(whole)}.`);
}
