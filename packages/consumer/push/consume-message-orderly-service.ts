import type { Outcome } from '../../dispatch/feed';
import type { MessageExt } from '../../protocol/message-ext';
import type { HeldQueue } from '../held-queue';
import { ConsumeMessageService } from './consume-message-service';

/** A failed message holds up its queue, or only its key, until it succeeds or is dead-lettered. */
export class ConsumeMessageOrderlyService extends ConsumeMessageService {
  protected retry(queue: HeldQueue, message: MessageExt, delayMs: number | undefined): Promise<void> {
    return this.retryLocally(queue, message, delayMs);
  }

  protected override settleLater(queue: HeldQueue, message: MessageExt, outcome: Outcome): Promise<void> {
    if (queue.byKey) return super.settleLater(queue, message, outcome);
    return queue.gate.hold(() => super.settleLater(queue, message, outcome));
  }
}
