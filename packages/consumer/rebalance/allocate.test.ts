import { Namespace } from '../../protocol/names';
import { allocate } from './allocate';
import { AllocateMessageQueueByConfig, AllocateMessageQueueByMachineRoom } from './strategies';

const queuesOf = (topic) => ['east@a', 'east@b', 'west@a'].map((brokerName) => ({ topic, brokerName, queueId: 0 }));
const clientIds = ['one', 'two'];

describe.each([undefined, 'shop'])('in namespace %s', (name) => {
  const owned = (strategy, topic) =>
    clientIds.flatMap((clientId) => {
      const request = { strategy, namespace: new Namespace(name), consumerGroup: 'g', clientId, clientIds };
      return allocate({ ...request, queues: queuesOf(topic) }).map(({ brokerName }) => brokerName);
    });

  test.each([
    [new AllocateMessageQueueByConfig(queuesOf('%RETRY%g').slice(0, 1)), []],
    [new AllocateMessageQueueByMachineRoom(['east']), ['east@a', 'east@b']],
  ])('each retry queue has one owner, though other queues may have none (%#)', (strategy, ordinary) => {
    expect(owned(strategy, '%RETRY%g').sort()).toEqual(['east@a', 'east@b', 'west@a']);
    expect(owned(strategy, 't')).toEqual(ordinary);
  });
});
