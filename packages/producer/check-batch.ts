import { BATCH_ENTRY_OVERHEAD } from '../protocol/batch';
import type { CheckedMessage } from '../sending/pending-send';
import { InvalidArgumentError, LimitExceededError } from '../support/errors';
import { checkMessage, type Message } from './message';

const SEND_SINGLY = 'Send them one by one: await Promise.all(messages.map((message) => producer.send(message))).';

/** Checks the messages of a batch, which has to be stored as one. */
export function checkBatch(messages: readonly Message[], maxMessageSize: number, createdAt: number): CheckedMessage[] {
  let first: CheckedMessage | undefined;
  let bytes = 0;
  return Array.from(messages, (message, index) => {
    const checked = checkMessage(message, maxMessageSize, createdAt);
    first ??= checked;
    const differs = (['topic', 'shardingKey'] as const).find((field) => checked[field] !== first?.[field]);
    if (differs) {
      const problem = `A batch goes to one queue, but message ${index} has another ${differs} than the first.`;
      throw new InvalidArgumentError(`${problem} ${SEND_SINGLY}`);
    }
    if (checked.delay) {
      throw new InvalidArgumentError(`Brokers cannot delay a batch, but message ${index} has a delay. ${SEND_SINGLY}`);
    }
    bytes += BATCH_ENTRY_OVERHEAD + checked.body.length + Buffer.byteLength(checked.properties);
    if (bytes > maxMessageSize) {
      const problem = `A batch exceeds maxMessageSize, ${maxMessageSize} bytes, at message ${index}.`;
      throw new LimitExceededError(`${problem} ${SEND_SINGLY}`);
    }
    return checked;
  });
}
