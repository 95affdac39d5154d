import type { ConsumeDirectlyBody } from '../../protocol/bodies';
import { loadCodec } from '../../protocol/compression';
import { MessageExt } from '../../protocol/message-ext';
import type { Namespace } from '../../protocol/names';
import { decodeRecords } from '../../protocol/record';
import { RecordSet } from '../../protocol/record-set';
import { ProtocolError } from '../../remoting/errors';
import { now } from '../../remoting/time';
import { asksForRetry, type ConsumeContext, type MessageListener } from './listener';
import type { PushConfig } from './push-options';

/** Runs the listener on a record that an operator has had the broker send. Nothing is committed or retried. */
export async function consumeDirectly(
  { listener, config, namespace }: { listener: MessageListener; config: PushConfig; namespace: Namespace },
  bytes: Buffer,
  brokerName: string,
): Promise<ConsumeDirectlyBody> {
  const [record] = decodeRecords(bytes);
  if (!record) throw new ProtocolError('It holds no message.');
  await loadCodec(record.sysFlag);
  const queue = { topic: namespace.unwrap(record.topic), brokerName, queueId: record.queueId };
  const message = MessageExt.decode(new RecordSet(bytes, { queue, namespace, tags: [] }), 0, config.maxMessageBytes);

  let settled: ConsumeDirectlyBody['consumeResult'] | undefined;
  const later = (): void => void (settled ??= 'CR_LATER');
  const { signal } = new AbortController();
  const ack = (): void => void (settled ??= 'CR_SUCCESS');
  const context: ConsumeContext = {
    messageQueue: queue,
    signal,
    stopping: signal,
    ack,
    retry: later,
    deadLetter: later,
    release: later,
  };
  const startedAt = now();
  try {
    if (asksForRetry(await listener([message], context))) later();
  } catch {
    // The error's text stays here: it is the user's, and may hold anything.
    settled ??= 'CR_THROW_EXCEPTION';
  }
  const spentTimeMills = Math.round(now() - startedAt);
  return { consumeResult: settled ?? 'CR_SUCCESS', order: config.consumeOrderly, autoCommit: true, spentTimeMills };
}
