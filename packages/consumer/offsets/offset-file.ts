/** The format of `LocalFileOffsetStore`'s files. Every later release must open version 1. */
import { queueRule } from '../../protocol/names';
import { messageOf, quote, RocketMQError } from '../../support/errors';
import { integer, listOf, refuse } from '../../support/options';
import { checkedLandmark, type Landmark } from './landmark';
import type { QueueOffset } from './offset-store';

const VERSION = 1;
const MAX_PATH_LENGTH = 4096;

/** One queue in a file. Files of the first release have no landmarks, and that release ignores them. */
export interface FileEntry extends QueueOffset {
  readonly landmark?: Landmark | undefined;
}

/** Quotes a path for a message, whole. */
export function quotePath(path: string): string {
  return quote(path, MAX_PATH_LENGTH);
}

/** Checks one entry, on its way in or out, so that no file is written that could not be read. */
export function checkedOffset(queue: unknown, offset: unknown, name: string): QueueOffset {
  return { queue: queueRule(queue, name), offset: integer(0)(offset, `${name}.offset`) };
}

function checkedEntry(entry: unknown, name: string): FileEntry {
  const { offset, landmark } = (entry ?? {}) as Partial<FileEntry>;
  return { ...checkedOffset(entry, offset, name), landmark: checkedLandmark(landmark, `${name}.landmark`) };
}

/** The text of a file that holds `offsets`, a queue to a line. */
export function formatOffsets(offsets: Iterable<FileEntry>): string {
  const lines = Array.from(offsets, ({ queue: { topic, brokerName, queueId }, offset, landmark }) =>
    JSON.stringify({ topic, brokerName, queueId, offset, landmark }),
  );
  return `{"version":${VERSION},"offsets":[\n${lines.join(',\n')}\n]}\n`;
}

/** The offsets in the bytes of the file at `path`. */
export function parseOffsets(bytes: Buffer, path: string): FileEntry[] {
  let version: unknown;
  try {
    const content = JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(bytes)) as Record<
      string,
      unknown
    > | null;
    version = content?.version;
    if (version !== VERSION) refuse('version', String(VERSION), version);
    return listOf(checkedEntry)(content?.offsets, 'offsets');
  } catch (cause) {
    if (typeof version === 'number' && version > VERSION) {
      throw new RocketMQError(
        'OFFSET_FILE_TOO_NEW',
        `The offset file ${quotePath(path)} has format version ${version}, and this release reads ${VERSION}. Upgrade rocketmq-remoting.`,
      );
    }
    throw new RocketMQError(
      'OFFSET_FILE_DAMAGED',
      `The offset file ${quotePath(path)} is damaged: ${quote(messageOf(cause))}. Repair it, or delete it to start where consumeFromWhere says.`,
      { cause },
    );
  }
}
