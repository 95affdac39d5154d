import type { MessageQueue } from '../../protocol/message-queue';
import type { Landmark } from './landmark';

/** A consumer's place in one queue. */
export interface QueueOffset {
  readonly queue: MessageQueue;
  /** The offset of the next message to consume: everything before it is done. */
  readonly offset: number;
}

/** Where a consumer keeps its offsets. Implement it to keep them in your own database. */
export interface OffsetStore {
  /** Called when the consumer starts, before any read or write. Throwing fails the start. */
  open?(owner: { consumerGroup: string; namespace: string | undefined }): Promise<void> | void;
  /** The stored offset, or undefined if there is none. A failure must throw: "none" may skip the queue's backlog. */
  read(queue: MessageQueue): Promise<number | undefined> | number | undefined;
  /** Stores these offsets, even if lower than before, and keeps those of other queues. */
  write(offsets: readonly QueueOffset[]): Promise<void> | void;
  /** The landmark last written for the queue, if any. With it, an offset is never used on a queue that it did not come from. */
  readLandmark?(queue: MessageQueue): Promise<Landmark | undefined> | Landmark | undefined;
  /** Stores the queue's landmark, or removes it. It is called about every 5 s while the queue moves. */
  writeLandmark?(queue: MessageQueue, landmark: Landmark | undefined): Promise<void> | void;
  /** Called when the consumer shuts down, after its last write. */
  close?(): Promise<void> | void;
}

/** Remembers that a group has started on a topic, for the times when the topic's own offsets cannot show it. */
export interface KnownTopics {
  /** @param brokerNames the topic's brokers */
  has(topic: string, brokerNames: readonly string[]): Promise<boolean>;
  /**
   * Resolves to true if the topic was known already, and otherwise stores it.
   * @param brokerNames the topic's brokers, or none if it is missing
   */
  ensure(topic: string, brokerNames: readonly string[]): Promise<boolean>;
}

/** A store as the consumer uses it. */
export interface ConsumerStore extends OffsetStore {
  /** Offsets on a broker can be reset by operators, written by peers, and set back by a crash. */
  readonly onBroker: boolean;
  readonly knownTopics: KnownTopics;
  close?(): Promise<void>;
}
