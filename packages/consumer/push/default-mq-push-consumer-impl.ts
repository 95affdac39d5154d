import { TraceDispatcher } from '../../trace/trace-dispatcher';
import type { ConsumeDirectlyBody } from '../../protocol/bodies';
import { DELAY_LEVELS_MS } from '../../protocol/codes';
import { MessageExt } from '../../protocol/message-ext';
import { retryTopicOf, topicRule } from '../../protocol/names';
import { type SelectorInput, toSelector } from '../../protocol/selector';
import { IllegalStateError } from '../../support/errors';
import { callback, integer, readOptions, refuse } from '../../support/options';
import { ConsumerImpl } from '../consumer-impl';
import type { ConsumerTraits } from '../consumer-parts';
import { DEAD_LETTER } from '../send-back';
import type { Wiring } from '../wiring';
import { consumeDirectly } from './consume-directly';
import { ConsumeMessageConcurrentlyService } from './consume-message-concurrently-service';
import { ConsumeMessageOrderlyService } from './consume-message-orderly-service';
import type { ConsumeMessageService } from './consume-message-service';
import { withAround, withHooks, withTrace } from './hooked-listener';
import type { ConsumeMessageHook, MessageListener } from './listener';
import { checkPushOptions, pushAdvice, type PushConfig, pushRules } from './push-options';
import { TopicListeners } from './topic-listeners';

const listenerRule = callback<MessageListener>();

/** The push consumer behind its public face: its listeners, and the service that calls them. */
export class DefaultMQPushConsumerImpl extends ConsumerImpl<PushConfig> {
  readonly #listeners = new TopicListeners();
  readonly #hooks: ConsumeMessageHook[] = [];
  #service: ConsumeMessageService | undefined;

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
    if (current && this.state === 'CREATE_JUST') {
      this.subscribe(topic, this.#listeners.add(topic, current, added, listener));
      return;
    }
    if (this.#service && !listener) this.#listeners.requireListeners(topic, added);
    this.subscribe(topic, added);
    this.#listeners.replace(topic, added, listener);
  }

  setConcurrency(concurrency: number): void {
    this.requireRunning('change the concurrency');
    this.#service?.setConcurrency(pushRules.consumeConcurrency(concurrency, 'consumeConcurrency'));
  }

  async sendMessageBack(message: MessageExt, delayLevel: number): Promise<void> {
    const { sendBack } = this.requireRunning('send a message back').parts;
    if (!(message instanceof MessageExt)) refuse('The message', 'one that a consumer received', message);
    integer(DEAD_LETTER, DELAY_LEVELS_MS.length)(delayLevel, 'delayLevel');
    if (delayLevel !== DEAD_LETTER && this.config.messageModel === 'BROADCASTING') {
      throw new IllegalStateError('A broadcast group reads no retry topic. Use context.retry(message).');
    }
    await sendBack.send(message, this.#service?.isExhausted(message) ? DEAD_LETTER : delayLevel);
  }

  protected override get responsive(): boolean {
    return this.#service?.responsive ?? true;
  }

  protected readConfig(): PushConfig {
    const config = readOptions('DefaultMQPushConsumer', this.options, pushRules, pushAdvice);
    checkPushOptions(this.options, config);
    return config;
  }

  protected prepare(config: PushConfig): ConsumerTraits {
    for (const topic of this.subscriptions.userTopics)
      this.#listeners.requireListeners(topic, toSelector(this.subscriptions.selectorOf(topic)));
    if (config.messageModel === 'CLUSTERING') this.subscriptions.addRetryTopic(retryTopicOf(config.consumerGroup));
    return {
      consumeType: 'CONSUME_PASSIVELY',
      orderly: config.consumeOrderly,
      orderlyLeaseMs: config.orderlyLeaseMs,
      autoCommit: true,
      pullSize: config.pullBatchSize,
      takeSize: config.consumeMessageBatchMaxSize,
      maxSpan: config.consumeConcurrentlyMaxSpan,
    };
  }

  protected createReader({ config, instance, health, sendBack }: Wiring<PushConfig>): ConsumeMessageService {
    const { consumerGroup: group, aroundConsume, traceTopic, logger } = config;
    // The listener is chosen before aroundConsume runs, since subscriptions may change while that waits.
    const routed: MessageListener = aroundConsume
      ? (messages, context) => withAround(this.#listeners.listenerOf(messages[0]), aroundConsume)(messages, context)
      : this.#route;
    let listener = withHooks(routed, this.#hooks, group, health);
    if (config.enableTrace) {
      const trace = new TraceDispatcher({ instance, group, traceTopic, logger });
      this.defer(() => trace.close());
      listener = withTrace(listener, trace);
    }
    const Service = config.consumeOrderly ? ConsumeMessageOrderlyService : ConsumeMessageConcurrentlyService;
    const { belongTogether } = this.#listeners;
    return (this.#service = new Service({ config, health, sendBack, pauses: this.pauses, listener, belongTogether }));
  }

  protected consumeDirectly(record: Buffer, brokerName: string): Promise<ConsumeDirectlyBody> {
    const { namespace } = this.requireRunning('consume a message').parts.instance;
    return consumeDirectly({ listener: this.#route, config: this.config, namespace }, record, brokerName);
  }

  readonly #route: MessageListener = (messages, context) => this.#listeners.listenerOf(messages[0])(messages, context);
}
