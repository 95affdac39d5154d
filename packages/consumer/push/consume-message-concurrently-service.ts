import type { MessageExt } from '../../protocol/message-ext';
import type { RocketMQError } from '../../remoting/errors';
import { sleep } from '../../remoting/time';
import type { ProcessQueue } from '../pull/process-queue';
import { delayLevelFor } from '../send-back';
import { ConsumeMessageService, type ConsumeServiceOptions, type Worker } from './consume-message-service';

const DEFAULT_MAX_RETRIES = 16;
const AFTER_REFUSAL_MS = 5000;

/** Runs calls side by side. A failed message goes back to the broker, and its queue goes on. */
export class ConsumeMessageConcurrentlyService extends ConsumeMessageService {
  constructor(options: ConsumeServiceOptions) {
    super(options, DEFAULT_MAX_RETRIES);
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
