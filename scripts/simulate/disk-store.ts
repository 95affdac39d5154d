import { MemoryOffsetStore, type OffsetStore } from '../../packages';
import { queueKey } from '../../packages/protocol/message-queue';
import type { Host } from './machine/host';
import type { Stage } from './stage';

const WRITE_MS = 2;

/** Stands for a broadcast member's file: a write takes a moment, and is there whole or not at all after a kill. */
export function diskStore({ disks, history, scheduler }: Stage, host: Host, reader: string): OffsetStore {
  const disk = disks.get(reader) ?? new MemoryOffsetStore();
  disks.set(reader, disk);
  return {
    read: (queue) => disk.read(queue),
    readLandmark: (queue) => disk.readLandmark(queue),
    write: async (offsets) => {
      await host.sleep(WRITE_MS);
      disk.write(offsets);
      for (const { queue, offset } of offsets) {
        history.commits.push({ reader, queue: queueKey(queue), offset, at: scheduler.now });
      }
    },
    writeLandmark: async (queue, landmark) => {
      await host.sleep(WRITE_MS);
      disk.writeLandmark(queue, landmark);
    },
  };
}
