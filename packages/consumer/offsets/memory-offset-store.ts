import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import type { Landmark } from './landmark';
import type { OffsetStore, QueueOffset } from './offset-store';

/** Keeps offsets until the process ends. After a restart every queue starts where `consumeFromWhere` says. */
export class MemoryOffsetStore implements OffsetStore {
  readonly #offsets = new Map<string, number>();
  readonly #landmarks = new Map<string, Landmark | undefined>();

  read(queue: MessageQueue): number | undefined {
    return this.#offsets.get(queueKey(queue));
  }

  write(offsets: readonly QueueOffset[]): void {
    for (const { queue, offset } of offsets) this.#offsets.set(queueKey(queue), offset);
  }

  readLandmark(queue: MessageQueue): Landmark | undefined {
    return this.#landmarks.get(queueKey(queue));
  }

  writeLandmark(queue: MessageQueue, landmark: Landmark | undefined): void {
    this.#landmarks.set(queueKey(queue), landmark);
  }
}
