import { AccessDeniedError } from '../../client/errors';
import { MessageExt } from '../../protocol/message-ext';
import { RETRY_PREFIX } from '../../protocol/names';
import { messageOf, quote, RocketMQError } from '../../support/errors';
import { now } from '../../support/time';
import type { PopContext } from './pop-context';
import type { PopQueue } from './pop-queue';
import { expired, type Receipt } from './receipt';

const AFTER_FAILURE_MS = 250;

/** Keeps the messages of one `PopQueue` invisible while they are held, and deals with those whose time has run out. */
export class Renewals {
  readonly #context: PopContext;
  readonly #queue: PopQueue;
  readonly #reported = new WeakSet<Receipt>();
  #stalled: Receipt | undefined;

  constructor(context: PopContext, queue: PopQueue) {
    this.#context = context;
    this.#queue = queue;
  }

  /** An orderly call is told to end a quarter of the invisible time before another member can get its queue. */
  safeUntil({ expiresAt }: Receipt): number {
    return expiresAt - this.#context.demand.invisibleMs() / 4;
  }

  tick(at: number): void {
    const { receipts, orderly } = this.#queue;
    const lost = orderly ? receipts.find((receipt) => at >= this.safeUntil(receipt)) : undefined;
    if (lost) {
      this.#report(lost);
      this.#queue.abort();
      return;
    }
    if (orderly) this.#watchStall(receipts[0], at);
    for (const receipt of receipts) {
      if (receipt.isChanging) continue;
      if (at >= receipt.expiresAt) this.#expire(receipt);
      else if (at >= receipt.renewAt && this.#context.demand.autoRenew)
        void this.renew(receipt, receipt.state !== 'suspect');
    }
  }

  /** It never rejects. */
  async renew(receipt: Receipt, countsAsAttempt: boolean): Promise<void> {
    const { demand, health } = this.#context;
    try {
      await receipt.change({ invisibleMs: demand.invisibleMs(), countsAsAttempt, autoRenew: true });
    } catch (error) {
      receipt.renewalError = error;
      if (!(error instanceof AccessDeniedError)) return void (receipt.renewAt = now() + AFTER_FAILURE_MS);
      receipt.renewAt = Infinity;
      health.fault(this.#queue.queue.topic, receipt.checkpoint.retryKind === 0 ? error : this.#needsRight(error));
    }
  }

  /** A running listener goes on, and its ack is still sent: the broker may not have acted yet. */
  #expire(receipt: Receipt): void {
    if (receipt.state === 'taken') this.#report(receipt);
  }

  #report(receipt: Receipt): void {
    if (this.#reported.has(receipt)) return;
    this.#reported.add(receipt);
    const { message = new MessageExt(receipt.batch, receipt.index), renewalError } = receipt;
    const cause = renewalError ? messageOf(renewalError) : 'The event loop was blocked, or the broker did not answer.';
    this.#context.health.fault(receipt.topic, expired(message, `It could not be renewed. ${cause}`));
  }

  /** Only an orderly queue stands still at an unfinished message. */
  #watchStall(first: Receipt | undefined, at: number): void {
    const { health, config } = this.#context;
    const { queue, key } = this.#queue;
    if (!first || first === this.#stalled || at - first.takenAt < config.stalledAfterMs) return;
    this.#stalled = first;
    const [{ offset }, stalledMs] = [first, Math.round(at - first.takenAt)];
    const error = new RocketMQError('STALLED', `${key} has not moved from offset ${offset} for ${stalledMs} ms.`);
    health.raise(`stall ${key}`, key, error);
    health.emit('stalled', { queue, offset, stalledMs });
    void this.#queue.closed(first).then(() => health.clear(`stall ${key}`));
  }

  #needsRight(cause: AccessDeniedError): AccessDeniedError {
    const name = this.#context.instance.namespace.wrap(this.#queue.queue.topic).slice(RETRY_PREFIX.length);
    const advice = `To keep a retried message invisible for longer than invisibleTimeMs, ACL 2.0 needs Sub on ${quote(`Group:${name}`)}.`;
    return new AccessDeniedError(`${advice} ${cause.message}`, cause.responseCode);
  }
}
