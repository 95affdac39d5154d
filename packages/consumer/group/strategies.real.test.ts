import fc from 'fast-check';
import { runJava } from '../../../scripts/java';
import {
  AllocateMachineRoomNearby,
  AllocateMessageQueueAveragely,
  AllocateMessageQueueAveragelyByCircle,
  AllocateMessageQueueByConfig,
  AllocateMessageQueueByMachineRoom,
  AllocateMessageQueueConsistentHash,
} from './strategies';
import { byInitial, clientId, queueLists } from './strategies.fixture';

/** So few values that points on the ring collide. */
const weakHash = (key) => (Buffer.from(key).reduce((sum, byte) => sum + byte, 0) % 16) - 8;

/** The same list as in Allocations.java. */
const strategiesFor = ({ configured, rooms, virtualNodes }) => [
  new AllocateMessageQueueAveragely(),
  new AllocateMessageQueueAveragelyByCircle(),
  new AllocateMessageQueueByConfig(configured),
  new AllocateMessageQueueByMachineRoom(rooms),
  new AllocateMachineRoomNearby(new AllocateMessageQueueAveragely(), byInitial),
  new AllocateMachineRoomNearby(new AllocateMessageQueueConsistentHash(virtualNodes), byInitial),
  new AllocateMessageQueueConsistentHash(),
  new AllocateMessageQueueConsistentHash(virtualNodes, weakHash),
];

test('every strategy gives each member exactly what the Java class gives', async () => {
  const cases = fc.sample(
    fc.record({
      queues: queueLists,
      // An id may be listed twice, as when a member has two connections.
      members: fc.array(clientId, { minLength: 1, maxLength: 9 }).map((ids) => ids.sort()),
      configured: queueLists.map((queues) => queues.slice(0, 2)),
      rooms: fc.subarray(['a', 'b', 'c', 'd'], { minLength: 1 }),
      virtualNodes: fc.integer({ min: 1, max: 20 }),
    }),
    { seed: 4, numRuns: 200 },
  );
  expect(cases.some(({ members }) => new Set(members).size < members.length)).toBe(true);

  const output = await runJava('Allocations', [], { input: JSON.stringify(cases) });

  const fromJava = output.trim().split('\n');
  expect(fromJava).toHaveLength(cases.length);
  cases.forEach((given, index) => {
    const ours = strategiesFor(given).map((strategy) => ({
      name: strategy.name,
      shares: [...given.members, 'stranger'].map((id) => strategy.allocate('g', id, given.queues, given.members)),
    }));
    expect(ours).toEqual(JSON.parse(fromJava[index]));
  });
});
