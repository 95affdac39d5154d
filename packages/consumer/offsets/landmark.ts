import type { RecordReader } from '../../protocol/record';
import { boolean, integer, optional, text } from '../../support/options';

/** One message that was seen in a queue. If the queue has another message there later, it is not the same queue. */
export interface Landmark {
  /** The message's offset in the queue. */
  readonly offset: number;
  /** When the broker stored it, in epoch milliseconds. */
  readonly storeTimestamp: number;
  /** The `host:port` of the broker that stored it. A store may leave this out. */
  readonly storeHost?: string | undefined;
  /**
   * True if the message was not seen, and `storeTimestamp` only says when the offset was saved. A store may give such a
   * landmark for an offset that has none, and is never asked to write one.
   */
  readonly estimated?: boolean | undefined;
}

/** The landmark for the record that starts at `at`. */
export function landmarkOf(reader: RecordReader, at: number): Landmark {
  return { offset: reader.queueOffset(at), storeTimestamp: reader.storeTimestamp(at), storeHost: reader.storeHost(at) };
}

/** Checks a landmark that comes from a file or from a user's store. Databases give null for none. */
export function checkedLandmark(value: unknown, name: string): Landmark | undefined {
  if (value === undefined || value === null) return undefined;
  const { offset, storeTimestamp, storeHost, estimated } = value as Record<string, unknown>;
  return {
    offset: integer(0)(offset, `${name}.offset`),
    storeTimestamp: integer(0)(storeTimestamp, `${name}.storeTimestamp`),
    storeHost: optional(text)(storeHost ?? undefined, `${name}.storeHost`),
    estimated: optional(boolean)(estimated ?? undefined, `${name}.estimated`),
  };
}
