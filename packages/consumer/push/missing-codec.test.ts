import { until, useCluster } from '../../../scripts/scenario';
import { problemsOf } from '../group/group.fixture';
import { stage } from './push.fixture';

jest.mock('zstddec', () => {
  throw new Error('staged');
});
jest.mock('@bokuweb/zstd-wasm', () => {
  throw new Error('staged');
});

const cluster = useCluster();
const ZSTD = 0x201;

test('a codec that cannot be loaded holds its queue, and is a problem until that queue is left', async () => {
  const { topic, start, committed } = await stage(cluster, ['a', { body: 'b', sysFlag: ZSTD }, 'c']);
  const consumer = await start();
  await until(async () => problemsOf(consumer).length > 0 && (await committed())[0] === 1, 'the queue to stop');
  expect(consumer.status()).toMatchObject({ ready: false, problems: [{ code: 'CODEC_UNAVAILABLE' }] });

  consumer.unsubscribe(topic);
  await until(() => consumer.status().ready, 'the problem to clear');
  expect([consumer.bodies(), await committed(), consumer.events.fault.length]).toEqual([['a'], [1], 1]);
});
