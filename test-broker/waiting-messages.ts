import Long from 'long';
import type { MessageExt } from '../packages/protocol/message-ext';
import { encodeRecord, type StoredRecord } from '../packages/protocol/record';
import type { Broker } from './broker/broker';
import { openHalves } from './broker/transactions';
import { viewRecords } from './messages';

/** A message that a broker holds back. */
export interface DelayedMessage {
  /** When it is due, in epoch milliseconds on the cluster's clock. */
  readonly dueAt: number;
  /** It has no offset or store time yet. */
  readonly message: MessageExt;
}

function view({ brokerName }: Broker, record: StoredRecord): MessageExt[] {
  return viewRecords(encodeRecord(record), { topic: record.topic, brokerName, queueId: record.queueId });
}

export function delayedMessages(masters: readonly Broker[], topic: string): DelayedMessage[] {
  const unstored = { queueOffset: 0, commitLogOffset: Long.ZERO, storeTimestamp: 0 };
  return masters
    .flatMap((broker) =>
      [...broker.store.delayed]
        .filter((entry) => entry.topic === topic)
        .flatMap(({ dueAt, record }) =>
          view(broker, { ...record, ...unstored }).map((message) => ({ dueAt, message })),
        ),
    )
    .sort((a, b) => a.dueAt - b.dueAt);
}

export function halfMessages(masters: readonly Broker[], topic: string): MessageExt[] {
  return masters.flatMap((broker) =>
    openHalves(broker).flatMap((record) => (record.topic === topic ? view(broker, record) : [])),
  );
}
