import { isRefusal } from '../../client/errors';
import type { PopEngine } from '../../client/pop-api';
import { ResponseCode } from '../../protocol/codes';
import type { MessageQueue } from '../../protocol/message-queue';
import { ANY_QUEUE } from '../../protocol/pop-requests';
import { toSelector } from '../../protocol/selector';
import { ConnectionError, quote, RocketMQError } from '../../support/errors';
import { fanOut } from '../../support/fan-out';
import { now, sleep } from '../../support/time';
import type { PopContext } from './pop-context';
import { PopperNote } from './popper-note';

/** A broker holds a pull for up to 20 s, and may notice the end 5 s late. */
const HELD_PULL_MS = 25_000;
const LOOK_AGAIN_MS = 250;

export interface PopStartOptions {
  readonly topic: string;
  readonly brokerName: string;
  /** Whether nobody can have pulled the topic: the group is new, or this member has only changed its selector. */
  readonly notPulled: boolean;
  readonly signal: AbortSignal;
}

/** The error for a server that cannot serve POP. Undefined if `error` has another cause. */
export function explainRefusal(
  { instance }: Pick<PopContext, 'instance'>,
  brokerName: string,
  error: unknown,
): RocketMQError | undefined {
  const refusal = (why: string, instead: string): RocketMQError => {
    const pull = `consume by pull: DefaultMQPushConsumer without consumeMode and clientRebalance, or DefaultLitePullConsumer`;
    return new RocketMQError('NOT_SUPPORTED', `${quote(brokerName)} ${why}. ${instead}, or ${pull}.`, { cause: error });
  };
  if (instance.transport.isProxy(instance.routes.knownMaster(brokerName) ?? '')) {
    return refusal('is behind a proxy, which does not serve POP', 'Give the name servers as namesrvAddr');
  }
  if (isRefusal(error, ResponseCode.REQUEST_CODE_NOT_SUPPORTED)) {
    return refusal('does not have POP, which came with RocketMQ 5', 'Upgrade it');
  }
  if (isRefusal(error, ResponseCode.SYSTEM_ERROR) && error.message.includes('timerWheelEnable')) {
    return refusal('serves no POP without its timer wheel', 'Set timerWheelEnable=true');
  }
  return undefined;
}

/**
 * Makes one broker ready for the pops of one topic, so that nothing is lost if the group has pulled it before.
 *
 * The KV engine pops from where the group last pulled to, not from its committed offset. A pull that the broker still
 * holds moves that position when it ends, even if its client has gone. So the first member waits for such pulls, and
 * then moves the position back with a pull of its own.
 */
export class PopStart {
  engine: PopEngine | undefined;
  isReady = false;
  readonly #context: PopContext;
  readonly #options: PopStartOptions;
  readonly #note: PopperNote;
  readonly #createdAt = now();
  #ready: Promise<void> | undefined;

  constructor(context: PopContext, options: PopStartOptions) {
    this.#context = context;
    this.#options = options;
    this.#note = new PopperNote(context.instance, context.config.consumerGroup);
  }

  async #learnEngine(): Promise<void> {
    const { topic, brokerName } = this.#options;
    const source = { queue: { topic, brokerName, queueId: ANY_QUEUE }, selector: toSelector(), orderly: false };
    try {
      this.engine ??= await this.#context.api.engineOf(source);
    } catch (error) {
      throw explainRefusal(this.#context, brokerName, error) ?? error;
    }
  }

  /** Resolves when pops may begin. After a failure, another call tries again. */
  readonly prepare = (): Promise<void> =>
    (this.#ready ??= this.#prepare().catch((error: unknown) => {
      this.#ready = undefined;
      throw error;
    }));

  /** The member that the note names may have left. A note that is out of date costs only a few repeats. */
  memberLeft(): void {
    if (!this.isReady || this.#context.traits.orderly) return;
    this.#note.writePopping(this.#options.topic, this.#options.brokerName).catch(() => undefined);
  }

  async #prepare(): Promise<void> {
    const { instance, traits } = this.#context;
    const { topic, brokerName, signal } = this.#options;
    await this.#learnEngine();
    const queues = instance.routes.cached(topic)?.readQueues.filter((queue) => queue.brokerName === brokerName) ?? [];
    if (await this.#awaitHeldPulls()) await fanOut(queues, (queue) => this.#position(queue));
    signal.throwIfAborted();
    if (!traits.orderly) await this.#note.writePopping(topic, brokerName);
    this.isReady = true;
  }

  /** An orderly pop begins at the committed offset on both engines. */
  get #followsPulls(): boolean {
    return this.engine === 'KV' && !this.#context.traits.orderly && !this.#options.notPulled;
  }

  /** False if another member pops already, and so has done all this. */
  async #awaitHeldPulls(): Promise<boolean> {
    const { health } = this.#context;
    const { topic, brokerName, signal } = this.#options;
    const source = `pop start ${topic}@${brokerName}` as const;
    const message = `${quote(brokerName)} may still hold pulls of the group, which would make POP skip messages of ${quote(topic)}. Popping begins within ${HELD_PULL_MS / 1000} s.`;
    try {
      for (;;) {
        const history = await this.#note.read(topic, brokerName);
        signal.throwIfAborted();
        if (history === 'popping') return false;
        if (history === 'popped' || !this.#followsPulls || now() - this.#createdAt >= HELD_PULL_MS) return true;
        health.raise(source, topic, new RocketMQError('WAITING_FOR_PULLS', message, { retriable: true }), 'info');
        await sleep(LOOK_AGAIN_MS, signal);
      }
    } finally {
      health.clear(source);
    }
  }

  async #position(queue: MessageQueue): Promise<void> {
    const { instance, config, health } = this.#context;
    const { consumerGroup } = config;
    const { queues } = instance;
    const [{ offset }, min] = await Promise.all([queues.committed(consumerGroup, queue), queues.minOffset(queue)]);
    if (offset !== undefined && offset < min) {
      // A broker would start its checkpoint at the old offset, and can count only 2^31 messages from there.
      await queues.commit(consumerGroup, [{ queue, offset: min }]);
      if (offset > 0) health.emit('messagesSkipped', { queue, from: offset, to: min, reason: 'expired' });
    }
    if (!this.#followsPulls) return;
    const last = { consumerGroup, queue, offset: Math.max(offset ?? min, min) - 1, maxMessages: 1 };
    if (!(await queues.pull(last)).fromMaster)
      throw new ConnectionError(`The master of ${quote(queue.brokerName)} is down.`);
  }
}
