import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { numbered } from '../push/push.fixture';
import { popStage, popTest, seenBy } from './pop.fixture';
import { testSwitching } from './switching.fixture';

const cluster = useCluster();
const it = popTest(cluster);

testSwitching(cluster, it);

it("with clientRebalance: false, members follow the broker's queues and mode", async () => {
  const { startPull, topic, group } = await popStage(cluster, [], { queues: 2 });
  const setMode = (mode) =>
    cluster.call('broker-a', RequestCode.SET_MESSAGE_REQUEST_MODE, {}, { topic, consumerGroup: group, mode });
  const members = await Promise.all([1, 2].map(() => startPull(undefined, { clientRebalance: false })));
  const reading = (member) =>
    member.status().queues.filter((queue) => queue.topic === topic && queue.state === 'consuming');
  const round = async (queuesEach, first) => {
    await until(() => members.every((member) => reading(member).length === queuesEach), `${queuesEach} queues each`);
    await cluster.publish(topic, numbered(first + 10).slice(first));
    await until(() => new Set(seenBy(...members)).size === first + 10);
  };
  await round(1, 0);
  await setMode('POP');
  await round(2, 10);
  await setMode('PULL');
  await round(1, 20);
  expect(seenBy(...members).sort()).toEqual(numbered(30).sort());
});
