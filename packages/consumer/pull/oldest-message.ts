import type { Outcome } from '../../dispatch/feed';
import type { ConsumeDirectlyBody, QueueActivity } from '../../protocol/bodies';
import { MessageExt } from '../../protocol/message-ext';
import { RecordSet } from '../../protocol/record-set';
import { messageOf } from '../../support/errors';
import { Backoff, now } from '../../support/time';
import type { Member } from '../group/member';
import type { SendBack } from '../send-back';
import { Batch } from './batch';
import type { OwnedQueue } from './owned-queue';
import type { ProcessQueue } from './process-queue';
import type { QueueReader } from './queue-reader';

const SKIP: Outcome = { kind: 'deadLetter', reason: 'skipped' };
/** The broker waits 10 s for our answer. */
const SKIP_TIMEOUT_MS = 8000;

type Answer = Pick<ConsumeDirectlyBody, 'consumeResult' | 'remark'>;

const refused = (remark: string): Answer => ({ consumeResult: 'CR_LATER', remark });

/** Whether the queue's offset stays where it is because of this message. */
function isOldestOf(queue: ProcessQueue): (message: MessageExt) => boolean {
  return (message) => {
    const [batch, index] = [MessageExt.recordsOf(message), MessageExt.indexOf(message)];
    if (!(batch instanceof Batch) || batch.owner !== queue) return false;
    return batch.startOf(index) <= queue.committable && queue.committable < batch.endOf(index);
  };
}

/** Tells an operator what is happening to the oldest unfinished message of a queue, and skips it on request. */
export class OldestMessage {
  readonly #member: Member;
  readonly #reader: QueueReader;
  readonly #sendBack: SendBack;

  constructor(member: Member, reader: QueueReader, sendBack: SendBack) {
    this.#member = member;
    this.#reader = reader;
    this.#sendBack = sendBack;
  }

  activityOf(owned: OwnedQueue): QueueActivity {
    const { state, oldestUnfinished } = owned.status();
    const queue = owned.processQueue;
    if (state === 'paused' || !queue) return { kind: queue ? 'paused' : 'acquiring' };
    if (!oldestUnfinished) return { kind: 'busy' };
    const waiting = this.#reader.waiting?.find(isOldestOf(queue));
    if (waiting) return { kind: 'failing', failures: MessageExt.failuresOf(waiting) + 1 };
    const work = this.#reader.dispatcher.findRunning?.(isOldestOf(queue));
    if (!work)
      return this.#reader.waiting ? { kind: 'unsettled' } : { kind: 'working', elapsedMs: oldestUnfinished.ageMs };
    // Failures before it came to this queue do not hold the queue up.
    const { message, startedAt, retries = 0, timeoutMs } = work;
    const failures = retries + message.reconsumeTimes - MessageExt.storedForm(message).reconsumeTimes;
    if (failures > 0) return { kind: 'failing', failures };
    const elapsedMs = startedAt === undefined ? oldestUnfinished.ageMs : Math.round(now() - startedAt);
    return { kind: 'working', elapsedMs, timeoutMs };
  }

  /** Moves the message at `offset` to the dead letters. The admin has checked that nothing before it is unfinished. */
  async skip(owned: OwnedQueue | undefined, record: Buffer, offset: number): Promise<Answer> {
    const queue = owned?.processQueue;
    if (!owned || !queue || owned.releasing) return refused('It does not own the queue at present');
    if (queue.committable > offset) return refused('It has finished that message already');
    if (queue.hasUnfinished) {
      if (!this.#takeBack(queue, offset)) {
        return refused(
          this.#reader.waiting
            ? 'That message is not with a listener at present, or is on its way to the broker. Try again'
            : 'The application has polled that message. Stop the group, skip the message, and start it again',
        );
      }
    } else {
      const failure = await this.#skipUntaken(owned, queue, record, offset);
      if (failure) return failure;
    }
    const [deadline, backoff] = [now() + SKIP_TIMEOUT_MS, new Backoff(2, 100)];
    while ((owned.processQueue?.committable ?? 0) <= offset) {
      if (now() > deadline) return { consumeResult: 'CR_THROW_EXCEPTION' };
      await backoff.wait();
    }
    // If this fails, the next commit in the background stores it.
    await owned.commit().catch(() => undefined);
    return { consumeResult: 'CR_SUCCESS' };
  }

  #takeBack(queue: ProcessQueue, offset: number): boolean {
    const { waiting, dispatcher } = this.#reader;
    const isIt = (message: MessageExt): boolean => message.queueOffset === offset && isOldestOf(queue)(message);
    const [message, work] = [waiting?.find(isIt), dispatcher.findRunning?.(isIt)];
    work?.takeBack(SKIP);
    if (message) {
      waiting?.takeOut(message);
      queue.settle(message, SKIP);
    }
    return (message ?? work) !== undefined;
  }

  /** Nothing has been handed out from the offset on, so starting again after the message repeats nothing. */
  async #skipUntaken(
    owned: OwnedQueue,
    queue: ProcessQueue,
    record: Buffer,
    offset: number,
  ): Promise<Answer | undefined> {
    const records = new RecordSet(record, { queue: queue.queue, namespace: this.#member.instance.namespace, tags: [] });
    records.dropBefore(offset);
    const message = await MessageExt.inflated(new MessageExt(records, 0), this.#member.config.maxMessageBytes);
    try {
      await owned.seek(async () => {
        await this.#sendBack.sendDeadLetter(message, 'skipped');
        return offset + 1;
      });
      return undefined;
    } catch (error) {
      return refused(`The dead letter could not be stored. ${messageOf(error)}`);
    }
  }
}
