import type { MessageQueue } from '../packages/protocol/message-queue';
import { Property } from '../packages/protocol/properties';
import { InvalidArgumentError, messageOf } from '../packages/support/errors';
import type { Broker } from './broker/broker';
import { prepare } from './broker/put';
import { stamp } from './broker/send';
import { type Draft, type PublishedMessage, readyToView } from './messages';

/** Checks a message as its broker would check a send, and gives the function that stores it. */
export function preparePublish(broker: Broker, draft: Draft, messageQueue: MessageQueue): () => PublishedMessage {
  if (!broker.isV5 && Property.TIMER_DELIVER_MS in draft.properties) {
    throw new InvalidArgumentError('RocketMQ 4.9 has no timed delivery. Use delayLevel.');
  }
  void readyToView(draft.sysFlag);
  try {
    stamp(broker, draft.properties);
    const store = prepare(broker, { bornTimestamp: broker.clock.now(), ...draft, queueId: messageQueue.queueId });
    const { msgId } = draft;
    return () => ({ msgId, messageQueue, queueOffset: store().queueOffset });
  } catch (cause) {
    throw new InvalidArgumentError(messageOf(cause), { cause });
  }
}
