import { isOutage, messageOf, RocketMQError } from '../../remoting/errors';
import { Backoff, now } from '../../remoting/time';
import type { QueueCommitter } from '../offsets/queue-committer';
import type { QueueFaults } from './queue-faults';

export interface LastCommit {
  readonly key: string;
  readonly committer: QueueCommitter;
  readonly faults: QueueFaults;
  readonly timeoutMs: number;
  /** Whether there is still something to store, and a right to store it. */
  readonly isDue: () => boolean;
  /** Whether to go on past `timeoutMs` for as long as the broker is down. */
  readonly mayOutwaitBroker: () => boolean;
}

/** Stores the offset of a queue that is being left, trying again while that can help. Gives the fault if it fails. */
export async function commitLast(options: LastCommit): Promise<RocketMQError | undefined> {
  const { key, committer, faults, timeoutMs, isDue, mayOutwaitBroker } = options;
  const backoff = new Backoff(50, 500);
  const deadline = now() + timeoutMs;
  while (isDue()) {
    try {
      await committer.commit();
      break;
    } catch (cause) {
      if (isOutage(cause)) faults.failed('offset', cause);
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
