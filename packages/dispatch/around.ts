import { IllegalStateError } from '../support/errors';

/** Runs a listener call inside the user's wrapper. The listener's own outcome decides, so a wrapper cannot lose a failure. */
export async function callAround<T>(
  around: (messages: T, next: () => Promise<unknown>) => unknown,
  messages: T,
  call: () => unknown,
): Promise<unknown> {
  let outcome: Promise<unknown> | undefined;
  let ended: Promise<unknown> | undefined;
  try {
    await around(messages, () => {
      outcome = new Promise((resolve) => resolve(call()));
      // The wrapper may not await it.
      ended = outcome.catch(() => undefined);
      return outcome;
    });
  } catch (error) {
    // The call lasts as long as the listener runs, or its retry would overlap with it.
    await ended;
    throw error;
  }
  if (!outcome) throw new IllegalStateError('aroundConsume returned without calling next().');
  return outcome;
}
