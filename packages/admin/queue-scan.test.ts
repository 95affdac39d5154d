import { RequestCode, until, useCluster } from '../../scripts/scenario';
import { bodiesOf, newAdmin, numbered } from '../producer/producer.fixture';

const cluster = useCluster();

test('a broker that answers no pull does not hold up the reading of another', async () => {
  const [topic, faults] = [await cluster.createTopic({ queues: 8, brokers: 2 }), await cluster.faults()];
  const on = (brokerName) => numbered(400).map((body, index) => ({ body, brokerName, queueId: index % 8 }));
  await cluster.publish(topic, [...on('broker-a'), ...on('broker-b')]);
  faults.intercept(RequestCode.PULL_MESSAGE, ({ server, drop }) => server === 'broker-a' && drop());
  const [stop, seen] = [new AbortController(), []];
  const admin = newAdmin(faults, { requestTimeoutMs: 60_000 });
  const reading = (async () => {
    for await (const messages of await admin.read(topic, { follow: true, signal: stop.signal })) seen.push(...messages);
  })();
  await until(() => seen.length >= 400, "the other broker's messages", 15_000).finally(() => stop.abort());
  await reading;
  expect(bodiesOf(seen).sort()).toEqual(numbered(400).sort());
});
