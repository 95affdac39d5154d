import { SerialTask } from '../../support/serial-task';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { IllegalStateError, TimeoutError, toRocketMQError } from '../../support/errors';
import { integer } from '../../support/options';
import { within } from '../../support/time';
import { TopicsInStore } from './known-topics';
import { checkedLandmark, type Landmark } from './landmark';
import type { ConsumerStore, OffsetStore, QueueOffset } from './offset-store';

const STORE_TIMEOUT_MS = 30_000;

/** Wraps a store that is not the broker's. It checks the store's answers, and batches writes so that one runs at a time. */
export class CheckedOffsetStore implements ConsumerStore {
  readonly onBroker = false;
  readonly knownTopics = new TopicsInStore(this);
  readonly #store: OffsetStore;
  readonly #pending = new Map<string, QueueOffset>();
  readonly #flush = new SerialTask(async () => {
    const offsets = [...this.#pending.values()];
    this.#pending.clear();
    await this.#store.write(offsets);
  });
  readonly #calls = new Set<Promise<unknown>>();
  #closed = false;

  constructor(store: OffsetStore) {
    this.#store = store;
  }

  open(owner: Parameters<Required<OffsetStore>['open']>[0]): Promise<void> {
    return this.#call('open', () => this.#store.open?.(owner));
  }

  async read(queue: MessageQueue): Promise<number | undefined> {
    const offset: unknown = await this.#call('read', () => this.#store.read(queue));
    // Databases give null for no row.
    if (offset === undefined || offset === null) return undefined;
    return integer(0)(offset, `The offset that offsetStore.read gave for ${queueKey(queue)}`);
  }

  write(offsets: readonly QueueOffset[]): Promise<void> {
    for (const entry of offsets) this.#pending.set(queueKey(entry.queue), entry);
    return this.#call('write', () => this.#flush.run());
  }

  async readLandmark(queue: MessageQueue): Promise<Landmark | undefined> {
    const landmark: unknown = await this.#call('readLandmark', () => this.#store.readLandmark?.(queue));
    return checkedLandmark(landmark, `The landmark that offsetStore.readLandmark gave for ${queueKey(queue)}`);
  }

  writeLandmark(queue: MessageQueue, landmark: Landmark | undefined): Promise<void> {
    return this.#call('writeLandmark', () => this.#store.writeLandmark?.(queue, landmark));
  }

  /** Lets the calls in progress end first. A check that was still waiting for a broker makes no further call. */
  async close(): Promise<void> {
    this.#closed = true;
    await Promise.allSettled(this.#calls);
    await this.#callInTime('close', () => this.#store.close?.());
  }

  async #call<T>(method: string, call: () => T | Promise<T>): Promise<T> {
    if (this.#closed) throw new IllegalStateError('The offset store has been closed.');
    const running = this.#callInTime(method, call);
    this.#calls.add(running);
    return running.finally(() => this.#calls.delete(running));
  }

  async #callInTime<T>(method: string, call: () => T | Promise<T>): Promise<T> {
    const result = Promise.resolve().then(call);
    if (!(await within(STORE_TIMEOUT_MS, result))) {
      throw new TimeoutError(`offsetStore.${method} did not finish within ${STORE_TIMEOUT_MS} ms.`);
    }
    return result.catch((error: unknown) => {
      throw toRocketMQError(error, 'OFFSET_STORE_FAILED', `offsetStore.${method} failed`);
    });
  }
}
