import type { MessageQueue } from '../../protocol/message-queue';
import { Requests } from '../../protocol/requests';
import { isOutage, messageOf, RocketMQError } from '../../support/errors';
import { Backoff, now, within } from '../../support/time';
import type { ConsumerParts } from '../consumer-parts';
import type { QueueCommitter } from '../offsets/queue-committer';
import type { QueueFaults } from './queue-faults';

const SLAVE_ANSWER_MS = 500;

export interface LastCommit {
  readonly key: string;
  readonly committer: QueueCommitter;
  readonly faults: QueueFaults;
  readonly timeoutMs: number;
  /** Whether there is still something to store, and a right to store it. */
  readonly isDue: () => boolean;
  /** Whether to go on past `timeoutMs` for as long as the broker is down. */
  readonly mayOutwaitBroker: () => boolean;
  /** Called when the master cannot be reached. It must not reject. */
  readonly onMasterDown: () => Promise<void>;
}

/** Stores the offset of a queue that is being left, trying again while that can help. Gives the fault if it fails. */
export async function commitLast(options: LastCommit): Promise<RocketMQError | undefined> {
  const { key, committer, faults, timeoutMs, isDue, mayOutwaitBroker, onMasterDown } = options;
  const backoff = new Backoff(50, 500);
  const deadline = now() + timeoutMs;
  while (isDue()) {
    try {
      await committer.commit();
      break;
    } catch (cause) {
      if (isOutage(cause)) faults.failed('offset', cause);
      if (isOutage(cause)) await within(SLAVE_ANSWER_MS, onMasterDown());
      const hasTime = now() < deadline || (isOutage(cause) && mayOutwaitBroker());
      if (faults.hopeless || !hasTime) {
        const message = `The last offset of ${key} could not be stored, so recent messages will repeat. ${messageOf(cause)}`;
        return new RocketMQError('COMMIT_FAILED', message, { cause, retriable: true });
      }
      await backoff.wait();
    }
  }
  return undefined;
}

/** Gives the slaves an offset that the master cannot take. The next owner reads from one of them, or one is promoted. */
export async function commitOnSlaves(
  { instance, heartbeats, config }: Pick<ConsumerParts, 'instance' | 'heartbeats' | 'config'>,
  { topic, brokerName, queueId }: MessageQueue,
  commitOffset: number,
): Promise<void> {
  const slaves = heartbeats.sessions(brokerName).filter((session) => session !== heartbeats.session(brokerName));
  const fields = { consumerGroup: config.consumerGroup, topic, queueId, commitOffset };
  await Promise.allSettled(
    slaves.map(({ address }) => instance.caller.call(brokerName, Requests.commitOffset, { ...fields }, { address })),
  );
}
