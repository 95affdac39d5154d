import type { OrderingKey } from 'rocketmq-remoting';
import type { Work } from '../job';

const TABLE_BITS = 16;

/** Scatters neighbouring numbers over 32 bits. */
function scatter(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x45d9f3b);
  return Math.imul(once ^ (once >>> 16), 0x45d9f3b) >>> 0;
}

/** Draws each message's key from the number in its `keys`. Skewed keys follow Zipf's law: the nth has 1/n of the first's share. */
export function orderingKeyFor({ perQueue, skewed }: NonNullable<Work['orderingKeys']>): OrderingKey {
  const weights = Array.from({ length: perQueue }, (_, rank) => (skewed ? 1 / (rank + 1) : 1));
  const total = weights.reduce((sum, weight) => sum + weight);
  const table = new Array<string>(2 ** TABLE_BITS).fill('');
  let before = 0;
  for (const [rank, weight] of weights.entries()) {
    table.fill(`customer-${rank}`, Math.floor((before / total) * table.length));
    before += weight;
  }
  return ({ keys }) => table[scatter(Number(keys[0]?.slice('key-'.length))) >>> (32 - TABLE_BITS)];
}
