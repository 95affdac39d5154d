import { nextTurn } from '../../support/time';
import { range } from './group.fixture';
import { PeerQueues } from './peer-queues';

/** Watches `total` queues, each of which gets a message between two looks. */
function watching(total: number, isFrozen: (queueId: number) => boolean) {
  const seen = { looks: 0, reads: 0 };
  const api = {
    maxOffset: async () => (seen.reads++, seen.looks + 2),
    committed: async (_group, { queueId }) => ({ offset: isFrozen(queueId) ? 0 : seen.looks + 1 }),
  };
  const peerQueues = new PeerQueues(api as never, 'group');
  peerQueues.watch(range(0, total).map((queueId) => ({ topic: 'topic', brokerName: 'broker-a', queueId })));
  /** Whether a queue is stuck after each of that many looks. */
  const look = async (times: number) => {
    const verdicts = [];
    for (; verdicts.length < times; seen.looks++) {
      peerQueues.tick(seen.looks * 2000);
      await nextTurn();
      verdicts.push(peerQueues.anyStuck);
    }
    return verdicts;
  };
  return { look, seen };
}

test.each([4, 64, 8000])('one frozen peer of four is found at the second look, among %i queues', async (total) => {
  let frozen = false;
  const { look, seen } = watching(total, (queueId) => frozen && queueId >= total * 0.75);
  expect(await look(3)).toEqual([false, false, false]);
  frozen = true;
  expect((await look(4)).slice(1)).toEqual([true, true, true]);
  frozen = false;
  expect(await look(1)).toEqual([false]);
  expect(seen.reads).toBeLessThanOrEqual(32 * seen.looks);
});

test('every queue gets its turn', async () => {
  const { look } = watching(100, (queueId) => queueId === 97);
  expect((await look(8)).at(-1)).toBe(true);
});
