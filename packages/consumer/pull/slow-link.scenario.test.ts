import { randomBytes } from 'node:crypto';
import { DefaultMQProducer, MQAdmin } from 'rocketmq-remoting';
import { RequestCode, ResponseCode, until, useCluster } from '../../../scripts/scenario';
import { stage } from '../push/push.fixture';

const cluster = useCluster();
const MB = 1_000_000;
const bodies = (count, size) => Array.from({ length: count }, () => ({ body: randomBytes(size) }));

/** A relay with a slow link to the brokers, that counts the bytes of pull replies. */
async function slowLink(bytesPerSecond) {
  const relay = await cluster.faults();
  relay.limitBandwidth(bytesPerSecond, 'broker-a');
  const pulled = { bytes: 0 };
  relay.intercept(RequestCode.PULL_MESSAGE, async ({ forward }) => {
    const reply = await forward();
    pulled.bytes += reply?.body?.length ?? 0;
  });
  return Object.assign(relay, { pulled });
}

test.concurrent('a 3.9 MB message arrives over 8 Mbit/s, and is downloaded once', async () => {
  const { start, idle } = await stage(cluster, bodies(1, 3.9 * MB));
  await using link = await slowLink(MB);
  await using consumer = await start(undefined, { namesrvAddr: link.namesrvAddr, requestTimeoutMs: 3000 });
  await idle();
  expect({ count: consumer.seen.length, faults: consumer.events.fault }).toEqual({ count: 1, faults: [] });
  expect(link.pulled.bytes).toBeLessThan(4 * MB);
});

test.concurrent.each([
  ['a backlog', true],
  ['a burst that wakes every long poll', false],
])('%s on many orderly queues is downloaded once, and commits do not wait for it', async (_, isBacklog) => {
  // On 4.9, a landmark at offset 0 is checked by pulling its message again. So each queue starts behind a small one.
  const { topic, group, start, idle, committed } = await stage(cluster, bodies(8, 1), { queues: 8 });
  for (const queue of await cluster.queues(topic)) await cluster.commit(group, queue, 1);
  const publish = () => cluster.publish(topic, bodies(16, MB / 2));
  if (isBacklog) await publish();
  await using link = await slowLink(MB);
  const held = link.intercept(({ ext }) => ext.topic === topic && Number(ext.suspendTimeoutMillis) > 0);
  const options = { namesrvAddr: link.namesrvAddr, consumeOrderly: true, maxBufferedBytes: 4 * MB };
  await using consumer = await start(undefined, { ...options, requestTimeoutMs: 3000 });
  if (!isBacklog) await until(() => held.requests.length >= 8).then(publish);

  await until(async () => (await committed()).some((offset) => offset > 1));
  expect(consumer.seen.length).toBeLessThan(8);
  await idle();
  expect({ count: consumer.seen.length, faults: consumer.events.fault }).toEqual({ count: 16, faults: [] });
  expect(link.pulled.bytes).toBeLessThan(8.1 * MB);
});

test.concurrent('a backlog is asked for at the pace of the link, so that leaving wastes little', async () => {
  const { start } = await stage(cluster, bodies(16, 1.5 * MB), { queues: 16 });
  await using link = await slowLink(MB);
  await using consumer = await start(undefined, { namesrvAddr: link.namesrvAddr });
  await until(() => consumer.seen.length >= 5);
  // It is the first replies that show how large the messages are, and four pulls leave before that.
  expect(link.pulled.bytes).toBeLessThan((consumer.seen.length + 4.1) * 1.5 * MB);
});

test.concurrent('large sends go up a slow link once each, however long they wait behind one another', async () => {
  const topic = await cluster.createTopic({ queues: 2 });
  await using link = await slowLink(MB);
  const sends = link.intercept(RequestCode.SEND_MESSAGE_V2);
  await using producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr: link.namesrvAddr });
  await producer.start();
  const messages = [...bodies(1, 3.9 * MB), ...bodies(20, MB / 5)];
  await Promise.all(messages.map(({ body }) => producer.send({ topic, body })));
  expect(sends.requests).toHaveLength(21);
});

test.concurrent('a large send to a broker that has stopped fails without waiting for a slow link', async () => {
  const topic = await cluster.createTopic({ queues: 1 });
  await using relay = await cluster.faults();
  const options = { producerGroup: 'shop', namesrvAddr: relay.namesrvAddr, retryTimesWhenSendFailed: 0 };
  await using producer = new DefaultMQProducer(options);
  await producer.start();
  await producer.send({ topic, body: 'first' });
  relay.goSilent('broker-a');
  await expect(producer.send({ topic, body: randomBytes(3.9 * MB) })).rejects.toThrow('while a large request');
});

test.concurrent('a large message that must be sent again for its retry is stored once', async () => {
  const { start } = await stage(cluster, bodies(1, 3.9 * MB));
  await using link = await slowLink(100 * MB);
  link.intercept(RequestCode.CONSUMER_SEND_MSG_BACK, ({ reply }) => {
    link.limitBandwidth(MB, 'broker-a');
    reply({ code: ResponseCode.SYSTEM_ERROR });
  });
  const sends = link.intercept(RequestCode.SEND_MESSAGE_V2, () => link.limitBandwidth(100 * MB, 'broker-a'));
  const failOnce = ([{ reconsumeTimes }]) => (reconsumeTimes === 0 ? 'RECONSUME_LATER' : undefined);
  await using consumer = await start(failOnce, { namesrvAddr: link.namesrvAddr, requestTimeoutMs: 3000 });
  await until(() => consumer.seen.length === 2);
  expect({ sends: sends.requests.length, faults: consumer.events.fault }).toEqual({ sends: 1, faults: [] });
});

test.concurrent('the admin reads large messages over a slow link, each once', async () => {
  const { topic } = await stage(cluster, [...bodies(1, 3.9 * MB), ...bodies(33, 0.14 * MB)]);
  await using link = await slowLink(MB);
  await using admin = new MQAdmin({ namesrvAddr: link.namesrvAddr });
  const offsets = [];
  for await (const batch of await admin.read(topic)) offsets.push(...batch.map(({ queueOffset }) => queueOffset));
  expect(offsets).toEqual([...Array(34).keys()]);
  expect(link.pulled.bytes).toBeLessThan(8.6 * MB);
});

test.concurrent('pulls share the connection of the heartbeat where a broker insists on that', async () => {
  const { start, idle } = await stage(cluster, ['a']);
  await using relay = await cluster.faults();
  const heartbeats = relay.intercept(RequestCode.HEART_BEAT);
  const remark = "the consumer's group info not exist, or the pull consumer is rejected by server.";
  relay.intercept(RequestCode.PULL_MESSAGE, ({ socket, reply }) => {
    const isRegistered = heartbeats.requests.some((heartbeat) => heartbeat.socket === socket);
    if (!isRegistered) reply({ code: ResponseCode.SUBSCRIPTION_NOT_EXIST, remark });
  });
  await using consumer = await start(undefined, { namesrvAddr: relay.namesrvAddr });
  await idle();
  expect({ bodies: consumer.bodies(), faults: consumer.events.fault }).toEqual({ bodies: ['a'], faults: [] });
});
