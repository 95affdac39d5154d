import type { TraceDispatcher } from '../../trace/trace-dispatcher';
import { describeThrown, IllegalStateError } from '../../support/errors';
import type { Health } from '../health';
import {
  type AroundConsume,
  asksForRetry,
  type ConsumeHookContext,
  type ConsumeMessageHook,
  type MessageListener,
} from './listener';

/** Puts the user's wrapper around a listener. The listener's own outcome decides, so a wrapper cannot lose a failure. */
export function withAround(listener: MessageListener, around: AroundConsume): MessageListener {
  return async (messages, context) => {
    let outcome: Promise<unknown> | undefined;
    let ended: Promise<unknown> | undefined;
    try {
      await around(messages, () => {
        outcome = new Promise((resolve) => resolve(listener(messages, context)));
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
  };
}

/** Calls hooks, which may be added later, before and after a listener. */
export function withHooks(
  listener: MessageListener,
  hooks: readonly ConsumeMessageHook[],
  consumerGroup: string,
  health: Health,
): MessageListener {
  const complain = (error: unknown): void =>
    health.warn('consume hook', describeThrown(error), 'A consume hook threw.');
  const notify = (moment: keyof ConsumeMessageHook, context: ConsumeHookContext): void => {
    for (const hook of hooks) new Promise((resolve) => resolve(hook[moment]?.(context))).catch(complain);
  };
  const hooked: MessageListener = async (messages, context) => {
    const view: ConsumeHookContext = { consumerGroup, messageQueue: context.messageQueue, messages: [...messages] };
    notify('consumeMessageBefore', view);
    try {
      const result = await listener(messages, context);
      view.success = !asksForRetry(result);
      return result;
    } catch (error) {
      Object.assign(view, { success: false, error });
      throw error;
    } finally {
      notify('consumeMessageAfter', view);
    }
  };
  return (messages, context) => (hooks.length === 0 ? listener(messages, context) : hooked(messages, context));
}

/** Records each call of a listener in the message trace. */
export function withTrace(listener: MessageListener, trace: TraceDispatcher): MessageListener {
  return async (messages, context) => {
    const record = trace.consuming([...messages]);
    try {
      const result = await listener(messages, context);
      record(context.signal.aborted ? 'TIME_OUT' : asksForRetry(result) ? 'FAILED' : 'SUCCESS');
      return result;
    } catch (error) {
      record('EXCEPTION');
      throw error;
    }
  };
}
