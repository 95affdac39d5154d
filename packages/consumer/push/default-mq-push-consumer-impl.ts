import { callAround } from '../../dispatch/around';
import { RETRY, type WorkerDispatcher } from '../../dispatch/feed';
import { decideRetry } from '../../dispatch/retry-decision';
import { TraceDispatcher } from '../../trace/trace-dispatcher';
import { DELAY_LEVELS_MS } from '../../protocol/codes';
import { MessageExt } from '../../protocol/message-ext';
import { retryTopicOf, topicRule } from '../../protocol/names';
import { type SelectorInput, toSelector } from '../../protocol/selector';
import { IllegalStateError } from '../../support/errors';
import { callback, integer, readOptions, refuse } from '../../support/options';
import { ConsumerImpl } from '../consumer-impl';
import type { ConsumerTraits, Member } from '../group/member';
import { checkPoppable, mayPop } from '../pop/pop-options';
import type { Face } from '../running-consumer';
import { DEAD_LETTER, type SendBack } from '../send-back';
import { consumeDirectly } from './consume-directly';
import { ConsumeMessageConcurrentlyService } from './consume-message-concurrently-service';
import { ConsumeMessageOrderlyService } from './consume-message-orderly-service';
import { callTraced, withHooks } from './hooked-listener';
import type { ConsumeMessageHook, MessageListener } from './listener';
import { ListenerDispatcher } from './listener-dispatcher';
import { checkPushOptions, pushAdvice, type PushConfig, pushRules } from './push-options';
import { TopicListeners } from './topic-listeners';

const listenerRule = callback<MessageListener>();

/** The push consumer behind its public face: its listeners, and the service that calls them. */
export class DefaultMQPushConsumerImpl extends ConsumerImpl<PushConfig> {
  /** Set at the start, with `enableTrace`. */
  trace: TraceDispatcher | undefined;
  /** Applied once, at the start. */
  wrapListener = (listener: MessageListener): MessageListener => listener;
  readonly #listeners = new TopicListeners();
  readonly #hooks: ConsumeMessageHook[] = [];
  #dispatcher: ListenerDispatcher | undefined;

  setListener(listener: MessageListener): void {
    this.#listeners.defaultListener = listenerRule(listener, 'The listener');
  }

  addHook(hook: ConsumeMessageHook): void {
    if (typeof (hook?.consumeMessageBefore ?? hook?.consumeMessageAfter) !== 'function') {
      refuse('The consume hook', 'an object with consumeMessageBefore or consumeMessageAfter', hook);
    }
    this.#hooks.push(hook);
  }

