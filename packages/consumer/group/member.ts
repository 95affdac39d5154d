import type { Heartbeats } from '../../client/heartbeats';
import type { MQClientInstance } from '../../client/mq-client-instance';
import type { ConsumerData } from '../../protocol/bodies';
import type { ConsumerConfig } from '../consumer-options';
import type { Health } from '../health';
import type { OrderingKey } from '../pull/keyed-queue';
import type { Subscriptions } from '../subscriptions';

/** How a kind of consumer differs from the others. */
export interface ConsumerTraits {
  readonly consumeType: ConsumerData['consumeType'];
  readonly orderly: boolean;
  readonly orderingKey?: OrderingKey | undefined;
  readonly orderlyLeaseMs?: number | undefined;
  /** Whether finished messages are committed in the background, or only when the user says so. */
  readonly autoCommit: boolean;
  /** The most messages to ask for in one pull. */
  readonly pullSize: number;
  /** The most messages that one listener call or poll takes by default. */
  readonly takeSize: number;
  readonly maxSpan: number;
}

/** A started consumer as a member of its group. It knows nothing of how queues are read. */
export interface Member {
  readonly config: ConsumerConfig;
  readonly traits: ConsumerTraits;
  readonly instance: MQClientInstance;
  readonly heartbeats: Heartbeats;
  readonly health: Health;
  readonly subscriptions: Subscriptions;
  /** Fires when the consumer begins to shut down. */
  readonly closing: AbortSignal;
}
