import type { ConsumeDirectlyBody, ConsumerData, RunningInfoBody } from '../protocol/bodies';
import type { MessageQueue } from '../protocol/message-queue';
import type { RocketMQError } from '../remoting/errors';

/** What an `MQClientInstance` needs of a consumer. Names are without the namespace. */
export interface GroupMember {
  readonly consumerGroup: string;
  /** What to register with brokers; undefined for a consumer that does not join its group. */
  heartbeatData(): ConsumerData | undefined;
  /** The brokers it has business with. */
  brokerNames(): Iterable<string>;

  membersChanged(): void;
  /** The connection to a broker's master is gone, and with it the membership and perhaps locks and recent commits. */
  brokerLost(brokerName: string, error: RocketMQError): void;
  /** A master has accepted a heartbeat, for the first time or after `brokerLost` or a refusal. */
  brokerJoined(brokerName: string): void;
  /** A master refused a heartbeat. */
  brokerFault(brokerName: string, error: RocketMQError): void;
  /** A broker sent a request that could not be served. */
  requestFailed(error: RocketMQError): void;

  resetOffset(queue: MessageQueue, offset: number): void;
  offsetsOf(topic: string): Map<MessageQueue, number>;
  runningInfo(): RunningInfoBody;
  /** Runs the listener on one stored record, for an operator. */
  consumeDirectly(record: Buffer, brokerName: string): Promise<ConsumeDirectlyBody>;
}
