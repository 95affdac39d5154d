import type { ConsumeDirectlyBody } from '../../protocol/bodies';
import { loadCodec } from '../../compression/compression';
import { MessageExt } from '../../protocol/message-ext';
import type { Namespace } from '../../protocol/names';
import { decodeRecords } from '../../protocol/record';
import { RecordSet } from '../../protocol/record-set';
import { ProtocolError } from '../../support/errors';
import { now } from '../../support/time';
import { asksForRetry, type ConsumeContext, type MessageListener } from './listener';
import type { PushConfig } from './push-options';

type Result = ConsumeDirectlyBody['consumeResult'];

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
  const records = new RecordSet(bytes, { queue, namespace, tags: [] });

  const startedAt = now();
  let consumeResult: Result = 'CR_SUCCESS';
  // The record may be an inner batch.
  for (let index = 0; index < records.positions.length && consumeResult === 'CR_SUCCESS'; index++) {
    const message = MessageExt.decode(records, index, config.maxMessageBytes);
    consumeResult = await call(listener, message, AbortSignal.timeout(Math.ceil(config.consumeTimeoutMs)));
  }
  const spentTimeMills = Math.round(now() - startedAt);
  return { consumeResult, order: config.consumeOrderly, autoCommit: true, spentTimeMills };
}

async function call(listener: MessageListener, message: MessageExt, signal: AbortSignal): Promise<Result> {
  let settled: Result | undefined;
  const later = (): void => void (settled ??= 'CR_LATER');
  const context: ConsumeContext = {
    messageQueue: message.messageQueue,
    signal,
    stopping: signal,
    ack: () => void (settled ??= 'CR_SUCCESS'),
    retry: later,
    deadLetter: later,
    release: later,
  };
  try {
    if (asksForRetry(await listener([message], context)) || signal.aborted) later();
  } catch {
    // The error's text stays here: it is the user's, and may hold anything.
    settled ??= 'CR_THROW_EXCEPTION';
  }
  return settled ?? 'CR_SUCCESS';
}
