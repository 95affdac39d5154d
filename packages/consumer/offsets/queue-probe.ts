import pLimit, { type Limit } from 'p-limit';
import type { QueueApi } from '../../client/queue-api';
import type { MessageQueue } from '../../protocol/message-queue';
import { RecordReader } from '../../protocol/record';
import { type Landmark, landmarkOf } from './landmark';

/** These pulls are outside the consumer's budget, and each may bring a message of 4 MiB. */
const PULLS_PER_BROKER = 8;
/** How far the clocks of two hosts may differ, such as those of an old master and a new one. */
const CLOCK_SKEW_MS = 60_000;

/** What a queue holds at one offset. */
export interface ProbeResult {
  /** Undefined if there is no message, or it cannot be read. */
  readonly landmark: Landmark | undefined;
  readonly minOffset: number;
  readonly maxOffset: number;
  /** The broker has announced an operator's reset to this pull, and will do so to no other. */
  readonly resetTo: number | undefined;
}

/** Reads single messages of a consumer's queues. */
export class QueueProbe {
  readonly #queues: QueueApi;
  readonly #consumerGroup: string;
  readonly #limits = new Map<string, Limit>();

  constructor(queues: QueueApi, consumerGroup: string) {
    this.#queues = queues;
    this.#consumerGroup = consumerGroup;
  }

  async read(queue: MessageQueue, offset: number): Promise<ProbeResult> {
    const limit = this.#limits.get(queue.brokerName) ?? pLimit(PULLS_PER_BROKER);
    this.#limits.set(queue.brokerName, limit);
    const request = { consumerGroup: this.#consumerGroup, queue, offset, maxMessages: 1 };
    const { status, records, nextOffset, minOffset, maxOffset } = await limit(() => this.#queues.pull(request));
    const first = firstOf(records);
    // An inner batch starts before the offset. A compacted topic gives a later message for one that it has dropped.
    const landmark = first && first.offset <= offset ? { ...first, offset } : undefined;
    return { landmark, minOffset, maxOffset, resetTo: status === 'RESET' ? nextOffset : undefined };
  }

  /**
   * True if a search by time, which costs less than a pull, shows that the landmark has not been replaced by a newer
   * message. False means that the search could not tell.
   * @param tailIsSafe the broker cannot have lost messages, so it is enough that the queue has older ones
   */
  async stillHas(queue: MessageQueue, landmark: Landmark, tailIsSafe: boolean): Promise<boolean> {
    const { offset, exact } = await this.#queues.search(queue, landmark.storeTimestamp + 1);
    return exact ? offset > landmark.offset : tailIsSafe && offset > 0;
  }

  /** Where the messages begin that may have been stored after a landmark that is gone. */
  async firstAfter(queue: MessageQueue, { storeTimestamp, storeHost }: Landmark, readAt: ReadAt): Promise<number> {
    const offset = await this.#queues.offsetAt(this.#consumerGroup, queue, storeTimestamp);
    if (offset === 0 || storeHost === undefined) return offset;
    const { landmark: before } = await readAt(offset - 1);
    if (!before || before.storeHost === storeHost) return offset;
    return this.#queues.offsetAt(this.#consumerGroup, queue, Math.max(0, storeTimestamp - CLOCK_SKEW_MS));
  }

  /**
   * Where to go back to when the message before an offset was stored after that offset was saved. A small difference may
   * come from the clocks, so it does not repeat the whole queue.
   */
  async firstUncounted(queue: MessageQueue, savedAt: number, storedAt: number): Promise<number> {
    return storedAt - savedAt > CLOCK_SKEW_MS ? 0 : this.#queues.offsetAt(this.#consumerGroup, queue, savedAt);
  }
}

type ReadAt = (offset: number) => Promise<ProbeResult>;

function firstOf(records: Buffer): Landmark | undefined {
  if (records.length === 0) return undefined;
  try {
    const reader = new RecordReader(records);
    reader.measure(0);
    return landmarkOf(reader, 0);
  } catch {
    // The pull loop reports a damaged record, if it has to read it.
    return undefined;
  }
}
