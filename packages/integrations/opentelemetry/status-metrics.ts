import { type Attributes, createNoopMeter, type Meter } from '@opentelemetry/api';
import type { ConsumerStatus } from '../../consumer/status';
import { PARTITION, partitionOf, TOPIC } from './attributes';

type Totals = Record<'retried' | 'deadLettered', number>;

interface Watched {
  readonly attributes: Attributes;
  readonly read: () => ConsumerStatus;
  /** Its counters at the last collection. */
  counted: Totals;
}

/** Values by their attributes. Several consumers of one process may add to the same one. */
class Series {
  readonly #points = new Map<string, { readonly attributes: Attributes; value: number }>();

  add(attributes: Attributes, value: number): void {
    this.#point(attributes).value += value;
  }

  /** Keeps the larger value: members that pop one queue each report all of its lag. */
  raise(attributes: Attributes, value: number): void {
    const point = this.#point(attributes);
    point.value = Math.max(point.value, value);
  }

  setAllToZero(): void {
    for (const point of this.#points.values()) point.value = 0;
  }

  points(): Iterable<{ readonly attributes: Attributes; readonly value: number }> {
    return this.#points.values();
  }

  #point(attributes: Attributes): { value: number } {
    const key = JSON.stringify(attributes);
    const point = this.#points.get(key) ?? { attributes, value: 0 };
    this.#points.set(key, point);
    return point;
  }
}

const watchedByMeter = new WeakMap<Meter, Set<Watched>>();

/** Reports a consumer's lag, retries and dead letters, which are read from its status at each collection. */
export function watchStatus(meter: Meter, attributes: Attributes, read: () => ConsumerStatus): void {
  const watched = watchedByMeter.get(meter) ?? register(meter);
  watched.add({ attributes, read, counted: { retried: 0, deadLettered: 0 } });
}

/** A consumer that is still draining has queues, and one that is only stuck is still running. */
function hasEnded({ state, live, queues }: ConsumerStatus): boolean {
  return state !== 'RUNNING' && !live && queues.length === 0;
}

function register(meter: Meter): Set<Watched> {
  const watched = new Set<Watched>();
  // Without an SDK nothing is ever collected, and so nothing would ever be taken out of the set.
  if (meter !== createNoopMeter()) watchedByMeter.set(meter, watched);
  const described = (description: string): object => ({ description, unit: '{message}' });
  const instruments = {
    lag: meter.createObservableGauge(
      'rocketmq.consumer.lag',
      described('Messages of a queue that are not yet consumed.'),
    ),
    retried: meter.createObservableCounter(
      'rocketmq.consumer.retried.messages',
      described('Messages handed back for another attempt.'),
    ),
    deadLettered: meter.createObservableCounter(
      'rocketmq.consumer.dead_lettered.messages',
      described('Messages stored in the dead-letter topic.'),
    ),
  };
  const series = { lag: new Series(), retried: new Series(), deadLettered: new Series() };
  meter.addBatchObservableCallback((result) => {
    // The SDK may repeat a gauge's last value, so a queue that has gone to another member has to say 0.
    series.lag.setAllToZero();
    for (const each of watched) {
      const status = each.read();
      if (hasEnded(status)) watched.delete(each);
      for (const queue of status.queues) {
        if (queue.lag !== null)
          series.lag.raise({ ...each.attributes, [TOPIC]: queue.topic, [PARTITION]: partitionOf(queue) }, queue.lag);
      }
      for (const name of ['retried', 'deadLettered'] as const)
        series[name].add(each.attributes, status.counters[name] - each.counted[name]);
      each.counted = status.counters;
    }
    for (const name of ['lag', 'retried', 'deadLettered'] as const) {
      for (const { attributes, value } of series[name].points()) result.observe(instruments[name], value, attributes);
    }
  }, Object.values(instruments));
  return watched;
}
