import type { QueueApi } from '../../client/queue-api';
import type { MessageQueue } from '../../protocol/message-queue';
import type { OffsetStore, QueueOffset } from './offset-store';

/** Keeps a group's offsets on the brokers. Clustering consumers use it unless they are given another store. */
export class RemoteBrokerOffsetStore implements OffsetStore {
  readonly #queues: QueueApi;
  readonly #consumerGroup: string;

  constructor(queues: QueueApi, consumerGroup: string) {
    this.#queues = queues;
    this.#consumerGroup = consumerGroup;
  }

  async read(queue: MessageQueue): Promise<number | undefined> {
    return (await this.#queues.committed(this.#consumerGroup, queue)).offset;
  }

  write(offsets: readonly QueueOffset[]): Promise<void> {
    return this.#queues.commit(this.#consumerGroup, offsets);
  }
}
