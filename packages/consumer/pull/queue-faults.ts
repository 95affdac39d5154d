import { isRefusal } from '../../client/errors';
import { ResponseCode } from '../../protocol/codes';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import type { Health, ProblemSource } from '../health';
import { isColdDataRefusal, isTemporaryRefusal } from './pull-refusals';
import { VANISHED_BROKER_MS } from '../group/route-watch';

/** A refusal that is usually temporary is reported once it has lasted this long. A broker lifts its flow control every 5 s. */
const LASTING_MS = 10_000;

type Activity = 'pull' | 'offset';

/** Reports one owned queue's failed requests, and knows when its broker is not worth waiting for any more. */
export class QueueFaults {
  readonly #health: Health;
  readonly #queue: MessageQueue;
  readonly #giveUpAt: Record<Activity, number> = { pull: Infinity, offset: Infinity };
  /** Since when pulls have been refused in a way that is usually temporary, and how much had been consumed by then. */
  #refused: { readonly since: number; readonly consumed: number; readonly isCold: boolean } | undefined;
  #ended = false;

  constructor(health: Health, queue: MessageQueue) {
    this.#health = health;
    this.#queue = queue;
  }

  /** Whether the broker has been failing for long, or says that it has no such topic. */
  get brokerIsGone(): boolean {
    return now() >= Math.min(this.#giveUpAt.pull, this.#giveUpAt.offset);
  }

  /** Whether requests have failed lately. True at once for a busy broker: it may be a master that has become a slave. */
  get failing(): boolean {
    if (this.brokerIsGone) return false;
    if (this.#refused?.isCold === false) return true;
    return Math.min(this.#giveUpAt.pull, this.#giveUpAt.offset) < Infinity;
  }

  failed(activity: Activity, error: unknown): void {
    if (this.#ended) return;
    if (activity === 'pull' && this.#isTolerated(error)) return;
    const deleted = isRefusal(error, ResponseCode.TOPIC_NOT_EXIST);
    this.#giveUpAt[activity] = Math.min(this.#giveUpAt[activity], deleted ? 0 : now() + VANISHED_BROKER_MS);
    this.#health.raiseForBroker(this.#sourceOf(activity), this.#queue.brokerName, error);
  }

  clear(activity: Activity): void {
    if (activity === 'pull') this.#refused = undefined;
    this.#giveUpAt[activity] = Infinity;
    this.#health.clear(this.#sourceOf(activity));
  }

  end(): void {
    this.#ended = true;
    this.clear('pull');
    this.clear('offset');
  }

  #isTolerated(error: unknown): boolean {
    if (!isTemporaryRefusal(error)) return false;
    const { consumed } = this.#health.counters;
    const isCold = isColdDataRefusal(error);
    // The limit on cold data is the whole group's, so one queue may be refused for long while the others get on.
    if (!this.#refused || (isCold && consumed > this.#refused.consumed))
      this.#refused = { since: now(), consumed, isCold };
    if (now() - this.#refused.since >= LASTING_MS) return false;
    if (isCold) {
      const { brokerName } = this.#queue;
      const message = `${brokerName} limits how fast this group reads old messages from its disk, so catching up is slower.`;
      const notice = new RocketMQError('FLOW_CONTROLLED', message, { retriable: true });
      this.#health.raise(this.#sourceOf('pull'), brokerName, notice, 'info');
    }
    return true;
  }

  #sourceOf(activity: Activity): ProblemSource {
    return `${activity} ${queueKey(this.#queue)}`;
  }
}
