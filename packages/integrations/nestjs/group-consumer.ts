import { isDeepStrictEqual } from 'node:util';
import { DefaultMQPushConsumer } from '../../consumer/push/default-mq-push-consumer';
import { checkPushOptions, pushRules } from '../../consumer/push/push-options';
import { InvalidArgumentError, quote } from '../../support/errors';
import { readOptions } from '../../support/options';
import type { FoundListener } from './find-listeners';
import { naming } from './listener-decorator';
import type { GroupOptions, ModuleConfig } from './module-options';

const namesOf = (listeners: readonly FoundListener[]): string => listeners.map(({ name }) => name).join(', ');

/** Makes the one consumer that serves all the methods of a group. Throws if they do not fit together. */
export function createGroupConsumer(
  consumerGroup: string,
  listeners: readonly FoundListener[],
  config: ModuleConfig,
): DefaultMQPushConsumer {
  const options = {
    ...config.consumer,
    ...mergeOptions(listeners),
    ...config.groups.get(consumerGroup),
    consumerGroup,
  };
  const batchSize = naming(namesOf(listeners), () => {
    const checked = readOptions('@RocketMQListener', options, pushRules);
    checkPushOptions(options, checked);
    return checked.consumeMessageBatchMaxSize;
  });
  const consumer = new DefaultMQPushConsumer(options);
  for (const [index, { name, topic, selector, batch, listener }] of listeners.entries()) {
    if (!batch && batchSize > 1) {
      throw new InvalidArgumentError(
        `${name} takes one message, but its group has consumeMessageBatchMaxSize ${batchSize}. Give it batch: true and take an array, or use another group.`,
      );
    }
    if (batch && options.consumeMessageBatchMaxSize === undefined) {
      throw new InvalidArgumentError(`${name} has batch: true, which needs consumeMessageBatchMaxSize.`);
    }
    const sharingTopic = listeners.slice(0, index + 1).filter((other) => other.topic === topic);
    naming(namesOf(sharingTopic), () => consumer.subscribe(topic, selector, listener));
  }
  return consumer;
}

function mergeOptions(listeners: readonly FoundListener[]): GroupOptions {
  const merged: Record<string, unknown> = {};
  for (const { name, consumerGroup, options } of listeners) {
    for (const [option, value] of Object.entries(options)) {
      if (option in merged && !isDeepStrictEqual(merged[option], value)) {
        const first = listeners.find((other) => option in other.options) as FoundListener;
        throw new InvalidArgumentError(
          `${first.name} and ${name} give the group ${quote(consumerGroup)} different values of ${option}. A group has one consumer, so set it once, or use two groups.`,
        );
      }
      merged[option] = value;
    }
  }
  return merged;
}
