import type { MessageExt } from '../../protocol/message-ext';
import { sleep } from '../../support/time';
import type { ProcessQueue } from '../pull/process-queue';
import type { DeadLetterReason } from '../send-back';
import { ConsumeMessageService, type ConsumeServiceOptions } from './consume-message-service';

/** Runs one call at a time per queue. A failed message holds up its queue until it succeeds or is dead-lettered. */
export class ConsumeMessageOrderlyService extends ConsumeMessageService {
  constructor(options: ConsumeServiceOptions) {
    super(options, Infinity);
  }

  protected redeliver(queue: ProcessQueue, message: MessageExt, delayMs: number | undefined): Promise<void> {
    return queue.gate.hold(async () => {
      await sleep(delayMs ?? this.options.config.suspendCurrentQueueTimeMs, queue.stopping);
      this.redeliverLocally(queue, message);
    });
  }

  protected override postpone(queue: ProcessQueue, message: MessageExt): Promise<void> {
    return queue.gate.hold(() => super.postpone(queue, message));
  }

  protected override bury(queue: ProcessQueue, message: MessageExt, reason: DeadLetterReason): Promise<void> {
    return queue.gate.hold(() => super.bury(queue, message, reason));
  }

  protected giveUpOn(): void {
    // The queue waits for the call to return, however long that takes: anything else would let two overlap.
  }
}
