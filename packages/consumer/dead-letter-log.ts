import type { DeadLetterReason } from '../dispatch/feed';
import type { MessageExt } from '../protocol/message-ext';
import { clearTimeout, setTimeout } from '../support/timers';
import type { Health } from './health';

const PERIOD_MS = 60_000;
const LINES_PER_PERIOD = 10;

/** Accounts for every dead letter in the log: the first few of a minute get a line each, and the rest are counted. */
export class DeadLetterLog {
  readonly #health: Health;
  /** By topic. */
  readonly #unlogged = new Map<string, number>();
  #lines = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(health: Health) {
    this.#health = health;
  }

  add({ topic, msgId }: MessageExt, reason: DeadLetterReason): void {
    this.#timer ??= setTimeout(() => this.flush(), PERIOD_MS).unref();
    if (this.#lines++ >= LINES_PER_PERIOD) this.#unlogged.set(topic, (this.#unlogged.get(topic) ?? 0) + 1);
    else this.#health.log('warn', { topic, msgId, reason }, 'A message went to the dead-letter topic.');
  }

  /** Logs the counts, and starts a new period. */
  flush(): void {
    clearTimeout(this.#timer);
    for (const [topic, count] of this.#unlogged)
      this.#health.log('warn', { topic, count }, `${count} more messages went to the dead-letter topic.`);
    this.#unlogged.clear();
    this.#lines = 0;
    this.#timer = undefined;
  }
}
