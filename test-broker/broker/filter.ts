import type { SubscriptionData } from '../../packages/protocol/bodies';
import { decodeProperties } from '../../packages/protocol/properties';
import { compileSql } from '../sql/compile';
import type { CommitLog } from './commit-log';
import type { ConsumeQueue } from './message-store';

export type Selection = Pick<SubscriptionData, 'subString' | 'codeSet'> & { readonly expressionType: string };
export type Filter = (queue: ConsumeQueue, offset: number) => boolean;

/** Like a real broker, it compares only the hashes of tags, and lets all through an SQL92 text it cannot compile. */
export function filterOf({ expressionType, subString, codeSet }: Selection, log: CommitLog): Filter {
  if (expressionType === 'TAG') {
    return subString === '*' ? () => true : (queue, offset) => codeSet.includes(queue.tagCodeAt(offset));
  }
  try {
    const matches = compileSql(subString);
    return (queue, offset) =>
      matches(decodeProperties(log.read(queue.positionAt(offset), (reader, at) => reader.properties(at))));
  } catch {
    return () => true;
  }
}
