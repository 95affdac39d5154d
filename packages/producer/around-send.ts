import type { SendResult } from '../sending/pending-send';
import { describeThrown, messageOf, RocketMQError } from '../support/errors';
import { refuse } from '../support/options';
import type { Message } from './message';

/** What `aroundSend` is told about a call. */
export interface SendContext {
  /** The producer's method. For `sendInTransaction` and `request`, only the sending of the message is wrapped. */
  readonly method: 'send' | 'sendOneway' | 'sendInTransaction' | 'request' | 'reply';
}

/**
 * Wraps each send. It must call `next` once, with as many messages or with none to keep them. `next` gives a result for
 * each message, and none for `sendOneway` and `reply`. The send's outcome counts, whatever the wrapper returns.
 */
export type AroundSend = (
  messages: readonly Message[],
  next: (messages?: readonly Message[]) => Promise<readonly SendResult[]>,
  context: SendContext,
) => unknown;

/** Runs `send` inside the user's wrapper, and settles as `send` does. */
export async function runAroundSend<T>(
  { aroundSend, warn }: { aroundSend: AroundSend; warn: (kind: string, fields: object, message: string) => void },
  method: SendContext['method'],
  messages: readonly Message[],
  send: (messages: readonly Message[]) => Promise<T>,
): Promise<T> {
  let sending: Promise<T> | undefined;
  let hasReturned = false;
  const start = async (given: readonly Message[]): Promise<T> => {
    if (hasReturned) throw new RocketMQError('HOOK_FAILED', 'aroundSend called next after it had returned.');
    if (!Array.isArray(given) || given.length !== messages.length) {
      refuse('What aroundSend passes to next', `an array of ${messages.length}, like the one it was given`, given);
    }
    return send(given as readonly Message[]);
  };
  const next = (given = messages): Promise<readonly SendResult[]> => {
    const results = (sending ??= start(given)).then((it) => (typeof it === 'object' ? [it].flat() : []));
    // A wrapper need not await it: the caller of the send gets the failure.
    results.catch(() => undefined);
    return results as Promise<SendResult[]>;
  };
  try {
    await aroundSend(messages, next, { method });
  } catch (cause) {
    if (!sending) {
      throw new RocketMQError('HOOK_FAILED', `aroundSend threw, so nothing was sent: ${messageOf(cause)}`, { cause });
    }
    await sending;
    warn('aroundSend', describeThrown(cause), 'aroundSend threw after its message had been sent.');
  } finally {
    hasReturned = true;
  }
  if (!sending) throw new RocketMQError('HOOK_FAILED', 'aroundSend did not call next, so nothing was sent.');
  return sending;
}
