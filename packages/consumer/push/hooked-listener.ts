import type { MessageExt } from '../../protocol/message-ext';
import type { TraceDispatcher } from '../../trace/trace-dispatcher';
import { describeThrown } from '../../support/errors';
import type { Health } from '../health';
import { asksForRetry, type ConsumeHookContext, type ConsumeMessageHook, type MessageListener } from './listener';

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

/** Records a listener call in the message trace. */
export async function callTraced(
  trace: TraceDispatcher,
  messages: readonly MessageExt[],
  context: { readonly signal: AbortSignal },
  call: () => unknown,
): Promise<unknown> {
  // A copy, as the listener may empty its array.
  const record = trace.consuming([...messages]);
  try {
    const result = await call();
    record(context.signal.aborted ? 'TIME_OUT' : asksForRetry(result) ? 'FAILED' : 'SUCCESS');
    return result;
  } catch (error) {
    record('EXCEPTION');
    throw error;
  }
}
