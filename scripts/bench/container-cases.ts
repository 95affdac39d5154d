import { once } from 'node:events';
import { type ConfirmChannel, connect } from 'amqplib';
import { DefaultMQProducer } from '../../packages/producer';
import { startRabbitMQ } from '../cluster';
import type { Case, CaseSet, Side } from './case';
import type { Tally } from './job';
import type { Stage } from './stages';
import { encodeOrder, type Format } from './workers/orders';

const CONTAINER: Side = { label: 'container', node: 'container', work: { mode: 'container' } };
const PUSH: Side = { label: 'the bare push consumer', node: 'container', work: { mode: 'push' } };
const AMQPLIB: Side = { label: 'bare amqplib', node: 'container', work: { mode: 'amqplib' } };
const SPRING: Side = {
  label: 'Spring AMQP',
  java: 'BenchSpring',
  artifacts: [
    'org.springframework.amqp:spring-rabbit:4.1.1',
    'com.google.code.gson:gson:2.11.0',
    'org.slf4j:slf4j-nop:1.7.36',
  ],
};

/** The default of both containers. */
const PREFETCH = 250;
const CHUNK = 500;

/** Sends `count` orders a chunk at a time, and gives what a side must report for them. */
async function sendOrders(count: number, format: Format, send: (bodies: Buffer[]) => Promise<unknown>): Promise<Tally> {
  let checksum = 0;
  for (let first = 0; first < count; first += CHUNK) {
    const orders = Array.from({ length: Math.min(CHUNK, count - first) }, (_, i) => encodeOrder(first + i, format));
    for (const order of orders) checksum += order.checksum;
    await send(orders.map(({ body }) => body));
  }
  return { count, checksum };
}

/** A topic of orders, filled once for all rounds. */
export const orderTopic: Stage = async ({ testbed, shared, data, work }) => {
  const bed = await testbed();
  const format = work.extra?.format as Format;
  const { topics, expected } = await shared(`orders-${format}-${data.count}`, async () => {
    const [topic = ''] = await bed.create(data.queues);
    await using producer = new DefaultMQProducer({ producerGroup: topic, namesrvAddr: bed.cluster.namesrvAddr });
    await producer.start();
    const sent = await sendOrders(data.count, format, (bodies) =>
      producer.send(bodies.map((body) => ({ topic, body }))),
    );
    await bed.expectStored([topic], data);
    return { topics: [topic], expected: sent, [Symbol.asyncDispose]: () => Promise.resolve() };
  });
  return { job: { topics }, expected };
};

async function onChannel<T>(url: string, use: (channel: ConfirmChannel) => Promise<T>): Promise<T> {
  const model = await connect(url);
  try {
    return await use(await model.createConfirmChannel());
  } finally {
    await model.close();
  }
}

/** A new RabbitMQ queue of orders, which must be empty after the round. */
const orderQueue: Stage = async ({ shared, data, work, group: queue }) => {
  const { url } = await shared('rabbitmq', startRabbitMQ);
  const expected = await onChannel(url, async (channel) => {
    await channel.assertQueue(queue);
    const sent = await sendOrders(data.count, 'bytes', async (bodies) => {
      if (bodies.map((body) => channel.sendToQueue(queue, body)).includes(false)) await once(channel, 'drain');
    });
    await channel.waitForConfirms();
    return sent;
  });
  const after = async (): Promise<void> => {
    const { messageCount } = await onChannel(url, (channel) => channel.deleteQueue(queue));
    if (messageCount > 0) throw new Error(`${messageCount} messages were left unacknowledged.`);
  };
  return { job: { topics: [queue], extra: { ...work.extra, url } }, expected, after };
};

const onRocketMQ = (format: Format, title: string, count: number): Case => ({
  name: `container-${format}`,
  title: `RocketMQ, ${title}, 20 workers`,
  stage: orderTopic,
  data: { count },
  work: { concurrency: 20, extra: { format, prefetch: PREFETCH } },
  sides: [CONTAINER, PUSH],
});

const onRabbitMQ = (name: string, rival: Side, concurrency: number): Case => ({
  name: `${name}-${concurrency}`,
  title: `RabbitMQ, bytes, ${concurrency} ${concurrency === 1 ? 'worker' : 'workers'}`,
  stage: orderQueue,
  data: { count: 200_000 },
  work: { concurrency, extra: { format: 'bytes', prefetch: PREFETCH } },
  sides: [CONTAINER, rival],
});

/** The container beside what it is built on, and beside Spring AMQP's. */
export const CONTAINER_CASES: CaseSet = {
  name: 'container',
  title: 'Listener container, with bodies of about 128 B and a prefetch of 250',
  cases: [
    onRocketMQ('bytes', 'bytes', 2_000_000),
    onRocketMQ('text', 'text', 1_200_000),
    onRocketMQ('json', 'JSON', 800_000),
    onRocketMQ('json-64', 'JSON with 64-bit ids', 600_000),
    onRocketMQ('protobuf', 'protobuf', 800_000),
    ...[1, 4].flatMap((workers) => [onRabbitMQ('amqplib', AMQPLIB, workers), onRabbitMQ('spring', SPRING, workers)]),
  ],
};
