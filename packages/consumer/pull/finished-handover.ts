import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { isRetriable, messageOf, RocketMQError } from '../../support/errors';
import { Backoff, now, sleep } from '../../support/time';
import type { Member } from '../group/member';
import type { FinishedList } from '../offsets/finished-list';
import { FinishedNotes } from '../offsets/finished-notes';
import { GroupNotes } from '../offsets/group-notes';
import type { QueueProbe } from '../offsets/queue-probe';
import type { ProcessQueue } from './process-queue';

const REMOVE_AGAIN_MS = 1000;

/** What a queue's last owner has left, and a reset that the broker announced while that was checked. */
export interface Inheritance {
  readonly list?: FinishedList | undefined;
  readonly resetTo?: number | undefined;
}

/**
 * Tells an orderly queue's next owner which messages have finished behind an unfinished one, so that it skips them.
 *
 * With order by key there are nearly always some. To finish the messages before them could take minutes with a hot key,
 * and for ever with a failing one. To send those to the retry topic, as a concurrent consumer does, would break the order.
 */
export class FinishedHandover {
  readonly #member: Member;
  readonly #probe: QueueProbe;
  readonly #queue: MessageQueue;
  readonly #notes: FinishedNotes;
  /** Whether the broker may hold a list. */
  #isStored = false;
  #removing: Promise<void> | undefined;
  readonly #leaving = new AbortController();

  constructor(member: Member, probe: QueueProbe, queue: MessageQueue) {
    this.#member = member;
    this.#probe = probe;
    this.#queue = queue;
    this.#notes = new FinishedNotes(new GroupNotes(member.instance, member.config.consumerGroup), queue);
  }

  /** The stored list, if it was made for this offset and for the messages that the queue has now. */
  async load(offset: Promise<number>): Promise<Inheritance> {
    const [header, start] = await Promise.all([this.#notes.readHeader(), offset]);
    this.#isStored = header !== 0;
    const list = this.#isStored ? await this.#notes.read(header) : undefined;
    if (list?.offset !== start) return {};
    const { landmark, resetTo } = await this.#probe.read(this.#queue, list.newest.offset);
    return landmark?.storeTimestamp === list.newest.storeTimestamp ? { list } : { resetTo };
  }

  /** Removes a list that no longer applies. A later reset to its offset would otherwise skip its messages. */
  tick(run: ProcessQueue, committed: number | undefined): void {
    if (!this.#isStale(run, committed)) return;
    this.#removing ??= this.#remove()
      // The queue's commits fail in the same way, and report it.
      .catch(() => sleep(REMOVE_AGAIN_MS, this.#leaving.signal))
      .then(() => (this.#removing = undefined));
  }

  /** Call it after the last commit, and before the unlock. It never rejects. */
  async leave(run: ProcessQueue, committed: number | undefined): Promise<void> {
    const { config, health } = this.#member;
    this.#leaving.abort();
    await this.#removing;
    // A commit that failed has been reported.
    if (committed !== run.committable) return;
    const list = run.finishedList();
    const backoff = new Backoff(50, 500);
    const deadline = now() + config.requestTimeoutMs;
    for (;;) {
      try {
        if (list) await this.#notes.write(list);
        else if (this.#isStored) await this.#remove();
        return;
      } catch (cause) {
        if (isRetriable(cause) && now() < deadline) {
          await backoff.wait();
          continue;
        }
        const message = `The list of finished messages of ${queueKey(this.#queue)} could not be stored, so those after offset ${committed} will repeat. ${messageOf(cause)}`;
        const error = new RocketMQError('COMMIT_FAILED', message, { cause, retriable: true });
        if (list) health.fault(this.#queue.brokerName, error);
        return;
      }
    }
  }

  /** Call it when the ownership has ended. */
  end(): void {
    this.#leaving.abort();
  }

  #isStale({ inherited }: ProcessQueue, committed: number | undefined): boolean {
    return this.#isStored && (!inherited || (committed !== undefined && committed !== inherited.offset));
  }

  async #remove(): Promise<void> {
    await this.#notes.remove();
    this.#isStored = false;
  }
}
