import type { MessageQueue } from '../../protocol/message-queue';
import { quote } from '../../support/errors';

/** One thing that `diagnose` found. */
export interface Finding {
  /** A problem keeps messages from the group. A note may explain a surprise. */
  readonly severity: 'problem' | 'note';
  /** Stable across releases. */
  readonly code: string;
  /** What is the case and what to do, in plain sentences. */
  readonly message: string;
  /** The setting of a topic, group or broker that is the cause, if one is. */
  readonly setting?: string;
  /** The message that holds up a queue, as `MQAdmin.skip` takes it. */
  readonly blocker?: { readonly queue: MessageQueue; readonly offset: number };
}

export const problem = (code: string, message: string): Finding => ({ severity: 'problem', code, message });
export const note = (code: string, message: string): Finding => ({ severity: 'note', code, message });
export const count = (number: number, noun: string): string => `${number} ${noun}${number === 1 ? '' : 's'}`;

/** The first few names, quoted, and how many more there are. */
export function listNames(names: readonly string[], limit = 5): string {
  const shown = names.slice(0, limit).map((name) => quote(name));
  return shown.join(', ') + (names.length > limit ? ` and ${names.length - limit} more` : '');
}
