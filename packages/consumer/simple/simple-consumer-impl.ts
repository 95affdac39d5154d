import { Poller } from '../../dispatch/poller';
import type { MessageExt } from '../../protocol/message-ext';
import { retryTopicOf, topicRule } from '../../protocol/names';
import { MAX_POP_MESSAGES } from '../../protocol/pop-requests';
import { Property } from '../../protocol/properties';
import { type SelectorInput, toSelector } from '../../protocol/selector';
import { IllegalStateError } from '../../support/errors';
import { integer, readOptions, refuse, type Resolved } from '../../support/options';
import { requireState } from '../../support/service-state';
import { now } from '../../support/time';
import { ConsumerImpl } from '../consumer-impl';
import { checkStartPoint, type ConsumerConfig, consumerRules } from '../consumer-options';
import type { ConsumerTraits, Member } from '../group/member';
import { checkPoppable, MAX_INVISIBLE_MS } from '../pop/pop-options';
import { Receipt } from '../pop/receipt';
import { ConsumeMessageConcurrentlyService } from '../push/consume-message-concurrently-service';
import type { Face } from '../running-consumer';
import type { SendBack } from '../send-back';
import { secondSubscription, selectsSame } from '../subscriptions';
import { PoppedMessage, PulledMessage, type Received } from './received';
import {
  receiveAdvice,
  type ReceiveOptions,
  receiveRules,
  simpleAdvice,
  type SimpleConfig,
  simpleRules,
} from './simple-options';

/** A message whose invisible time is further than this part from what was asked for is hidden again before it is returned. */
const TOLERANCE = 0.1;
/** How many redeliveries are remembered, to know that their earlier deliveries have expired. */
const REMEMBERED_REDELIVERIES = 10_000;
const MAX_SPAN = 2000;
/** A wait shorter than this would end before any broker could answer. */
const MIN_WAIT_MS = 100;

/** A call of `receive` that is waiting. */
interface WaitingCall {
  readonly maxMessages: number;
  readonly invisibleMs: number;
}

/** The `SimpleConsumer` behind its public face. It pops only while a `receive` waits, and only as much as that asks for. */
export class SimpleConsumerImpl extends ConsumerImpl<SimpleConfig & ConsumerConfig> {
  readonly #poller = new Poller<MessageExt>(() => undefined);
  /** Oldest first. */
  readonly #waiting = new Set<WaitingCall>();
  readonly #received = new WeakMap<MessageExt, Received>();
  readonly #pulled = new Set<PulledMessage>();
  /** By `identityOf`: the `reconsumeTimes` with which each message last came back, oldest first. */
  readonly #redelivered = new Map<string, number>();

  override subscribe(topic: string, selector: SelectorInput | undefined): void {
    const [current, added] = [this.subscriptions.selectorOf(topicRule(topic, 'The topic')), toSelector(selector)];
    checkPoppable(topic);
    if (current && this.state === 'CREATE_JUST' && !selectsSame(current, added))
      throw secondSubscription(topic, current, added, `Name all its tags at once, as in 'a || b'.`);
    super.subscribe(topic, added);
  }

