import { InvalidArgumentError, quote } from '../support/errors';
import { refuse, type Rule } from '../support/options';
import type { MessageQueue } from './message-queue';

export const RETRY_PREFIX = '%RETRY%';
export const DLQ_PREFIX = '%DLQ%';
/** The topic whose route stands in for one that a first send will create. */
export const AUTO_CREATE_TOPIC = 'TBW102';
export const TRACE_TOPIC = 'RMQ_SYS_TRACE_TOPIC';

export const MAX_TOPIC_LENGTH = 127;
/** Leaves room for the retry topic's prefix. */
export const MAX_GROUP_LENGTH = MAX_TOPIC_LENGTH - RETRY_PREFIX.length;
export const NAME_PATTERN = /^[%|a-zA-Z0-9_-]+$/;

export const retryTopicOf = (group: string): string => RETRY_PREFIX + group;
export const deadLetterTopicOf = (group: string): string => DLQ_PREFIX + group;
export const replyTopicOf = (cluster: string): string => `${cluster}_REPLY_TOPIC`;
export const isRetryTopic = (topic: string): boolean => topic.startsWith(RETRY_PREFIX);
export const isDeadLetterTopic = (topic: string): boolean => topic.startsWith(DLQ_PREFIX);

function nameRule(maxLength: number): Rule<string> {
  return (value, name) =>
    typeof value === 'string' && value.length <= maxLength && NAME_PATTERN.test(value)
      ? value
      : refuse(name, `1 to ${maxLength} letters, digits and the signs _ - % |`, value);
}

export const topicRule = nameRule(MAX_TOPIC_LENGTH);
export const groupRule = nameRule(MAX_GROUP_LENGTH);

/** Checks a queue that a user passed, and drops any other keys. */
export const queueRule: Rule<MessageQueue> = (value, name) => {
  const { topic, brokerName, queueId } = (value ?? {}) as Record<string, unknown>;
  if (typeof topic !== 'string' || typeof brokerName !== 'string' || !Number.isInteger(queueId)) {
    refuse(name, 'a queue: { topic, brokerName, queueId }', value);
  }
  return { topic: topicRule(topic, `${name}.topic`), brokerName, queueId: queueId as number };
};

const SHARED_NAMES =
  /^(TBW102$|RMQ_SYS_|rmq_sys_|CID_RMQ_SYS_|SCHEDULE_TOPIC_XXXX$|SELF_TEST_TOPIC$|TRANS_CHECK_MAX_TIME_TOPIC$|BenchmarkTest$)/;

/** Translates topic and group names between the user's form and the wire's. With no namespace it changes nothing. */
export class Namespace {
  readonly isSet: boolean;
  readonly #prefix: string;

  constructor(name: string | undefined) {
    this.isSet = name !== undefined;
    this.#prefix = name === undefined ? '' : `${name}%`;
  }

  /** `orders` becomes `ns%orders`, and `%RETRY%billing` becomes `%RETRY%ns%billing`. */
  wrap(name: string): string {
    if (this.#prefix === '' || SHARED_NAMES.test(name)) return name;
    const [kind, rest] = splitKind(name);
    return rest.startsWith(this.#prefix) ? name : kind + this.#prefix + rest;
  }

  unwrap(name: string): string {
    if (this.#prefix === '') return name;
    const [kind, rest] = splitKind(name);
    return rest.startsWith(this.#prefix) ? kind + rest.slice(this.#prefix.length) : name;
  }

  wrapQueue({ topic, brokerName, queueId }: MessageQueue): MessageQueue {
    return { topic: this.wrap(topic), brokerName, queueId };
  }

  unwrapQueue({ topic, brokerName, queueId }: MessageQueue): MessageQueue {
    return { topic: this.unwrap(topic), brokerName, queueId };
  }

  /** Refuses a name that is too long with the namespace in front, or has it there already and so would not come back. */
  checkLength(name: string, maxLength: number): void {
    const bare = this.unwrap(name);
    if (bare !== name) {
      throw new InvalidArgumentError(
        `${quote(name)} holds the namespace, which is added for you. Write ${quote(bare)}.`,
      );
    }
    if (this.wrap(name).length <= maxLength) return;
    throw new InvalidArgumentError(
      `${quote(name)} is over ${maxLength} characters with its namespace. Shorten either.`,
    );
  }
}

function splitKind(name: string): [kind: string, rest: string] {
  const kind = [RETRY_PREFIX, DLQ_PREFIX].find((prefix) => name.startsWith(prefix)) ?? '';
  return [kind, name.slice(kind.length)];
}
