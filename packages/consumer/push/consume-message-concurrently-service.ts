import type { MessageExt } from '../../protocol/message-ext';
import type { RocketMQError } from '../../support/errors';
import { nextTurn, sleep, within } from '../../support/time';
import type { ProcessQueue } from '../pull/process-queue';
import { delayLevelFor, UNCOUNTED } from '../send-back';
import { ConsumeMessageService, type ConsumeServiceOptions, type Worker } from './consume-message-service';

const DEFAULT_MAX_RETRIES = 16;
const AFTER_REFUSAL_MS = 5000;
/** The next owner waits 5 s beyond `drainTimeoutMs`, and the last commit needs its part of that. */
const HAND_BACK_MS = 2000;

/** Runs calls side by side. A failed message goes back to the broker, and its queue goes on. */
export class ConsumeMessageConcurrentlyService extends ConsumeMessageService {
  constructor(options: ConsumeServiceOptions) {
    super(options, DEFAULT_MAX_RETRIES);
  }

  /** A message that could not be stored in time stays unfinished, so the next owner starts there. */
  async handBack(queue: ProcessQueue): Promise<void> {
    const { config, sendBack } = this.options;
    if (config.messageModel === 'BROADCASTING' || !queue.hasUnfinished) return;
    // Messages that were waiting for a local retry are put back in this turn of the event loop.
    await nextTurn();
    this.abortCalls(queue);
    const attempts = queue
      .takeBlockers()
      .map((message) => sendBack.attempt(queue, message, UNCOUNTED, () => queue.complete(message)));
    await within(HAND_BACK_MS, Promise.all(attempts));
  }

  protected async redeliver(queue: ProcessQueue, message: MessageExt, delayMs: number | undefined): Promise<void> {
    const { config, sendBack } = this.options;
    if (config.messageModel === 'BROADCASTING') {
      // The retry topic is the whole group's, and only this member has failed.
      await sleep(delayMs ?? config.suspendCurrentQueueTimeMs, queue.stopping);
    } else {
      const level = delayMs === undefined ? 0 : delayLevelFor(delayMs);
      if (await sendBack.attempt(queue, message, level, () => queue.complete(message))) return;
      await sleep(AFTER_REFUSAL_MS, queue.stopping);
    }
    this.redeliverLocally(queue, message);
  }

  protected giveUpOn(worker: Worker, reason: RocketMQError): void {
    this.fail(worker, reason);
    this.abandon(worker);
  }
}
