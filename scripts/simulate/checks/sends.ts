import { type Copy, type History, nameOf, type Violation } from '../history';
import { PRODUCER } from '../producer-process';
import { groupBy, touches } from './facts';

/** A send that resolved is stored, twice only after a failure, and with a sharding key in one queue and in order. */
export function* checkSends({ sends, copies, troubles, resizes, deletions }: History): Generator<Violation> {
  const byKey = groupBy(copies.values(), ({ key }) => key);
  const lastOfKey = new Map<string, Copy>();
  for (const { key, topic, shardingKey, from, to, acknowledged } of sends) {
    const stored = (byKey.get(key) ?? []).filter((copy) => copy.topic === topic);
    const [copy] = stored.sort((a, b) => a.storedAt - b.storedAt);
    const isTroubled = troubles.some(
      (it) => (it.address ?? PRODUCER.address) === PRODUCER.address && touches(it, from, to),
    );
    const changedAt = Math.min(...[...resizes, ...deletions].filter((it) => it.topic === topic).map(({ at }) => at));
    if (stored.length > 1 && !isTroubled) {
      yield { check: 'repeat', at: to, text: `${key} was stored ${stored.length} times, though no request failed.` };
    }
    if (!acknowledged) continue;
    if (!copy) {
      // A producer may go on writing to a queue that has just been taken out of the route.
      if (changedAt > to) yield { check: 'lost', at: to, text: `The send of ${key} resolved, but no broker has it.` };
      continue;
    }
    if (shardingKey === undefined || changedAt <= to) continue;
    const last = lastOfKey.get(`${topic} ${shardingKey}`);
    lastOfKey.set(`${topic} ${shardingKey}`, copy);
    // A producer that starts while a broker is away hashes over the shorter list.
    const mayHaveMoved = troubles.some((it) => it.kind === 'broker' && touches(it, 0, sends[0]?.to ?? 0));
    if (!last || (last.queue === copy.queue ? last.offset < copy.offset : mayHaveMoved)) continue;
    yield {
      check: 'order',
      at: to,
      text: `${nameOf(copy)} was sent after ${nameOf(last)}, with the same sharding key.`,
    };
  }
}
