import { isOutage, toRocketMQError } from '../support/errors';
import type { Problem } from '../support/problem';
import { wallClock } from '../support/time';

/** What is wrong with a producer now. Each source, such as one broker or topic, has at most one problem. */
export class Problems {
  readonly #bySource = new Map<string, Problem>();

  list(): Problem[] {
    return [...this.#bySource.values()];
  }

  /**
   * Gives the problem if it is new.
   * @param outageCode the code to use if `thrown` is a lost connection or a timeout
   */
  raise(
    source: string,
    thrown: unknown,
    outageCode?: 'BROKER_UNREACHABLE' | 'NAMESRV_UNREACHABLE',
  ): Problem | undefined {
    const error = toRocketMQError(thrown);
    const code = (isOutage(error) ? outageCode : undefined) ?? error.code;
    const known = this.#bySource.get(source);
    const isNew = known?.code !== code;
    const problem = { code, message: error.message, since: isNew ? new Date(wallClock()).toISOString() : known.since };
    this.#bySource.set(source, problem);
    return isNew ? problem : undefined;
  }

  clear(source: string): void {
    this.#bySource.delete(source);
  }
}
