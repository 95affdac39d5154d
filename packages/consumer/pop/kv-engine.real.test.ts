import { useCluster, useOwnCluster, until } from '../../../scripts/scenario';
import { numbered } from '../push/push.fixture';
import { popStage, popTest } from './pop.fixture';
import { testSwitching } from './switching.fixture';

// The engine's store can be made only when the broker starts.
const brokerConfig = { popConsumerKVServiceInit: 'true', popConsumerKVServiceEnable: 'true' };
const cluster = process.env.ROCKETMQ_CLUSTER?.startsWith('5') ? useOwnCluster({ brokerConfig }) : useCluster();
const it = popTest(cluster);

testSwitching(cluster, it);

it('retries show their own topic, are renewed and acknowledged, and end as dead letters', async () => {
  const { start, topic, dead, outlast, returned } = await popStage(cluster, ['slow', 'bad']);
  const consumer = await start(
    async ([message], context) => {
      if (message.reconsumeTimes === 0 || String(message.body) === 'bad') context.retry(message, { delayMs: 0 });
      else await outlast(2000);
    },
    { maxReconsumeTimes: 1, invisibleTimeMs: 2000 },
  );
  await until(() => consumer.status().counters.consumed === 1);
  await outlast(2000);
  expect(consumer.seen.map((message) => message.topic)).toEqual(Array(4).fill(topic));
  expect((await returned()).sort()).toEqual(['bad', 'slow']);
  expect((await dead(1)).map(({ properties }) => properties.RETRY_TOPIC)).toEqual([topic]);
});

it('orderly pops keep the order', async () => {
  const { start, idle } = await popStage(cluster, numbered(100));
  const consumer = await start(undefined, { consumeOrderly: true });
  await idle();
  expect(consumer.bodies()).toEqual(numbered(100));
});
