import {
  abortSignal,
  duration,
  integer,
  optional,
  type Resolved,
  type Rules,
  withDefault,
} from '../../support/options';
import { consumerAdvice, type ConsumerOptions, consumerRules } from '../consumer-options';
import { MAX_INVISIBLE_MS } from '../pop/pop-options';

/** The consumer options that mean nothing to a `SimpleConsumer`, and what to do instead. */
const unused = {
  messageModel: 'POP cannot broadcast. Give each process a group of its own, or use DefaultLitePullConsumer.',
  offsetStore: 'The brokers keep track of popped messages. To store offsets yourself, use DefaultLitePullConsumer.',
  allocateMessageQueueStrategy: 'Every member receives from every queue; leave it out.',
  pullThresholdForQueue: 'Nothing is read ahead; leave it out.',
  postSubscriptionWhenPull: 'The selector is always sent; leave it out.',
};

/** The options of `SimpleConsumer`. */
export interface SimpleConsumerOptions extends Omit<ConsumerOptions, keyof typeof unused> {
  /** How long a received message is hidden from the group, unless `receive` says otherwise. It is not renewed. */
  readonly invisibleTimeMs?: number | undefined;
  /** How often a message may come back unacknowledged before it is dead-lettered. -1 means 16. */
  readonly maxReconsumeTimes?: number | undefined;
}

/** How long `receive` waits, and for how much. */
export interface ReceiveOptions {
  /** It returns as soon as there are any, so often fewer. Default: 1. */
  readonly maxMessages?: number | undefined;
  /** How long the messages are hidden from the group. Default: the consumer's `invisibleTimeMs`. */
  readonly invisibleTimeMs?: number | undefined;
  /** After this long it returns no messages. Default: 5,000. */
  readonly timeoutMs?: number | undefined;
  /** Rejects the call with the signal's reason. No message is lost. */
  readonly signal?: AbortSignal | undefined;
}

const invisibleRule = integer(1000, MAX_INVISIBLE_MS);

export const simpleRules = {
  ...(Object.fromEntries(Object.entries(consumerRules).filter(([name]) => !Object.hasOwn(unused, name))) as Omit<
    typeof consumerRules,
    keyof typeof unused
  >),
  invisibleTimeMs: withDefault(invisibleRule, 60_000),
  maxReconsumeTimes: withDefault(integer(-1, 2 ** 31 - 1), -1),
} satisfies Rules<SimpleConsumerOptions>;

export type SimpleConfig = Resolved<typeof simpleRules>;

export const simpleAdvice = {
  ...consumerAdvice,
  ...unused,
  endpoints: 'Write namesrvAddr, with the name servers and not the proxy.',
  subscriptions: 'Call subscribe(topic, selector).',
  awaitDuration: 'Give receive() a timeoutMs.',
  invisibleDuration: 'Write invisibleTimeMs.',
  consumeOrderly: `For order, use DefaultMQPushConsumer with consumeMode: 'POP' and consumeOrderly: true.`,
  consumeMode: 'It always uses POP; leave it out.',
};

export const receiveRules = {
  maxMessages: withDefault(integer(1, 65_535), 1),
  invisibleTimeMs: optional(invisibleRule),
  timeoutMs: withDefault(duration(), 5000),
  signal: optional(abortSignal),
} satisfies Rules<ReceiveOptions>;

export const receiveAdvice = { maxMessageNum: 'Write maxMessages.', invisibleDuration: 'Write invisibleTimeMs.' };
