import type { ConsumeDirectlyBody, RunningInfoBody } from '../protocol/bodies';
import type { MessageQueue } from '../protocol/message-queue';
import type { RocketMQError } from '../support/errors';

/** What an `MQClientInstance` needs of a consumer. Names are without the namespace. */
export interface GroupMember {
  readonly consumerGroup: string;

  membersChanged(): void;
  /** The connection to an address is gone, and with it the membership there. */
  disconnected(address: string, error: RocketMQError): void;
  /** A broker sent a request that could not be served. */
  requestFailed(error: RocketMQError): void;

  resetOffset(queue: MessageQueue, offset: number): void;
  offsetsOf(topic: string): Map<MessageQueue, number>;
  runningInfo(): RunningInfoBody;
  /** Moves a queue's oldest unfinished message to the dead letters, for an operator. */
  skip(queue: MessageQueue, record: Buffer, offset: number): Promise<ConsumeDirectlyBody>;
  /** Runs the listener on one stored record, for an operator. */
  consumeDirectly(record: Buffer, brokerName: string): Promise<ConsumeDirectlyBody>;
}
