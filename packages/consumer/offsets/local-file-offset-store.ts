import { createHash } from 'node:crypto';
import { homedir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { IllegalStateError, messageOf, RocketMQError } from '../../support/errors';
import { optional, readOptions, type Rules, text } from '../../support/options';
import { checkedLandmark, type Landmark } from './landmark';
import { checkedOffset, type FileEntry, formatOffsets, parseOffsets, quotePath } from './offset-file';
import { OffsetSlot } from './offset-slot';
import type { OffsetStore, QueueOffset } from './offset-store';

/** Options of `LocalFileOffsetStore`. */
export interface LocalFileOffsetStoreOptions {
  /** Where the files go; it must outlive the process. Default: `~/.rocketmq-remoting/offsets`. */
  readonly directory?: string;
}

const RULES = { directory: optional(text) } satisfies Rules<LocalFileOffsetStoreOptions>;
const DEFAULT_DIRECTORY = '~/.rocketmq-remoting/offsets';

/**
 * Keeps offsets in a file: the default in broadcast mode. Processes of one group that share the directory each take
 * the first free slot, so a restarted process finds its offsets whatever its pid and address.
 */
export class LocalFileOffsetStore implements OffsetStore {
  readonly #directory: string;
  #slot: OffsetSlot | undefined;
  #offsets = new Map<string, FileEntry>();
  /** Whether `#offsets` holds something that the file does not. */
  #unsaved = false;
  #lastStep: Promise<unknown> = Promise.resolve();

  constructor(options: LocalFileOffsetStoreOptions = {}) {
    this.#directory = readOptions('LocalFileOffsetStore', options, RULES).directory ?? DEFAULT_DIRECTORY;
  }

  /** Takes a slot and reads its file. After a crash this waits up to 5 s, to be sure that the slot's owner is dead. */
  open({ consumerGroup, namespace }: { consumerGroup: string; namespace: string | undefined }): Promise<void> {
    return this.#enqueue(async () => {
      if (this.#slot) {
        throw new IllegalStateError('This LocalFileOffsetStore is in use. Give each consumer one of its own.');
      }
      const directory = resolve(this.#directory.replace(/^~(?=$|[/\\])/, () => homedir()));
      const slot = await OffsetSlot.takeFirstFree(join(directory, folderName(consumerGroup, namespace)));
      try {
        const file = await slot.read();
        const entries = file ? parseOffsets(file.bytes, slot.file).map((one) => withLandmark(one, file.savedAt)) : [];
        this.#offsets = new Map(entries.map((entry) => [queueKey(entry.queue), entry]));
      } catch (error) {
        await slot.release();
        throw error;
      }
      this.#slot = slot;
      this.#unsaved = false;
    });
  }

  read(queue: MessageQueue): number | undefined {
    this.#openSlot();
    return this.#offsets.get(queueKey(queue))?.offset;
  }

  /** Resolves once the offsets are on disk. Writes that wait together share one save. */
  async write(offsets: readonly QueueOffset[]): Promise<void> {
    this.#openSlot();
    for (const entry of offsets.map(({ queue, offset }, index) => checkedOffset(queue, offset, `offsets[${index}]`))) {
      const key = queueKey(entry.queue);
      this.#unsaved ||= this.#offsets.get(key)?.offset !== entry.offset;
      this.#offsets.set(key, { ...this.#offsets.get(key), ...entry });
    }
    await this.#enqueue(() => this.#save());
  }

  readLandmark(queue: MessageQueue): Landmark | undefined {
    this.#openSlot();
    return this.#offsets.get(queueKey(queue))?.landmark;
  }

  /** Resolves once the landmark is on disk. A queue that has no offset yet is being read from 0. */
  async writeLandmark(queue: MessageQueue, landmark: Landmark | undefined): Promise<void> {
    const entry = checkedOffset(queue, this.read(queue) ?? 0, 'queue');
    this.#offsets.set(queueKey(queue), { ...entry, landmark: checkedLandmark(landmark, 'landmark') });
    this.#unsaved = true;
    await this.#enqueue(() => this.#save());
  }

  /** Waits for writes under way, then frees the slot. */
  close(): Promise<void> {
    return this.#enqueue(async () => {
      const slot = this.#slot;
      this.#slot = undefined;
      await slot?.release();
    });
  }

  async #save(): Promise<void> {
    if (!this.#unsaved) return;
    this.#unsaved = false;
    try {
      const content = formatOffsets(this.#offsets.values());
      while (!(await this.#openSlot().replace(content))) await this.#moveToUnusedSlot();
    } catch (error) {
      this.#unsaved = true;
      throw error;
    }
  }

  async #moveToUnusedSlot(): Promise<void> {
    const lost = this.#openSlot();
    this.#slot = await OffsetSlot.takeUnused(dirname(lost.file));
    await lost.release();
    process.emitWarning(
      `The offset file ${quotePath(lost.file)} was deleted, or taken by another process while this one was suspended. ` +
        `This one now uses ${quotePath(this.#slot.file)}.`,
      { code: 'ROCKETMQ_OFFSET_SLOT_LOST' },
    );
  }

  #openSlot(): OffsetSlot {
    if (!this.#slot) throw new IllegalStateError('This LocalFileOffsetStore is not open.');
    return this.#slot;
  }

  /** Runs `step` after all earlier ones, and explains the file system's errors. */
  #enqueue(step: () => Promise<void>): Promise<void> {
    const result = this.#lastStep.then(step).catch((cause: unknown) => {
      if (cause instanceof RocketMQError) throw cause;
      throw new RocketMQError(
        'OFFSET_STORE_FAILED',
        `Offsets cannot be kept in ${quotePath(this.#directory)}: ${quotePath(messageOf(cause))}. Give LocalFileOffsetStore ` +
          'a writable directory, or set offsetStore to a MemoryOffsetStore if offsets need not survive a restart.',
        { cause },
      );
    });
    this.#lastStep = result.catch(() => undefined);
    return result;
  }
}

/** Every message below an offset is older than its file. That time becomes a landmark, since each save changes the file's. */
function withLandmark(entry: FileEntry, savedAt: number): FileEntry {
  if (entry.landmark || entry.offset === 0) return entry;
  return { ...entry, landmark: { offset: entry.offset - 1, storeTimestamp: savedAt, estimated: true } };
}

/** A readable part that is safe on any file system, and a hash that tells apart names which that part does not. */
function folderName(consumerGroup: string, namespace: string | undefined): string {
  const names = namespace ? [namespace, consumerGroup] : [consumerGroup];
  const readable = names.join('_').replace(/[^\w-]/g, '_');
  const hash = createHash('sha256').update(JSON.stringify(names)).digest('hex');
  return `${readable.slice(0, 48)}-${hash.slice(0, 16)}`;
}
