import type { ConsumerStatus } from '../consumer/status';
import type { WorkerDispatcher } from '../dispatch/feed';
import type { RocketMQError } from '../support/errors';
import type { Logger } from '../support/logger';

/** Reads a broker's own message type. Each method is called only when someone asks for that field. */
export interface MessageReader<M> {
  body(message: M): Buffer;
  headers(message: M): Readonly<Record<string, unknown>>;
  queue(message: M): string;
  messageId(message: M): string | undefined;
  /** How often the broker says it delivered the message before. */
  earlierDeliveries(message: M): number;
}

/** What a container gives its source for one run. */
export interface SourceHost<M> {
  readonly prefetchCount: number;
  readonly batchSize: number;
  readonly shutdownTimeoutMs: number;
  readonly missingQueuesFatal: boolean;
  readonly logger: Logger;
  /** Takes the source's feeds. */
  readonly dispatcher: WorkerDispatcher<M>;
  /** Something broke. The container reports it and calls `connect` again. */
  interrupted(error: RocketMQError): void;
  /** Something went wrong that the source has logged and recovers from by itself. */
  noticed(error: RocketMQError): void;
}

/** A source's sockets and consumers, from one `start()` to the next `stop()`. */
export interface SourceSession<M> {
  /** Whether messages can arrive now. */
  readonly ready: boolean;
  /** @internal The status of the RocketMQ consumer, once that has been made. */
  consumerStatus?(): ConsumerStatus | undefined;
  /** Runs around each listener call. */
  around?(messages: M[], context: { signal: AbortSignal }, next: () => unknown): unknown;
  /**
   * Opens whatever is not open for this many workers, and gives the queues that do not exist.
   * Calls never overlap. A `FatalListenerStartupError` stops the container; after any other error it calls again.
   */
  connect(workers: number): Promise<readonly string[]>;
  /** Ends intake and any `connect` in progress, and disconnects from the broker once `drained` resolves. */
  close(drained: Promise<void>): Promise<void>;
}

/** Where a container's messages come from: `rocketMQSource` or `amqpSource`. It connects only when started. */
export interface MessageSource<M = unknown> {
  /** The topics or queues it reads. */
  readonly queues: readonly string[];
  /** @internal Set by `rocketMQSource`. */
  readonly rocketMQ?: { readonly consumerGroup: string; readonly namespace: string | undefined };
  /** For the container's use. */
  readonly reader: MessageReader<M>;
  /** For the container's use. */
  open(host: SourceHost<M>): SourceSession<M>;
}
