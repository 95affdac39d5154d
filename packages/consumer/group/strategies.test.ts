import fc from 'fast-check';
import { compareQueues } from '../../protocol/message-queue';
import {
  AllocateMachineRoomNearby,
  AllocateMessageQueueAveragely,
  AllocateMessageQueueAveragelyByCircle,
  AllocateMessageQueueByConfig,
  AllocateMessageQueueByMachineRoom,
  AllocateMessageQueueConsistentHash,
} from './strategies';
import { byInitial, clientId, queueLists } from './strategies.fixture';

const groups = fc.uniqueArray(clientId, { minLength: 1, maxLength: 8 }).map((ids) => ids.sort());
const forAll = (check) => fc.assert(fc.property(queueLists, groups, check), { seed: 3, numRuns: 60 });
const shares = (strategy, queues, ids) => ids.map((id) => strategy.allocate('g', id, queues, ids));
const queuesOn = (...brokers) => brokers.map((brokerName, queueId) => ({ topic: 't', brokerName, queueId }));
const queueIds = (lists) => lists.map((list) => list.map((queue) => queue.queueId).join(''));

const average = new AllocateMessageQueueAveragely();
const circle = new AllocateMessageQueueAveragelyByCircle();
const hash = new AllocateMessageQueueConsistentHash();
const nearby = new AllocateMachineRoomNearby(average, byInitial);

test.each([average, circle, hash, nearby])(
  '$name gives each queue to one member, and none to a stranger',
  (strategy) => {
    forAll((queues, ids) => {
      expect(shares(strategy, queues, ids).flat().sort(compareQueues)).toEqual(queues);
      expect(strategy.allocate('g', 'stranger', queues, ids)).toEqual([]);
      expect(strategy.allocate('g', ids[0], [], ids)).toEqual([]);
      expect(strategy.allocate('g', ids[0], queues, [])).toEqual([]);
    });
  },
);

test.each([
  [average, ['012', '345', '67']],
  [circle, ['036', '147', '25']],
  [new AllocateMessageQueueByMachineRoom(['a']), ['016', '23', '45']],
  [nearby, ['0123', '456', '7']],
])('eight queues are shared among three members as documented (%#)', (strategy, expected) => {
  const queues = queuesOn(...Array(7).fill('a@1'), 'b@1');
  expect(queueIds(shares(strategy, queues, ['a1', 'a2', 'b1']))).toEqual(expected);
});

test('on the hash ring, a member that leaves takes nothing from the others', () => {
  forAll((queues, ids) => {
    const before = shares(hash, queues, ids).slice(1);
    expect(shares(hash, queues, ids.slice(1))).toEqual(before.map((share) => expect.arrayContaining(share)));
  });
});

test('a configured list is copied, and holds whoever is in the group', () => {
  const queues = queuesOn('a', 'b');
  const strategy = new AllocateMessageQueueByConfig(queues);
  queues.pop();
  expect(strategy.allocate('g', 'me', [], [])).toEqual(queuesOn('a', 'b'));
});

test.each([
  [/queues must be an array/, () => new AllocateMessageQueueByConfig()],
  [/queues\[0\]/, () => new AllocateMessageQueueByConfig([{ topic: 't', brokerName: 'b' }])],
  [/rooms must be an array/, () => new AllocateMessageQueueByMachineRoom('east')],
  [/number of rooms/, () => new AllocateMessageQueueByMachineRoom([])],
  [/before "@"/, () => new AllocateMessageQueueByMachineRoom(new Set(['east@broker-a']))],
  [/strategy must be/, () => new AllocateMachineRoomNearby(AllocateMessageQueueAveragely, byInitial)],
  [/resolver must be/, () => new AllocateMachineRoomNearby(average, {})],
  [/room of member ""/, () => nearby.allocate('g', 'a', queuesOn('a'), ['', 'a'])],
  [/virtualNodes must be/, () => new AllocateMessageQueueConsistentHash(0)],
  [/hash must be a function/, () => new AllocateMessageQueueConsistentHash(1, 'md5')],
  [/result of hash/, () => new AllocateMessageQueueConsistentHash(1, String).allocate('g', 'a', [], ['a'])],
])('a wrong argument is named: %s', (message, act) => {
  expect(act).toThrow(message);
});
