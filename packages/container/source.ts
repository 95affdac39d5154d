import type { RocketMQError } from '../support/errors';
import type { Logger } from '../support/logger';
import type { Feed } from './inbox';

/**
 * What becomes of a delivery: it is done, it comes again, or it is a dead letter. `unconvertible` is a dead letter that
 * the user's code did not ask for, which a source must not let the broker discard.
 */
export type Settlement = 'ack' | 'requeue' | 'reject' | 'unconvertible';

/** Reads a broker's own message type. Each method is called only when someone asks for that field. */
export interface MessageReader<M> {
  body(message: M): Buffer;
  headers(message: M): Readonly<Record<string, unknown>>;
  queue(message: M): string;
  messageId(message: M): string | undefined;
  /** How often the broker says it delivered the message before. */
  earlierDeliveries(message: M): number;
}

/** Messages that arrived together, and the way to settle each. */
export interface Parcel<M> {
  readonly messages: readonly M[];
  /** Called at most once for a message, and never after its feed was lost. */
  settle(message: M, settlement: Settlement): void;
  /** The messages from this index on will reach no listener, because their feed has stopped. */
  giveBack?(from: number): void;
  /** The listener is done with one of the messages, whether or not that is settled. */
  finished?(): void;
}

/** What a container gives its source for one run. */
export interface SourceHost<M> {
  readonly prefetchCount: number;
  readonly batchSize: number;
  /** Whether deliveries may stay open after their listener call. */
  readonly manual: boolean;
  readonly shutdownTimeoutMs: number;
  readonly missingQueuesFatal: boolean;
  readonly logger: Logger;
  /** Opens a line into the container for one channel, or one ownership of a queue. */
  openFeed(): Feed<M>;
  /** Something broke. The container reports it and calls `connect` again. */
  interrupted(error: RocketMQError): void;
  /** Something went wrong that the source has logged and mends by itself. */
  noticed(error: RocketMQError): void;
}

/** A source's sockets and consumers, from one `start()` to the next `stop()`. */
export interface SourceSession {
  /** Whether messages can arrive now. */
  readonly ready: boolean;
  /**
   * Opens whatever is not open for this many workers, and gives the queues that do not exist.
   * Calls never overlap. A `FatalListenerStartupError` stops the container; after any other error it calls again.
   */
  connect(workers: number): Promise<readonly string[]>;
  /** Ends intake and any `connect` in progress, and lets go of the broker once `drained` resolves. */
  close(drained: Promise<void>): Promise<void>;
}

/** Where a container's messages come from: `rocketMQSource` or `amqpSource`. It connects only when started. */
export interface MessageSource<M = unknown> {
  /** The topics or queues it reads. */
  readonly queues: readonly string[];
  /** For the container's use. */
  readonly reader: MessageReader<M>;
  /** For the container's use. */
  open(host: SourceHost<M>): SourceSession;
}
