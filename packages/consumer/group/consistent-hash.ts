import { createHash } from 'node:crypto';
import type { MessageQueue } from '../../protocol/message-queue';
import { callback, integer, refuse } from '../../support/options';
import type { AllocateMessageQueueStrategy } from './allocate-strategy';

/** Places a key on the ring. Give a bigint to match a Java hash that uses all 64 bits. */
export type HashFunction = (key: string) => number | bigint;

/** A ring is built on the event loop whenever the members change. */
const MAX_VIRTUAL_NODES = 10_000;
/** The same members are asked about for every topic. Under `AllocateMachineRoomNearby` each room has its own. */
const RINGS_KEPT = 8;

interface Ring {
  readonly owners: ReadonlyMap<bigint, string>;
  /** Sorted. */
  readonly points: readonly bigint[];
}

const md5: HashFunction = (key) => createHash('md5').update(key).digest().readUInt32BE();

/** Puts members and queues on a hash ring: few queues move when a member comes or goes, but shares are uneven. */
export class AllocateMessageQueueConsistentHash implements AllocateMessageQueueStrategy {
  readonly name = 'CONSISTENT_HASH';
  readonly #virtualNodes: number;
  readonly #hash: HashFunction;
  readonly #rings = new Map<string, Ring>();

  /**
   * @param virtualNodes points on the ring for each member; more give more even shares
   * @param hash the first four bytes of MD5 by default
   */
  constructor(virtualNodes = 10, hash: HashFunction = md5) {
    this.#virtualNodes = integer(1, MAX_VIRTUAL_NODES)(virtualNodes, 'virtualNodes');
    this.#hash = callback<HashFunction>()(hash, 'hash');
  }

  allocate(
    _group: string,
    clientId: string,
    queues: readonly MessageQueue[],
    clientIds: readonly string[],
  ): MessageQueue[] {
    const { owners, points } = this.#ringOf(clientIds);
    return queues.filter(({ topic, brokerName, queueId }) => {
      // The key is the text of Java's MessageQueue.toString().
      const place = this.#place(`MessageQueue [topic=${topic}, brokerName=${brokerName}, queueId=${queueId}]`);
      const point = firstAtOrAfter(points, place) ?? points[0];
      return point !== undefined && owners.get(point) === clientId;
    });
  }

  #ringOf(clientIds: readonly string[]): Ring {
    const key = JSON.stringify(clientIds);
    const ring = this.#rings.get(key) ?? this.#buildRing(clientIds);
    if (this.#rings.size > RINGS_KEPT) this.#rings.clear();
    this.#rings.set(key, ring);
    return ring;
  }

  /** As in Java, the later member wins a collision. */
  #buildRing(clientIds: readonly string[]): Ring {
    const owners = new Map<bigint, string>();
    clientIds.forEach((id, index) => {
      // An id listed twice numbers its new points on from those it has.
      const first = id === clientIds[index - 1] ? [...owners.values()].filter((owner) => owner === id).length : 0;
      for (let node = first; node < first + this.#virtualNodes; node++) owners.set(this.#place(`${id}-${node}`), id);
    });
    return { owners, points: [...owners.keys()].sort((a, b) => Number(a - b)) };
  }

  #place(key: string): bigint {
    const hash = this.#hash(key);
    if (typeof hash !== 'bigint' && !Number.isInteger(hash)) refuse('The result of hash', 'a whole number', hash);
    return BigInt(hash);
  }
}

function firstAtOrAfter(sorted: readonly bigint[], value: bigint): bigint | undefined {
  let low = 0;
  for (let high = sorted.length; low < high;) {
    const middle = (low + high) >>> 1;
    if ((sorted[middle] ?? value) < value) low = middle + 1;
    else high = middle;
  }
  return sorted[low];
}
