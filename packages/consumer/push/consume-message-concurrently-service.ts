import type { MessageExt } from '../../protocol/message-ext';
import { nextTurn, within } from '../../support/time';
import { HAND_BACK_MS } from '../group/timings';
import type { HeldQueue } from '../held-queue';
import type { ProcessQueue } from '../pull/process-queue';
import { UNCOUNTED } from '../send-back';
import { ConsumeMessageService } from './consume-message-service';

const AFTER_REFUSAL_MS = 5000;

/** A failed message goes back to the broker, and its queue goes on. */
export class ConsumeMessageConcurrentlyService extends ConsumeMessageService {
  /** A message that could not be stored in time stays unfinished, so the next owner starts there. */
  async handBack(queue: ProcessQueue): Promise<void> {
    const { config, sendBack } = this.options;
    if (config.messageModel === 'BROADCASTING' || !queue.hasUnfinished) return;
    // Messages that were waiting for a local retry are put back in this turn of the event loop.
    await nextTurn();
    this.dispatcher.abort(queue);
    const attempts = queue
      .takeBlockers()
      .map((message) => sendBack.attempt(queue, message, UNCOUNTED, () => queue.complete(message)));
    await within(HAND_BACK_MS, Promise.all(attempts));
  }

  protected async retry(queue: HeldQueue, message: MessageExt, delayMs: number | undefined): Promise<void> {
    const { config, sendBack } = this.options;
    // The retry topic is the whole group's, and in broadcast only this member has failed.
    if (config.messageModel === 'BROADCASTING') return this.retryLocally(queue, message, delayMs);
    if (queue.retryOnBroker && (await queue.retryOnBroker(message, delayMs))) return;
    const delay = delayMs === undefined ? 0 : { delayMs };
    const isStored = await sendBack.attempt(queue, message, delay, () => queue.complete(message));
    if (!isStored) await this.retryLocally(queue, message, AFTER_REFUSAL_MS);
  }
}