  subscribeWith(topic: string, selector: SelectorInput | undefined, listener: MessageListener | undefined): void {
    if (listener !== undefined) listenerRule(listener, 'The listener');
    const [current, added] = [this.subscriptions.selectorOf(topicRule(topic, 'The topic')), toSelector(selector)];
    if (this.running?.pop) checkPoppable(topic);
    if (current && this.state === 'CREATE_JUST') {
      this.subscribe(topic, this.#listeners.add(topic, current, added, listener));
      return;
    }
    if (this.running && !listener) this.#listeners.requireListeners(topic, added);
    this.subscribe(topic, added);
    this.#listeners.replace(topic, added, listener);
  }

  setConcurrency(concurrency: number): void {
    this.requireRunning('change the concurrency');
    this.#dispatcher?.pool.resize(pushRules.consumeConcurrency(concurrency, 'consumeConcurrency'));
  }

  async sendMessageBack(message: MessageExt, delayLevel: number): Promise<void> {
    const { sendBack } = this.requireRunning('send a message back');
    if (!(message instanceof MessageExt)) refuse('The message', 'one that a consumer received', message);
    const isBeyondDefault = delayLevel > DELAY_LEVELS_MS.length;
    const levels = isBeyondDefault ? await sendBack.delayLevelsOf(message) : undefined;
    integer(DEAD_LETTER, (levels ?? DELAY_LEVELS_MS).length)(delayLevel, 'delayLevel');
    if (delayLevel !== DEAD_LETTER && this.config.messageModel === 'BROADCASTING') {
      throw new IllegalStateError('A broadcast group reads no retry topic. Use context.retry(message).');
    }
    const isExhausted = decideRetry(RETRY, MessageExt.failuresOf(message), this.config).kind === 'deadLetter';
    if (!isExhausted && delayLevel !== DEAD_LETTER) await sendBack.send(message, delayLevel);
    else await sendBack.sendDeadLetter(message, delayLevel === DEAD_LETTER ? 'rejected' : 'retries exhausted');
  }

  protected override get responsive(): boolean {
    return this.#dispatcher?.responsive ?? true;
  }

  protected readConfig(): PushConfig {
    const config = readOptions('DefaultMQPushConsumer', this.options, pushRules, pushAdvice);
    checkPushOptions(this.options, config);
    return config;
  }

  protected prepare(config: PushConfig): ConsumerTraits {
    for (const topic of this.subscriptions.userTopics)
      this.#listeners.requireListeners(topic, toSelector(this.subscriptions.selectorOf(topic)));
    if (mayPop(config)) for (const topic of this.subscriptions.userTopics) checkPoppable(topic);
    if (config.messageModel === 'CLUSTERING') this.subscriptions.addRetryTopic(retryTopicOf(config.consumerGroup));
    return {
      consumeType: config.consumeMode === 'POP' ? 'CONSUME_POP' : 'CONSUME_PASSIVELY',
      orderly: config.consumeOrderly,
      orderingKey: config.orderingKey,
      orderlyLeaseMs: config.orderlyLeaseMs,
      autoCommit: true,
      pullSize: config.pullBatchSize,
      takeSize: config.consumeMessageBatchMaxSize,
      maxSpan: config.consumeConcurrentlyMaxSpan,
    };
  }

  protected createFace(member: Member, sendBack: SendBack): Face {
    const { config } = this;
    const { instance, health } = member;
    const { consumerGroup: group, traceTopic, logger } = config;
    if (config.enableTrace) this.trace = new TraceDispatcher({ instance, group, traceTopic, logger });
    const Service = config.consumeOrderly ? ConsumeMessageOrderlyService : ConsumeMessageConcurrentlyService;
    const dispatcher = this.createDispatcher(member);
    const reader = new Service({ config, health, sendBack, dispatcher });
    const demand = {
      autoRenew: true,
      callSize: config.consumeMessageBatchMaxSize,
      invisibleMs: () => config.invisibleTimeMs,
      freeCalls: () => dispatcher.freeCalls(),
      finishesBuffer: () => dispatcher.closed !== true,
    };
    return {
      reader,
      pop: mayPop(config) ? { followsBrokers: !config.clientRebalance, demand, limit: config, reader } : undefined,
      consumeDirectly: (record, brokerName) =>
        consumeDirectly({ listener: this.#route, config, namespace: instance.namespace }, record, brokerName),
      tick: (at) => this.#dispatcher?.tick(at),
      close: () => this.trace?.close(),
    };
  }

  /** What takes the messages out of the queues. A container has its own. */
  protected createDispatcher({ health }: Member): WorkerDispatcher<MessageExt> {
    const { config, trace, pauses } = this;
    const hooked = this.wrapListener(withHooks(this.#route, this.#hooks, config.consumerGroup, health));
    const listener: MessageListener = trace
      ? (messages, context) => callTraced(trace, messages, context, () => hooked(messages, context))
      : hooked;
    const { belongTogether } = this.#listeners;
    return (this.#dispatcher = new ListenerDispatcher({ config, health, pauses, listener, belongTogether }));
  }

  /** The listener is chosen before aroundConsume runs, since subscriptions may change while that waits. */
  readonly #route: MessageListener = (messages, context) => {
    const listener = this.#listeners.listenerOf(messages[0]);
    const around = this.config.aroundConsume;
    return around
      ? callAround(around, messages, listener.bind(undefined, messages, context))
      : listener(messages, context);
  };
}
