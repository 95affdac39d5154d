import type { MessageQueue } from '../protocol/message-queue';
import { InvalidArgumentError, quote } from '../support/errors';

/** One value of `--queue`. With no broker, it stands for that queue of every broker. */
interface QueueName {
  readonly text: string;
  readonly brokerName: string | undefined;
  readonly queueId: number;
}

function parseName(text: string): QueueName {
  const [, brokerName, id] = /^\s*(?:(.+)[:#])?(\d+)\s*$/.exec(text) ?? [];
  if (id === undefined)
    throw new InvalidArgumentError(`--queue ${quote(text)} is not a queue. Write 3, or broker-a:3.`);
  return { text, brokerName, queueId: Number(id) };
}

/** The queues that `--queue` names. It learns what a topic has by being asked about each of its queues. */
export class QueueFilter {
  readonly #names: readonly QueueName[];
  readonly #unmatched: Set<QueueName>;
  /** The highest queue id of each broker. Ids count from 0 without gaps. */
  readonly #lastIds = new Map<string, number>();

  constructor(lists: readonly string[]) {
    this.#names = lists.flatMap((list) => list.split(',')).map(parseName);
    this.#unmatched = new Set(this.#names);
  }

  readonly accepts = ({ brokerName, queueId }: MessageQueue): boolean => {
    this.#lastIds.set(brokerName, Math.max(queueId, this.#lastIds.get(brokerName) ?? 0));
    const matches = this.#names.filter(
      (name) => name.queueId === queueId && (name.brokerName ?? brokerName) === brokerName,
    );
    for (const name of matches) this.#unmatched.delete(name);
    return matches.length > 0;
  };

  /** The one queue that is named. Throws if there is none, or more than one. */
  theOne(queues: readonly MessageQueue[]): MessageQueue {
    const matches = queues.filter(this.accepts);
    this.refuseUnknown();
    if (matches[0] && matches.length === 1) return matches[0];
    const names = matches.map(({ brokerName, queueId }) => `${brokerName}:${queueId}`);
    throw new InvalidArgumentError(
      `--queue must name one queue, with its broker. It matches ${names.join(', ') || 'none'}.`,
    );
  }

  /** Throws if a name matched none of the topic's queues. It says nothing if those could not be looked up. */
  refuseUnknown(): void {
    const [unknown] = this.#unmatched;
    if (unknown === undefined || this.#lastIds.size === 0) return;
    const valid = [...this.#lastIds].map(([broker, last]) => `${broker}:0${last > 0 ? ` to ${broker}:${last}` : ''}`);
    throw new InvalidArgumentError(`--queue ${quote(unknown.text)} does not exist. The topic has ${valid.join(', ')}.`);
  }
}
