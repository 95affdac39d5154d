import type { QueueApi } from '../../client/queue-api';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';

const LOOK_MS = 2000;
const QUEUES_PER_LOOK = 16;

interface Reading {
  readonly committed: number;
  readonly maxOffset: number;
  readonly isStuck: boolean;
}

/**
 * Watches the offsets of peers' queues on one broker. Messages that wait while the offset stands still are the sign
 * on which a peer is challenged. A broker logs each challenge, and does not log these reads.
 */
export class PeerQueues {
  readonly #api: QueueApi;
  readonly #consumerGroup: string;
  readonly #readings = new Map<string, Reading>();
  #queues: readonly MessageQueue[] = [];
  #turn = 0;
  #dueAt = 0;

  constructor(api: QueueApi, consumerGroup: string) {
    this.#api = api;
    this.#consumerGroup = consumerGroup;
  }

  get anyStuck(): boolean {
    return [...this.#readings.values()].some(({ isStuck }) => isStuck);
  }

  watch(queues: readonly MessageQueue[]): void {
    this.#queues = queues;
    const keys = new Set(queues.map(queueKey));
    for (const key of this.#readings.keys()) if (!keys.has(key)) this.#readings.delete(key);
  }

  tick(at: number): void {
    if (at < this.#dueAt || this.#queues.length === 0) return;
    this.#dueAt = Infinity;
    if (this.#turn >= this.#queues.length) this.#turn = 0;
    const queues = this.#queues.slice(this.#turn, (this.#turn += QUEUES_PER_LOOK));
    const reads = queues.map((queue) => this.#read(queue).catch(() => this.#readings.delete(queueKey(queue))));
    void Promise.all(reads).then(() => (this.#dueAt = at + LOOK_MS));
  }

  async #read(queue: MessageQueue): Promise<void> {
    const last = this.#readings.get(queueKey(queue));
    const maxOffset = await this.#api.maxOffset(queue);
    if (last?.maxOffset === maxOffset && last.committed === maxOffset) return;
    const committed = (await this.#api.committed(this.#consumerGroup, queue)).offset ?? 0;
    // An offset past the end is stuck too: its queue has been created again.
    const isStuck = committed === last?.committed && committed !== last.maxOffset;
    this.#readings.set(queueKey(queue), { committed, maxOffset, isStuck });
  }
}
