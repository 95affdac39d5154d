import { isRefusal } from '../../client/errors';
import { ResponseCode } from '../../protocol/codes';
import { type MessageQueue, queueKey } from '../../protocol/message-queue';
import { now } from '../../remoting/time';
import type { Health } from '../health';
import { VANISHED_BROKER_MS } from './route-watch';

type Activity = 'pull' | 'offset';

/** Reports one owned queue's failed requests, and knows when its broker is not worth waiting for any more. */
export class QueueFaults {
  readonly #health: Health;
  readonly #queue: MessageQueue;
  readonly #hopelessAt: Record<Activity, number> = { pull: Infinity, offset: Infinity };
  #ended = false;

  constructor(health: Health, queue: MessageQueue) {
    this.#health = health;
    this.#queue = queue;
  }

  /** Whether the broker has been failing for long, or says that it has no such topic. */
  get hopeless(): boolean {
    return now() >= Math.min(this.#hopelessAt.pull, this.#hopelessAt.offset);
  }

  get failing(): boolean {
    return Math.min(this.#hopelessAt.pull, this.#hopelessAt.offset) < Infinity;
  }

  failed(activity: Activity, error: unknown): void {
    if (this.#ended) return;
    const deleted = isRefusal(error, ResponseCode.TOPIC_NOT_EXIST);
    this.#hopelessAt[activity] = Math.min(this.#hopelessAt[activity], deleted ? 0 : now() + VANISHED_BROKER_MS);
    this.#health.raiseForBroker(this.#sourceOf(activity), this.#queue.brokerName, error);
  }

  clear(activity: Activity): void {
    this.#hopelessAt[activity] = Infinity;
    this.#health.clear(this.#sourceOf(activity));
  }

  end(): void {
    this.#ended = true;
    this.clear('pull');
    this.clear('offset');
  }

  #sourceOf(activity: Activity): string {
    return `${activity} ${queueKey(this.#queue)}`;
  }
}
