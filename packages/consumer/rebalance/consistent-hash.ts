import { createHash } from 'node:crypto';
import type { MessageQueue } from '../../protocol/message-queue';
import { callback, integer, refuse } from '../../remoting/options';
import type { AllocateMessageQueueStrategy } from './allocate-strategy';

/** Places a key on the ring. Give a bigint to match a Java hash that uses all 64 bits. */
export type HashFunction = (key: string) => number | bigint;

/** The ring is built anew at each rebalance, on the event loop. */
const MAX_VIRTUAL_NODES = 10_000;

const md5: HashFunction = (key) => createHash('md5').update(key).digest().readUInt32BE();

/** Puts members and queues on a hash ring: few queues move when a member comes or goes, but shares are uneven. */
export class AllocateMessageQueueConsistentHash implements AllocateMessageQueueStrategy {
  readonly name = 'CONSISTENT_HASH';
  readonly #virtualNodes: number;
  readonly #hash: HashFunction;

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
    const owners = this.#ring(clientIds);
    const points = [...owners.keys()].sort((a, b) => Number(a - b));
    return queues.filter(({ topic, brokerName, queueId }) => {
      // The key is the text of Java's MessageQueue.toString().
      const place = this.#place(`MessageQueue [topic=${topic}, brokerName=${brokerName}, queueId=${queueId}]`);
      const point = firstAtOrAfter(points, place) ?? points[0];
      return point !== undefined && owners.get(point) === clientId;
    });
  }

  /** The owner of each point. As in Java, the later member wins a collision. */
  #ring(clientIds: readonly string[]): Map<bigint, string> {
    const owners = new Map<bigint, string>();
    clientIds.forEach((id, index) => {
      // An id listed twice numbers its new points on from those it has.
      const first = id === clientIds[index - 1] ? [...owners.values()].filter((owner) => owner === id).length : 0;
      for (let node = first; node < first + this.#virtualNodes; node++) owners.set(this.#place(`${id}-${node}`), id);
    });
    return owners;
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
