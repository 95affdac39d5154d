import type { MQClientInstance } from '../client/mq-client-instance';
import type { KnownBrokers } from './known-brokers';
import type { CompressionSettings } from './payload';
import type { PendingLimit, PendingLimits } from './pending-limit';
import type { CheckedMessage, SendResult } from './pending-send';
import type { Problems } from './problems';

/** The options that decide how messages are sent. */
export interface PublishSettings extends CompressionSettings, PendingLimits {
  readonly producerGroup: string;
  readonly sendMsgTimeoutMs: number;
  readonly retryTimesWhenSendFailed: number;
  readonly autoBatch: boolean;
}

/** Totals since the start, in messages. */
export interface SendCounters {
  /** Stored by a broker, or written to the socket by `sendOneway`. */
  sent: number;
  /** Valid, but refused, cancelled or not confirmed. */
  failed: number;
  /** Sent again after a failed attempt. */
  retried: number;
}

/** What the topics of one publisher share. */
export interface PublisherContext {
  readonly instance: MQClientInstance;
  readonly settings: PublishSettings;
  readonly brokers: KnownBrokers;
  readonly pending: PendingLimit;
  readonly problems: Problems;
  readonly counters: SendCounters;
  /** Told of each message that is to be traced. */
  readonly onStored: ((message: CheckedMessage, result: SendResult, region: string) => void) | undefined;
}
