import type { Dispatcher, Outcome } from '../../dispatch/feed';
import { decideRetry, type RetryLimit } from '../../dispatch/retry-decision';
import { MessageExt } from '../../protocol/message-ext';
import type { Health } from '../health';
import type { HeldQueue } from '../held-queue';
import type { QueueReader } from '../pull/queue-reader';
import type { SendBack } from '../send-back';
import { WaitingMessages } from '../waiting-messages';
import type { PushConfig } from './push-options';

export interface ConsumeServiceOptions {
  readonly config: RetryLimit & Pick<PushConfig, 'messageModel' | 'suspendCurrentQueueTimeMs'>;
  readonly health: Health;
  readonly sendBack: SendBack;
  readonly dispatcher: Dispatcher<MessageExt>;
}

/** Carries out the outcomes of pulled and popped messages. Subclasses say where a retry goes, and whether its queue waits. */
export abstract class ConsumeMessageService implements QueueReader {
  readonly dispatcher: Dispatcher<MessageExt>;
  readonly waiting = new WaitingMessages();
  protected readonly options: ConsumeServiceOptions;

  constructor(options: ConsumeServiceOptions) {
    this.options = options;
    this.dispatcher = options.dispatcher;
  }

  /** Has a message that has attempts left delivered again. */
  protected abstract retry(queue: HeldQueue, message: MessageExt, delayMs: number | undefined): Promise<void>;

  drain(queue: HeldQueue): Promise<void> {
    return queue.gate.idle();
  }

  settle(queue: HeldQueue, message: MessageExt, asked: Outcome): void {
    const { config, health } = this.options;
    const outcome = asked.kind === 'ack' ? asked : decideRetry(asked, MessageExt.failuresOf(message), config);
    health.count(outcome, queue.tally);
    if (outcome.kind === 'ack') queue.complete(message);
    else if (outcome.kind === 'release' && queue.stopped) queue.putBack(message);
    else void queue.countInSpan(this.settleLater(queue, message, outcome));
  }

  protected async settleLater(queue: HeldQueue, message: MessageExt, outcome: Outcome): Promise<void> {
    const { config, sendBack } = this.options;
    if (outcome.kind === 'retry') return this.retry(queue, message, outcome.delayMs);
    if (outcome.kind === 'deadLetter')
      return sendBack.deadLetter(queue, message, outcome.reason, () => queue.complete(message));
    // Without this pause, a listener that keeps releasing would spin.
    if (!(await this.waiting.wait(message, config.suspendCurrentQueueTimeMs, queue.stopping))) return;
    queue.putBack(message);
    queue.wake();
  }

  /** Delivers a message again from the buffer. Until then the offset stays at it. */
  protected async retryLocally(queue: HeldQueue, message: MessageExt, delayMs: number | undefined): Promise<void> {
    const waitMs = delayMs ?? this.options.config.suspendCurrentQueueTimeMs;
    if (!(await this.waiting.wait(message, waitMs, queue.stopping))) return;
    MessageExt.countLocalRetry(message);
    queue.putBack(message);
    queue.wake();
  }
}
