import fc from 'fast-check';
import { compareQueues } from '../../protocol/message-queue';
import { Namespace } from '../../protocol/names';
import { allocate } from './allocate';
import {
  AllocateMachineRoomNearby,
  AllocateMessageQueueAveragely,
  AllocateMessageQueueByConfig,
  AllocateMessageQueueByMachineRoom,
  AllocateMessageQueueConsistentHash,
} from './strategies';
import { byInitial, clientId, queueLists } from './strategies.fixture';

const average = new AllocateMessageQueueAveragely();
const inRoomA = new AllocateMessageQueueByMachineRoom(['a']);
const onlyUserTopics = {
  name: 'OWN',
  allocate: (group, id, queues, ids) =>
    queues[0].topic.startsWith('%') ? [] : average.allocate(group, id, queues, ids),
};
const groups = fc.uniqueArray(clientId, { minLength: 1, maxLength: 6 }).map((ids) => ids.sort());
const forAll = (check) => fc.assert(fc.property(queueLists, groups, check), { seed: 5, numRuns: 40 });

describe.each([undefined, 'shop'])('in namespace %s', (name) => {
  const namespace = new Namespace(name);
  const shareOf = (strategy, clientId, queues, clientIds) =>
    allocate({ strategy, namespace, consumerGroup: 'orders', clientId, queues, clientIds });

  test.each([
    average,
    inRoomA,
    onlyUserTopics,
    new AllocateMachineRoomNearby(inRoomA, byInitial),
    new AllocateMachineRoomNearby(new AllocateMessageQueueConsistentHash(), byInitial),
  ])('$name: each retry queue has one owner, which is the one that a Java member expects, if any', (strategy) => {
    forAll((queues, ids) => {
      const shares = ids.map((id) => shareOf(strategy, id, queues, ids));
      expect(shares.flat().sort(compareQueues)).toEqual(queues);
      const wireQueues = queues.map((queue) => namespace.wrapQueue(queue));
      expect(shares.map((share) => share.map((queue) => namespace.wrapQueue(queue)))).toEqual(
        ids.map((id) => expect.arrayContaining(strategy.allocate('g', id, wireQueues, ids))),
      );
    });
  });

  test('each retry queue has one owner when every member has a list of its own', () => {
    forAll((queues, ids) => {
      const listOf = (index) => new AllocateMessageQueueByConfig(queues.slice(index, 2 * index));
      const shares = ids.map((id, index) => shareOf(listOf(index), id, queues, ids));
      expect(shares.flat().sort(compareQueues)).toEqual(queues);
    });
  });

  test.each([average, inRoomA])('$name: each retry queue has one owner while a member is listed twice', (strategy) => {
    forAll((queues, ids) => {
      const shares = ids.map((id) => shareOf(strategy, id, queues, [ids[0], ...ids]));
      expect(shares.flat().sort(compareQueues)).toEqual(queues);
    });
  });

  test('other queues that the strategy leaves out have no owner', () => {
    const queues = ['a@1', 'b@1'].map((brokerName) => ({ topic: 't', brokerName, queueId: 0 }));
    expect(shareOf(inRoomA, 'me', queues, ['me'])).toEqual([queues[0]]);
  });
});

test('the hash ring is built once, however many members are asked about', () => {
  const hash = jest.fn((key) => key.length);
  const clientIds = Array.from({ length: 50 }, (_, index) => `member-${index}`).sort();
  const queues = [{ topic: '%RETRY%g', brokerName: 'a', queueId: 0 }];
  const strategy = new AllocateMessageQueueConsistentHash(10, hash);
  allocate({ strategy, namespace: new Namespace(), consumerGroup: 'g', clientId: clientIds[0], queues, clientIds });
  expect(hash.mock.calls.length).toBeLessThan(2 * 50 * 10);
});
