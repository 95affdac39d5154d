import { loadCodec } from '../compression/compression';
import { MessageExt } from '../protocol/message-ext';
import type { Namespace } from '../protocol/names';
import { RecordReader } from '../protocol/record';
import { RecordSet } from '../protocol/record-set';

/** A compressed body may not inflate past this. */
const MAX_INFLATED_BYTES = 64 * 1024 * 1024;

/** Decodes a record that a broker has sent to a producer: a half message to check, or a reply. */
export async function decodePushed(record: Buffer, brokerName: string, namespace: Namespace): Promise<MessageExt> {
  const reader = new RecordReader(record);
  reader.measure(0);
  const loading = loadCodec(reader.sysFlag(0));
  if (loading) await loading;
  const queue = { topic: namespace.unwrap(reader.topic(0)), brokerName, queueId: reader.queueId(0) };
  return MessageExt.decode(new RecordSet(record, { queue, namespace, tags: [] }), 0, MAX_INFLATED_BYTES);
}
