import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import type { OffsetStore, QueueOffset } from './offset-store';

/** Keeps offsets until the process ends. After a restart every queue starts where `consumeFromWhere` says. */
export class MemoryOffsetStore implements OffsetStore {
  readonly #offsets = new Map<string, number>();

  read(queue: MessageQueue): number | undefined {
    return this.#offsets.get(queueKey(queue));
  }

  write(offsets: readonly QueueOffset[]): void {
    for (const { queue, offset } of offsets) this.#offsets.set(queueKey(queue), offset);
  }
}
