import type { Heartbeats } from '../client/heartbeats';
import type { MQClientInstance } from '../client/mq-client-instance';
import type { ConsumerConfig } from './consumer-options';
import type { Health } from './health';
import type { OffsetStore } from './offsets/offset-store';
import type { QueueProbe } from './offsets/queue-probe';
import type { StartOffsets } from './offsets/start-offsets';
import type { Pauses } from './pauses';
import type { PullAPIWrapper } from './pull/pull-api-wrapper';
import type { ProcessQueueHost } from './pull/process-queue';
import type { QueueReader } from './queue-reader';
import type { SendBack } from './send-back';
import type { Subscriptions } from './subscriptions';

/** How a kind of consumer uses the shared machinery. */
export interface ConsumerTraits {
  readonly consumeType: 'CONSUME_PASSIVELY' | 'CONSUME_ACTIVELY';
  readonly orderly: boolean;
  readonly orderlyLeaseMs?: number | undefined;
  /** Whether finished messages are committed in the background, or only when the user says so. */
  readonly autoCommit: boolean;
  /** The most messages to ask for in one pull. */
  readonly pullSize: number;
  /** The most messages that one listener call or poll takes by default. */
  readonly takeSize: number;
  readonly maxSpan: number;
}

/** The wired parts of a started consumer, as its queues see them. */
export interface ConsumerParts {
  readonly config: ConsumerConfig;
  readonly traits: ConsumerTraits;
  readonly instance: MQClientInstance;
  readonly heartbeats: Heartbeats;
  readonly health: Health;
  readonly sendBack: SendBack;
  readonly subscriptions: Subscriptions;
  readonly pauses: Pauses;
  readonly store: OffsetStore;
  readonly startOffsets: StartOffsets;
  readonly probe: QueueProbe;
  readonly puller: PullAPIWrapper;
  readonly host: ProcessQueueHost;
  readonly reader: QueueReader;
  /** Fires when the consumer begins to shut down. */
  readonly closing: AbortSignal;
}
