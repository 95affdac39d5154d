import { DefaultMQPushConsumer } from '../packages';
import { JavaPeer } from '../scripts/java/peer';
import { until } from '../scripts/scenario';
import { release } from '../scripts/scenario/backend';
import { MockCluster } from '.';

const numbered = (count, prefix = '') => Array.from({ length: count }, (_, index) => `${prefix}${index}`);
const bodiesOf = (messages) => messages.map(({ body }) => String(body));
const start = (queues) => MockCluster.start({ version: release(), brokers: 2, topics: { orders: queues } });
const publish = (cluster, bodies) => cluster.publish(bodies.map((body) => ({ topic: 'orders', body })));

test('the Java client sends singly, compressed, in batches and to a new topic, and consumes by push', async () => {
  await using cluster = await start(2);
  await using java = await JavaPeer.start({ namesrvAddr: cluster.namesrvAddr });
  const large = '大'.repeat(5000);
  const full = { topic: 'orders', tags: 'paid', keys: ['k1', 'k2'], properties: { n: '5' }, flag: 7 };
  const results = [
    ...(await java.send([
      { ...full, body: 'one' },
      { ...full, body: large },
      { ...full, body: 'late', delayLevel: 18 },
      { ...full, body: 'other', tags: 'other' },
      { topic: 'fresh', body: 'new' },
    ])),
    ...(await java.send(
      ['b1', 'b2'].map((body) => ({ ...full, body })),
      { batch: true },
    )),
  ];
  expect(results.map(({ sendStatus }) => sendStatus)).toEqual(Array(6).fill('SEND_OK'));
  expect(bodiesOf(cluster.messages('fresh'))).toEqual(['new']);
  const { msgId, offsetMsgId } = results[0];
  expect(cluster.messages('orders').find((message) => message.msgId === msgId)).toMatchObject({ ...full, offsetMsgId });

  await java.consume({ group: 'billing', topic: 'orders', tags: 'paid' });
  expect(bodiesOf(await java.waitForMessages(4)).sort()).toEqual(['b1', 'b2', 'one', large]);
  expect(java.messages.find((message) => message.msgId === msgId)).toMatchObject({ ...full, offsetMsgId });
  cluster.advanceTime(2 * 3_600_000);
  expect(bodiesOf(await java.waitForMessages(5))[4]).toBe('late');
});

// Side by side, since the Java client makes its first commit after 10 s.
test.concurrent.each(['orderly', 'lite-pull'])(
  'the Java client consumes in %s mode, in order, and commits',
  async (mode) => {
    await using cluster = await start(2);
    await using java = await JavaPeer.start({ namesrvAddr: cluster.namesrvAddr });
    publish(cluster, numbered(400));
    await java.consume({ group: 'billing', topic: 'orders', mode });
    const byQueue = ({ body }) => Number(body) % 4;
    const inOrder = (list) => bodiesOf(list.toSorted((a, b) => byQueue(a) - byQueue(b)));
    expect(inOrder(await java.waitForMessages(400))).toEqual(inOrder(cluster.messages('orders')));
    expect(cluster.locks('billing').filter(({ topic }) => topic === 'orders')).toHaveLength(mode === 'orderly' ? 4 : 0);
    await cluster.waitForIdle('billing', { timeoutMs: 60_000 });
    await java.stop();
    expect(cluster.members('billing')).toEqual([]);
  },
);

test('the Java client shares a group with ours: each message goes to one of them', async () => {
  await using cluster = await start(4);
  const { namesrvAddr } = cluster;
  await using java = await JavaPeer.start({ namesrvAddr });
  await java.consume({ group: 'billing', topic: 'orders' });
  const javaQueues = async () => (await java.assigned()).filter(({ topic }) => topic === 'orders');
  await until(async () => (await javaQueues()).length === 8);

  const ours = [];
  await using consumer = new DefaultMQPushConsumer({ consumerGroup: 'billing', namesrvAddr });
  consumer.subscribe('orders', '*', (messages) => void ours.push(...messages));
  await consumer.start();
  await until(async () => (await javaQueues()).length === 4);
  publish(cluster, numbered(80));
  await until(() => ours.length + java.messages.length >= 80);
  expect([ours.length, java.messages.length]).toEqual([40, 40]);
  expect(bodiesOf([...ours, ...java.messages]).sort()).toEqual(numbered(80).sort());
});
