import type { QueueApi } from '../../client/queue-api';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';

const CHECK_INTERVAL_MS = 2000;
const QUEUES_PER_CHECK = 16;

interface Reading {
  readonly queue: MessageQueue;
  readonly committed: number;
  readonly maxOffset: number;
  readonly isStuck: boolean;
}

/**
 * Watches the offsets of peers' queues on one broker. A peer is challenged if messages wait and the offset does
 * not move. A broker logs each challenge, and does not log these reads.
 *
 * Each check reads a sample that is spread over all the queues, so that it covers every peer. The next check reads again
 * those in which messages waited, so the time to find a frozen peer does not grow with the number of its busy queues.
 */
export class PeerQueues {
  readonly #api: QueueApi;
  readonly #consumerGroup: string;
  readonly #readings = new Map<string, Reading>();
  #queues: readonly MessageQueue[] = [];
  /** The readings of the last check that the next one reads again, the stuck ones first. */
  #waiting: readonly Reading[] = [];
  #turn = 0;
  #dueAt = 0;

  constructor(api: QueueApi, consumerGroup: string) {
    this.#api = api;
    this.#consumerGroup = consumerGroup;
  }

  get anyStuck(): boolean {
    return this.#waiting.some(({ isStuck }) => isStuck);
  }

  watch(queues: readonly MessageQueue[]): void {
    this.#queues = queues;
    const keys = new Set(queues.map(queueKey));
    for (const key of this.#readings.keys()) if (!keys.has(key)) this.#readings.delete(key);
    this.#waiting = this.#waiting.filter(({ queue }) => keys.has(queueKey(queue)));
  }

  tick(at: number): void {
    if (at < this.#dueAt || this.#queues.length === 0) return;
    this.#dueAt = Infinity;
    void this.#check().then(() => (this.#dueAt = at + CHECK_INTERVAL_MS));
  }

  async #check(): Promise<void> {
    const turns = Math.ceil(this.#queues.length / QUEUES_PER_CHECK);
    const turn = this.#turn++ % turns;
    const sample = this.#queues.filter((_, index) => index % turns === turn);
    const sampled = new Set(sample.map(queueKey));
    const again = this.#waiting.map(({ queue }) => queue).filter((queue) => !sampled.has(queueKey(queue)));
    const readings = (await Promise.all([...sample, ...again].map((queue) => this.#read(queue)))).flat();
    const fresh = readings.filter(
      (it) => !it.isStuck && it.committed !== it.maxOffset && sampled.has(queueKey(it.queue)),
    );
    this.#waiting = [...readings.filter(({ isStuck }) => isStuck), ...fresh].slice(0, QUEUES_PER_CHECK);
  }

  /** Gives nothing for a queue that is idle or cannot be read. */
  async #read(queue: MessageQueue): Promise<Reading[]> {
    const last = this.#readings.get(queueKey(queue));
    try {
      const maxOffset = await this.#api.maxOffset(queue);
      if (last?.maxOffset === maxOffset && last.committed === maxOffset) return [];
      const committed = (await this.#api.committed(this.#consumerGroup, queue)).offset ?? 0;
      // An offset past the end is stuck too: its queue has been created again.
      const isStuck = committed === last?.committed && committed !== last.maxOffset;
      const reading = { queue, committed, maxOffset, isStuck };
      this.#readings.set(queueKey(queue), reading);
      return [reading];
    } catch {
      this.#readings.delete(queueKey(queue));
      return [];
    }
  }
}
