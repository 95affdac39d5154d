import type { MQClientInstance } from '../../client/mq-client-instance';
import type { QueueApi } from '../../client/queue-api';
import type { MessageQueue } from '../../protocol/message-queue';
import { GroupNotes, type NoteKey } from './group-notes';
import { TopicsOnBrokers } from './known-topics';
import type { Landmark } from './landmark';
import type { ConsumerStore, QueueOffset } from './offset-store';

/** Keeps a group's offsets on the brokers. Clustering consumers use it unless they are given another store. */
export class RemoteBrokerOffsetStore implements ConsumerStore {
  readonly onBroker = true;
  readonly knownTopics: TopicsOnBrokers;
  readonly #notes: GroupNotes;
  readonly #queues: QueueApi;
  readonly #consumerGroup: string;

  constructor(instance: MQClientInstance, consumerGroup: string) {
    this.#notes = new GroupNotes(instance, consumerGroup);
    this.knownTopics = new TopicsOnBrokers(instance, this.#notes);
    this.#queues = instance.queues;
    this.#consumerGroup = consumerGroup;
  }

  async read(queue: MessageQueue): Promise<number | undefined> {
    return (await this.#queues.committed(this.#consumerGroup, queue)).offset;
  }

  write(offsets: readonly QueueOffset[]): Promise<void> {
    return this.#queues.commit(this.#consumerGroup, offsets);
  }

  async readLandmark(queue: MessageQueue): Promise<Landmark | undefined> {
    const { time, end } = notesOf(queue);
    const [storeTimestamp, offsetAfter] = await Promise.all([this.#notes.read(time), this.#notes.read(end)]);
    return storeTimestamp > 0 && offsetAfter > 0 ? { offset: offsetAfter - 1, storeTimestamp } : undefined;
  }

  /** The time is written first. If the second write fails, it is still true that the message at the old offset is no newer. */
  async writeLandmark(queue: MessageQueue, landmark: Landmark | undefined): Promise<void> {
    const { time, end } = notesOf(queue);
    await this.#notes.write(time, landmark?.storeTimestamp ?? 0);
    await this.#notes.write(end, landmark ? landmark.offset + 1 : 0);
  }
}

/** A topic's note 0 belongs to `TopicsOnBrokers`. */
function notesOf({ topic, brokerName, queueId }: MessageQueue): { time: NoteKey; end: NoteKey } {
  return { time: { brokerName, topic, index: 2 * queueId + 1 }, end: { brokerName, topic, index: 2 * queueId + 2 } };
}
