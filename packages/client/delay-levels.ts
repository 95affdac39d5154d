import { ProducerRequests } from '../protocol/producer-requests';
import { isRetriable } from '../support/errors';
import { now } from '../support/time';
import type { BrokerCaller } from './broker-caller';

const KEEP_MS = 60_000;
const ASK_AGAIN_MS = 5000;
const UNIT_MS: Readonly<Record<string, number>> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** The delay of each level, from level 1, in a broker's settings. Undefined if they have no table that can be read. */
export function parseDelayLevels(settings: string): number[] | undefined {
  const levels = /^messageDelayLevel=(.+)$/m.exec(settings)?.[1]?.trim().split(' ');
  const delays = levels?.map((level) => Math.round(Number(level.slice(0, -1)) * (UNIT_MS[level.slice(-1)] ?? NaN)));
  return delays?.every((ms) => ms >= 0) ? delays : undefined;
}

/** Reads each broker's `messageDelayLevel` setting, and remembers it for a minute. */
export class DelayLevels {
  readonly #caller: BrokerCaller;
  readonly #tables = new Map<string, { table: Promise<number[] | undefined>; until: number }>();

  constructor(caller: BrokerCaller) {
    this.#caller = caller;
  }

  /** It never rejects. Undefined if the table cannot be read, as through a proxy or without an admin's rights. */
  of(brokerName: string): Promise<readonly number[] | undefined> {
    const known = this.#tables.get(brokerName);
    if (known && now() < known.until) return known.table;
    const table = this.#caller.call(brokerName, ProducerRequests.brokerConfig, {}).then(
      ({ body }) => parseDelayLevels(body.toString()),
      (error: unknown) => {
        if (isRetriable(error)) this.#tables.set(brokerName, { table, until: now() + ASK_AGAIN_MS });
        return undefined;
      },
    );
    this.#tables.set(brokerName, { table, until: now() + KEEP_MS });
    return table;
  }
}
