import { type Checkpoint, storedTopicOf } from '../../packages/protocol/checkpoint';
import { RETRY_PREFIX } from '../../packages/protocol/names';
import type { ModeBody } from '../../packages/protocol/pop-requests';
import { decodeProperties, encodeProperties } from '../../packages/protocol/properties';
import type { Peer } from '../wire/peer';
import type { Broker } from './broker';

/** A queue of a topic as one group pops it. The topic is the one that stores the messages. */
export interface PopPlace {
  readonly group: string;
  readonly topic: string;
  readonly queueId: number;
}

/** A message that is popped and not acknowledged. */
export interface Invisible extends PopPlace {
  readonly offset: number;
  readonly popTime: number;
  readonly dueAt: number;
  readonly orderly: boolean;
  readonly countsAsAttempt: boolean;
  /** False while a client works on it, and true once it only waits for its retry. */
  readonly isDelayed: boolean;
  /** The connection of the client that renews it. */
  readonly renewer: Peer | undefined;
}

/** The last orderly pop of a queue. */
export interface OrderlyBatch {
  readonly attemptId: string | undefined;
  readonly popTime: number;
  readonly offsets: readonly number[];
  readonly earlierPops: readonly number[];
  readonly acked: Set<number>;
  /** The unacknowledged messages that are still invisible, by offset. While there is one, the queue is blocked. */
  readonly blocking: Map<number, string>;
}

export const placeKey = ({ group, topic, queueId }: PopPlace): string => `${group} ${topic} ${queueId}`;

/** An ack matches a message only if it repeats all of this. */
export function receiptKey(place: PopPlace, checkpoint: Checkpoint, brokerName: string, offset: number): string {
  const { startOffset, popTime, invisibleTime, reviveQid } = checkpoint;
  return `${placeKey(place)} ${offset} ${startOffset} ${popTime} ${invisibleTime} ${reviveQid} ${brokerName}`;
}

/** What a master knows about popped messages. Its slaves share it, and it outlasts a restart. */
export class PopTable {
  /** By `placeKey`. */
  readonly batches = new Map<string, OrderlyBatch>();
  /** By group and topic. */
  readonly modes = new Map<string, ModeBody>();
  /** Called when an orderly queue may have become free, and then forgotten. */
  readonly waiters = new Set<() => void>();
  /** Counts pops, so that each begins at another queue. */
  turn = 0;
  readonly #broker: Broker;
  readonly #invisible = new Map<string, { message: Invisible; cancel: () => void }>();

  constructor(broker: Broker) {
    this.#broker = broker;
  }

  invisibleOf(group: string): Invisible[] {
    return [...this.#invisible.values()].flatMap(({ message }) => (message.group === group ? message : []));
  }

  hide(key: string, message: Invisible): void {
    this.#invisible.get(key)?.cancel();
    const cancel = this.#broker.clock.schedule(message.dueAt, () => {
      this.forget(key);
      if (!message.orderly) this.#revive(message);
    });
    this.#invisible.set(key, { message, cancel });
  }

  /** The message will not come back through a retry topic, and no longer blocks its queue. */
  forget(key: string): void {
    const entry = this.#invisible.get(key);
    if (!entry) return;
    entry.cancel();
    this.#invisible.delete(key);
    if (!entry.message.orderly) return;
    this.batches.get(placeKey(entry.message))?.blocking.delete(entry.message.offset);
    for (const waiter of this.waiters) void Promise.resolve().then(waiter);
    this.waiters.clear();
  }

  dropBatch(place: PopPlace): void {
    for (const key of this.batches.get(placeKey(place))?.blocking.values() ?? []) this.forget(key);
    this.batches.delete(placeKey(place));
  }

  /** Skipped time does not age a message that a connected client would have renewed meanwhile. */
  skip(ms: number): void {
    for (const [key, { message }] of ms > 0 ? [...this.#invisible] : []) {
      if (message.renewer?.socket.destroyed === false) this.hide(key, { ...message, dueAt: message.dueAt + ms });
    }
  }

  /** Copies a message whose time is over to the group's POP retry topic. */
  #revive({ group, topic, queueId, offset, popTime, countsAsAttempt }: Invisible): void {
    const { store, offsets } = this.#broker;
    const position = store.queue(topic, queueId).positionAt(offset);
    if (position < 0) return;
    const stored = store.log.read(position, (reader, at) => reader.record(at));
    const { queueOffset, commitLogOffset, storeTimestamp, ...record } = stored;
    const retryTopic = topic.startsWith(RETRY_PREFIX) ? topic : storedTopicOf(group, topic, 1);
    const properties = { '1ST_POP_TIME': String(popTime), ...decodeProperties(record.properties), ORIGIN_GROUP: group };
    this.#broker.ensureTopic(retryTopic, 1);
    if (offsets.get(group, retryTopic, 0) === undefined) offsets.commit(group, retryTopic, 0, 0);
    store.append({
      ...record,
      topic: retryTopic,
      queueId: 0,
      reconsumeTimes: record.reconsumeTimes + Number(countsAsAttempt),
      properties: encodeProperties(properties),
    });
  }
}
