import { types } from 'node:util';
import type { MessageExt } from '../protocol/message-ext';
import { describeThrown } from '../support/errors';
import { callback } from '../support/options';
import type { Health } from './health';

/** Says whether to deliver a message. One that is not delivered counts as consumed. */
export type FilterMessageHook = (message: MessageExt) => boolean;

/** A consumer's filter hooks. Only a clear "no" drops a message: a hook that fails lets it through. */
export class FilterHooks {
  readonly #hooks: FilterMessageHook[] = [];

  add(hook: FilterMessageHook): void {
    this.#hooks.push(callback<FilterMessageHook>()(hook, 'The filter hook'));
  }

  pass(message: MessageExt, health: Health): boolean {
    try {
      for (const hook of this.#hooks) {
        const verdict: unknown = hook(message);
        if (verdict === false) return false;
        if (!types.isPromise(verdict)) continue;
        verdict.catch(complain.bind(undefined, health));
        health.warn('async filter hook', {}, 'A filter hook returned a promise, so the message is delivered.');
      }
    } catch (error) {
      complain(health, error);
    }
    return true;
  }
}

function complain(health: Health, error: unknown): void {
  health.warn('filter hook', describeThrown(error), 'A filter hook threw, so the message is delivered.');
}
