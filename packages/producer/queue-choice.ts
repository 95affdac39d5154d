import { type MessageQueue, queueKey } from '../protocol/message-queue';
import { queueRule } from '../protocol/names';
import { javaHash } from '../protocol/selector';
import { InvalidArgumentError, messageOf, quote, RocketMQError } from '../support/errors';
import { abortSignal, callback, duration, optional, readOptions, type Rules } from '../support/options';
import type { Message } from './message';
import type { CheckedMessage, PendingSend } from '../sending/pending-send';

/** Picks one of a topic's queues, which are sorted as Java sorts them. For a batch, `message` is its first. */
export type MessageQueueSelector = (queues: readonly MessageQueue[], message: Message) => MessageQueue | undefined;

/** The options of one send. With `queue` or `selector`, sends to a queue keep the order of the calls and never go to another. */
export interface SendOptions {
  /** One of `fetchPublishMessageQueues(topic)`. */
  readonly queue?: MessageQueue | undefined;
  /** Picks the queue. It takes the place of the hash of `shardingKey`. */
  readonly selector?: MessageQueueSelector | undefined;
  /** Rejects with TIMEOUT after this long, however many attempts are left. A message in flight may still be stored. */
  readonly timeoutMs?: number | undefined;
  /** Rejects with the signal's reason when it aborts. A message in flight may still be stored. */
  readonly signal?: AbortSignal | undefined;
}

const sendRules = {
  queue: optional(queueRule),
  selector: optional(callback<MessageQueueSelector>()),
  timeoutMs: optional(duration(1)),
  signal: optional(abortSignal),
} satisfies Rules<SendOptions>;

export const NO_OPTIONS: SendOptions = {};

/** @param action the method that was given them, for errors */
export function readSendOptions(action: string, options: unknown): SendOptions {
  if (options === undefined) return NO_OPTIONS;
  const checked = readOptions(action, options, sendRules, { timeout: 'Write timeoutMs.' });
  if (checked.queue && checked.selector) {
    throw new InvalidArgumentError(`${action} was given both queue and selector. Keep one.`);
  }
  return checked;
}

/** How a message's queue is picked, or undefined if any will do. */
export function queuePickerOf(
  message: Message,
  { topic, shardingKey }: CheckedMessage,
  { queue, selector }: SendOptions,
): PendingSend['pickQueue'] {
  if (queue) return (queues) => requireWritable(queues, queue, topic, 'queue');
  if (selector) {
    return (queues) => requireWritable(queues, runSelector(selector, queues, message), topic, "The selector's result");
  }
  if (shardingKey === undefined) return undefined;
  return (queues) => queues[Math.abs(javaHash(shardingKey) % queues.length)] as MessageQueue;
}

function runSelector(selector: MessageQueueSelector, queues: readonly MessageQueue[], message: Message): unknown {
  try {
    return selector(queues, message);
  } catch (cause) {
    throw new RocketMQError('HOOK_FAILED', `The selector threw: ${messageOf(cause)}`, { cause });
  }
}

/** Refuses a queue that is not writable. A broker would store the message in another queue, or in one that nobody reads. */
function requireWritable(queues: readonly MessageQueue[], chosen: unknown, topic: string, name: string): MessageQueue {
  if (queues.includes(chosen as MessageQueue)) return chosen as MessageQueue;
  const wanted = queueRule(chosen, name);
  const found = queues.find(
    ({ brokerName, queueId }) => queueId === wanted.queueId && brokerName === wanted.brokerName,
  );
  if (found && wanted.topic === topic) return found;
  throw new InvalidArgumentError(
    `${name} is ${quote(queueKey(wanted))}, which is not among the ${queues.length} writable queues of ${quote(topic)}.`,
  );
}
