import type { SubscriptionData } from '../../packages/protocol/bodies';
import { decodeProperties } from '../../packages/protocol/properties';
import { compileSql } from '../sql/compile';
import type { Broker } from './broker';
import type { ConsumeQueue } from './message-store';

export type Selection = Pick<SubscriptionData, 'subString' | 'codeSet'> & { readonly expressionType: string };
export type Filter = (queue: ConsumeQueue, offset: number) => boolean;

/** Like a real broker, it compares only the hashes of tags, and lets all through an SQL92 text it cannot compile. */
export function filterOf({ expressionType, subString, codeSet }: Selection, broker: Broker): Filter {
  const { log } = broker.store;
  if (expressionType === 'TAG') {
    return subString === '*' ? () => true : (queue, offset) => codeSet.includes(queue.tagCodeAt(offset));
  }
  try {
    const matches = compileSql(subString, broker);
    return (queue, offset) =>
      matches(decodeProperties(log.read(queue.positionAt(offset), (reader, at) => reader.properties(at))));
  } catch {
    return () => true;
  }
}
