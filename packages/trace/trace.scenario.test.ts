import { until, useCluster } from '../../scripts/scenario';
import { bodiesOf, numbered, SENDS, startConsumer, startProducer } from '../producer/producer.fixture';

const cluster = useCluster();

async function records(traceTopic) {
  const texts = bodiesOf(await cluster.messages(traceTopic)).flatMap((body) => body.split('\u0002'));
  return texts.filter(Boolean).map((text) => text.split('\u0001'));
}

test('a send and its consumption are recorded under the message id', async () => {
  const [topic, traceTopic, group] = [await cluster.createTopic(), await cluster.createTopic(), cluster.newGroup()];
  const producer = await startProducer(cluster, { enableTrace: true, traceTopic });
  await startConsumer(cluster, group, topic, { enableTrace: true, traceTopic });
  const { msgId, offsetMsgId } = await producer.send({ topic, body: 'abc', tags: 'paid', keys: ['k1', 'k2'] });
  await until(async () => (await records(traceTopic)).length === 3);
  const [number, any] = [expect.stringMatching(/^\d+$/), expect.any(String)];
  expect((await records(traceTopic)).sort()).toEqual([
    ['Pub', number, 'DefaultRegion', 'shop', topic, msgId, 'paid', 'k1 k2', any, '3', number, '0', offsetMsgId, 'true'],
    ['SubAfter', any, msgId, number, 'true', 'k1 k2', '0', number, group],
    ['SubBefore', number, 'DefaultRegion', group, any, msgId, '0', 'k1 k2'],
  ]);
  for (const { keys } of await cluster.messages(traceTopic)) expect(keys).toEqual([msgId, 'k1', 'k2']);
});

test('shutdown publishes the records that are left', async () => {
  const [topic, traceTopic] = [await cluster.createTopic(), await cluster.createTopic()];
  const producer = await startProducer(cluster, { enableTrace: true, traceTopic });
  // Shutdown waits only a second, so the first record is there to fetch the route.
  await producer.send({ topic, body: 'first' });
  await until(async () => (await records(traceTopic)).length === 1);
  const { msgId } = await producer.send({ topic, body: 'last' });
  await producer.shutdown();
  const all = await until(async () => (await records(traceTopic)).length === 2 && records(traceTopic));
  expect(all.flat()).toContain(msgId);
});

test('records travel in batches, and none is published unless asked for', async () => {
  const [topic, traceTopic] = [await cluster.createTopic(), await cluster.createTopic()];
  for (const enableTrace of [undefined, true]) {
    const producer = await startProducer(cluster, { enableTrace, traceTopic });
    await producer.send(numbered(1000).map((body) => ({ topic, body, keys: `键-${body}` })));
  }
  await until(async () => (await records(traceTopic)).length >= 1000);
  expect(await records(traceTopic)).toHaveLength(1000);
  expect((await cluster.messages(traceTopic)).length).toBeLessThan(10);
});

test('a trace topic that never answers delays and fails no send, holds little, and warns once', async () => {
  const [topic, traceTopic] = [await cluster.createTopic(), await cluster.createTopic()];
  const faults = await cluster.faults();
  const traces = faults.intercept(
    ({ code, ext }) => SENDS.includes(code) && ext.topic === traceTopic,
    ({ drop }) => drop(),
  );
  const producer = await startProducer(faults, { enableTrace: true, traceTopic });
  // Each of these keys fills a trace message.
  await producer.send(numbered(100).map((body) => ({ topic, body, keys: body.padEnd(9000, 'k') })));
  const distinct = () => new Set(traces.requests.map(({ ext }) => ext.properties)).size;
  await until(() => distinct() >= 32);
  await producer.shutdown();
  expect(distinct()).toBe(32);
  expect(producer.log).toEqual([expect.stringContaining('Trace records were dropped')]);
});
