import type { PopApi, PopHandle } from '../../client/pop-api';
import type { Checkpoint } from '../../protocol/checkpoint';
import { isRetriable, messageOf, quote, RocketMQError } from '../../support/errors';
import { Backoff, nextTurn, now } from '../../support/time';
import type { Health } from '../health';

/** With more acks unanswered, nothing is popped from the broker. It would only fall further behind. */
const MAX_UNANSWERED = 4096;
/** A broker looks for expired messages a little late, so an ack can still help for this long. */
const LATE_ACK_MS = 5000;

/** The acks of one turn of the event loop. */
interface Flush {
  readonly groups: Map<Checkpoint, { topic: string; checkpoint: Checkpoint; offsets: number[] }>;
  count: number;
  /** By `now()`: when the last of its messages becomes visible again. */
  expiresAt: number;
}

export interface AcksOptions {
  readonly api: PopApi;
  readonly health: Health;
  /** Fires when the consumer has stopped, and failed acks are no longer sent again. */
  readonly ended: AbortSignal;
  /** Called when `isBackedUp` has become false. */
  readonly onCaughtUp: () => void;
}

/** Sends the acks for one broker, as one request for each turn of the event loop. */
export class Acks {
  readonly #brokerName: string;
  readonly #options: AcksOptions;
  readonly #sending = new Set<Promise<unknown>>();
  #next: { flush: Flush; outcome: Promise<RocketMQError | undefined> } | undefined;
  #unanswered = 0;

  constructor(brokerName: string, options: AcksOptions) {
    this.#brokerName = brokerName;
    this.#options = options;
  }

  get isBackedUp(): boolean {
    return this.#unanswered > MAX_UNANSWERED;
  }

  /** Resolves once the broker has the ack, or with the error that has been reported. It never rejects. */
  add({ topic, checkpoint, offset }: PopHandle, expiresAt: number): Promise<RocketMQError | undefined> {
    const { flush, outcome } = (this.#next ??= this.#begin());
    const group = flush.groups.get(checkpoint);
    if (group) group.offsets.push(offset);
    else flush.groups.set(checkpoint, { topic, checkpoint, offsets: [offset] });
    if (expiresAt > flush.expiresAt) flush.expiresAt = expiresAt;
    flush.count++;
    this.#unanswered++;
    return outcome;
  }

  /** Resolves when the acks added so far have been answered or given up. */
  async idle(): Promise<void> {
    await Promise.all(this.#sending);
  }

  #begin(): { flush: Flush; outcome: Promise<RocketMQError | undefined> } {
    const flush: Flush = { groups: new Map(), count: 0, expiresAt: 0 };
    const outcome = nextTurn().then(async () => {
      this.#next = undefined;
      const error = await this.#send(flush);
      const wasBackedUp = this.isBackedUp;
      this.#unanswered -= flush.count;
      this.#sending.delete(outcome);
      if (wasBackedUp && !this.isBackedUp) this.#options.onCaughtUp();
      return error;
    });
    this.#sending.add(outcome);
    return { flush, outcome };
  }

  async #send({ groups, count, expiresAt }: Flush): Promise<RocketMQError | undefined> {
    const { api, health, ended } = this.#options;
    for (let backoff: Backoff | undefined; ;) {
      try {
        await api.ack(this.#brokerName, [...groups.values()]);
        return undefined;
      } catch (cause) {
        const mayHelp = isRetriable(cause) && now() < expiresAt + LATE_ACK_MS;
        if (mayHelp) await (backoff ??= new Backoff(50, 1000)).wait(ended);
        if (mayHelp && !ended.aborted) continue;
        const text = `${quote(this.#brokerName)} did not take the acks of ${count} messages, so they are delivered again.`;
        const error = new RocketMQError('COMMIT_FAILED', `${text} ${messageOf(cause)}`, { cause });
        health.fault(this.#brokerName, error);
        return error;
      }
    }
  }
}