  async receive(options: ReceiveOptions): Promise<MessageExt[]> {
    if (typeof options === 'number')
      refuse('The argument of receive()', 'an object: { maxMessages, invisibleTimeMs }', options);
    const given = readOptions('receive()', options, receiveRules, receiveAdvice);
    requireState('receive', this.state, 'RUNNING');
    const invisibleMs = given.invisibleTimeMs ?? this.config.invisibleTimeMs;
    const messages = await this.#poll(given, invisibleMs);
    const at = now();
    const received = messages.map((message) => this.#handOut(message, at, invisibleMs));
    // It was popped for a call that has ended, or for one with another invisible time.
    const isOff = ({ expiresAt }: Received): boolean =>
      Math.abs(expiresAt - at - invisibleMs) > invisibleMs * TOLERANCE;
    if (!received.some(isOff)) return messages;
    // After a failure it is hidden for its old time, which is still better than not to return it.
    await Promise.allSettled(received.filter(isOff).map((one) => one.changeInvisibleTime(invisibleMs)));
    return messages;
  }

  async ack(message: MessageExt): Promise<void> {
    await this.#find(message, 'acknowledge a message').ack();
  }

  async deadLetter(message: MessageExt): Promise<void> {
    const action = 'dead-letter a message';
    await this.#find(message, action).deadLetter(this.requireRunning(action).sendBack);
  }

  async changeInvisibleDuration(message: MessageExt, invisibleTimeMs: number): Promise<void> {
    const invisibleMs = integer(0, MAX_INVISIBLE_MS)(invisibleTimeMs, 'invisibleTimeMs');
    await this.#find(message, 'change an invisible time').changeInvisibleTime(invisibleMs);
  }

  protected readConfig(): SimpleConfig & ConsumerConfig {
    const own = readOptions('SimpleConsumer', this.options, simpleRules, simpleAdvice);
    const { invisibleTimeMs, maxReconsumeTimes, ...shared } = this.options as typeof this.options &
      Partial<SimpleConfig>;
    const config = { ...readOptions('SimpleConsumer', shared, consumerRules), ...own };
    checkStartPoint(this.options, config);
    return config;
  }

  protected prepare({ consumerGroup }: ConsumerConfig): ConsumerTraits {
    this.subscriptions.addRetryTopic(retryTopicOf(consumerGroup));
    const sizes = { pullSize: MAX_POP_MESSAGES, takeSize: 1, maxSpan: MAX_SPAN };
    return { consumeType: 'CONSUME_POP', orderly: false, autoCommit: true, ...sizes };
  }

  protected createFace({ health, closing }: Member, sendBack: SendBack): Face {
    const config = { ...this.config, consumeOrderly: false, suspendCurrentQueueTimeMs: 1000 };
    const demand = {
      autoRenew: false,
      callSize: 1,
      invisibleMs: () => this.#oldest?.invisibleMs ?? config.invisibleTimeMs,
      freeCalls: () => this.#wanted,
      finishesBuffer: () => false,
    };
    closing.addEventListener('abort', () => this.#poller.close());
    const reader = new ConsumeMessageConcurrentlyService({ config, health, sendBack, dispatcher: this.#poller });
    return {
      reader,
      pop: { followsBrokers: false, demand, limit: config, reader },
      consumeDirectly: () => Promise.reject(new IllegalStateError('A SimpleConsumer has no listener to call.')),
      tick: (at) => {
        for (const pulled of this.#pulled) {
          if (at >= pulled.expiresAt) pulled.expire();
          else if (closing.aborted) pulled.release();
        }
      },
      close: () => undefined,
    };
  }

  get #oldest(): WaitingCall | undefined {
    const [oldest] = this.#waiting;
    return oldest;
  }

  /** One pop has one invisible time, so the calls that want another wait for their turn, or have theirs changed. */
  get #wanted(): number {
    const invisibleMs = this.#oldest?.invisibleMs;
    let count = 0;
    for (const call of this.#waiting) if (call.invisibleMs === invisibleMs) count += call.maxMessages;
    return count;
  }

  async #poll(
    { maxMessages, timeoutMs, signal }: Resolved<typeof receiveRules>,
    invisibleMs: number,
  ): Promise<MessageExt[]> {
    const call = { maxMessages, invisibleMs };
    this.#waiting.add(call);
    this.running?.pop?.window.schedule();
    try {
      return await this.#poller.poll({
        minMessages: 1,
        maxMessages,
        timeoutMs: Math.max(timeoutMs, MIN_WAIT_MS),
        signal,
      });
    } finally {
      this.#waiting.delete(call);
      this.running?.pop?.window.schedule();
    }
  }

  #handOut(message: MessageExt, at: number, invisibleMs: number): Received {
    const receipt = Receipt.of(message);
    const received = receipt
      ? new PoppedMessage(message, receipt)
      : new PulledMessage(message, at, invisibleMs, this.#pulled);
    this.#received.set(message, received);
    if (!receipt || receipt.checkpoint.retryKind === 0) return received;
    const identity = identityOf(message, receipt);
    this.#redelivered.delete(identity);
    this.#redelivered.set(identity, message.reconsumeTimes);
    const [oldest = ''] = this.#redelivered.keys();
    if (this.#redelivered.size > REMEMBERED_REDELIVERIES) this.#redelivered.delete(oldest);
    return received;
  }

  #find(message: MessageExt, action: string): Received {
    const received =
      this.#received.get(message) ?? refuse('The message', 'one that receive() of this consumer returned', message);
    this.requireRunning(action);
    const receipt = this.#redelivered.size > 0 ? Receipt.of(message) : undefined;
    // The clock here stands still while a machine is suspended, and under a mock's advanceTime.
    if (receipt && (this.#redelivered.get(identityOf(message, receipt)) ?? 0) > message.reconsumeTimes)
      received.expire();
    return received;
  }
}

/** The same for all deliveries of one stored message. The id alone is not enough: a send that was repeated stores it twice. */
function identityOf({ msgId, properties }: MessageExt, { topic, brokerName, checkpoint }: Receipt): string {
  const firstPopTime = checkpoint.retryKind === 0 ? checkpoint.popTime : properties[Property.FIRST_POP_TIME];
  return `${topic} ${brokerName} ${msgId} ${firstPopTime ?? ''}`;
}
