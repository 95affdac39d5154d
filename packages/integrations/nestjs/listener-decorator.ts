import type { ConsumeContext, MessageBatch } from '../../consumer/push/listener';
import { pushAdvice, pushRules } from '../../consumer/push/push-options';
import type { MessageExt } from '../../protocol/message-ext';
import { topicRule } from '../../protocol/names';
import { type MessageSelector, type SelectorInput, toSelector } from '../../protocol/selector';
import { InvalidArgumentError } from '../../support/errors';
import { boolean, readOptions, withDefault } from '../../support/options';
import { groupOptionNames, type GroupOptions, withoutUndefined } from './module-options';

/** The options of `@RocketMQListener`. Those of the push consumer apply to the whole group. */
export interface RocketMQListenerOptions extends GroupOptions {
  /** The topic to consume. */
  readonly topic: string;
  /** The group to consume as. Methods that name the same group share one consumer. */
  readonly consumerGroup: string;
  /** Tags such as `'paid || refunded'`, or a `MessageSelector`. Default: every message. */
  readonly selector?: SelectorInput | undefined;
  /** The method takes an array of up to `consumeMessageBatchMaxSize` messages, instead of one message. */
  readonly batch?: boolean | undefined;
}

/** One use of the decorator. */
export interface Declaration {
  /** `Class.method`, for error messages. */
  readonly name: string;
  readonly method: string | symbol;
  readonly topic: string;
  readonly consumerGroup: string;
  readonly selector: MessageSelector;
  readonly batch: boolean;
  readonly options: GroupOptions;
}

type ListenerDecorator<Input> = <Method extends (input: Input, context: ConsumeContext) => unknown>(
  prototype: object,
  method: string | symbol,
  descriptor: TypedPropertyDescriptor<Method>,
) => void;

const rules = {
  topic: topicRule,
  consumerGroup: pushRules.consumerGroup,
  selector: (value: unknown) => toSelector(value as SelectorInput),
  batch: withDefault(boolean, false),
};

/** For the names of rocketmq-spring's annotation. */
const advice = {
  ...pushAdvice,
  selectorExpression: 'Write selector.',
  selectorType: 'Write selector: MessageSelector.bySql(…).',
  tags: 'Write selector.',
  tag: 'Write selector.',
  consumeThreadNumber: 'Write consumeConcurrency.',
};

/** By prototype and not on the function, which another decorator may replace. */
const declarations = new WeakMap<object, Declaration[]>();

/** Has a method of a provider or controller called with arrays of a topic's messages. */
export function RocketMQListener(
  options: RocketMQListenerOptions & { readonly batch: true },
): ListenerDecorator<MessageBatch>;
/**
 * Has a method of a provider or controller called with each message of a topic. Return normally to acknowledge the
 * message. Throw to have it retried.
 */
export function RocketMQListener(options: RocketMQListenerOptions): ListenerDecorator<MessageExt>;
export function RocketMQListener(given: RocketMQListenerOptions): ListenerDecorator<never> {
  return (prototype, method, descriptor) => {
    if (typeof prototype !== 'object' || typeof descriptor?.value !== 'function') {
      throw new InvalidArgumentError(
        '@RocketMQListener goes on a method that is not static, and needs experimentalDecorators in tsconfig.json.',
      );
    }
    const name = `${prototype.constructor.name}.${String(method)}`;
    const { topic, consumerGroup, selector, batch, ...options } = naming(name, () =>
      readOptions('@RocketMQListener', given, { ...groupOptionNames, ...rules }, advice),
    );
    const declaration = { name, method, topic, consumerGroup, selector, batch, options: withoutUndefined(options) };
    declarations.set(prototype, [...(declarations.get(prototype) ?? []), declaration]);
  };
}

/** The listeners of an object. A subclass that decorates a method again replaces what it inherits for that method. */
export function declarationsOf(instance: unknown): Declaration[] {
  const found: Declaration[] = [];
  for (let link = instance; typeof link === 'object' && link !== null; link = Object.getPrototypeOf(link)) {
    found.push(...(declarations.get(link) ?? []).filter(({ method }) => !found.some((own) => own.method === method)));
  }
  return found;
}

/** Puts the names of the methods concerned in front of an error about options. */
export function naming<T>(names: string, work: () => T): T {
  try {
    return work();
  } catch (error) {
    throw error instanceof InvalidArgumentError ? new InvalidArgumentError(`${names}: ${error.message}`) : error;
  }
}
