// One container over either broker: RabbitMQ if AMQP_URL is set, and otherwise RocketMQ.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { DefaultMQProducer, MQAdmin } from 'rocketmq-remoting';
import { amqpSource } from 'rocketmq-remoting/amqp';
import {
  type MessageSource,
  rocketMQSource,
  SimpleMessageListenerContainer,
  textConverter,
} from 'rocketmq-remoting/container';
import { MockCluster } from 'rocketmq-remoting/testing';
import { connect } from 'amqplib';

const name = `container-lines-${Date.now()}`;
const lines = Array.from({ length: 250 }, (_, index) => `line ${index}`);

/** Reads from `source`, has `send` publish the lines, and checks that all of them were stored. */
async function storeLines(source: MessageSource, send: () => Promise<unknown>): Promise<void> {
  const stored: string[] = [];
  const insertRows = (rows: string[]): Promise<number> => Promise.resolve(stored.push(...rows));

  await using container = new SimpleMessageListenerContainer({
    source,
    converter: textConverter(),
    batchSize: 100,
    receiveTimeoutMs: 200,
    batchListener: (deliveries) => insertRows(deliveries.map(({ payload }) => payload)),
  });
  container.on('fault', (error) => console.warn(error.code, error.message));
  container.on('fatal', () => (process.exitCode = 1));
  await container.start({ signal: AbortSignal.timeout(30_000) });

  await send();
  while (stored.length < lines.length) await sleep(20);
  assert.deepEqual(stored.toSorted(), lines.toSorted());
  console.log(`Stored ${stored.length} lines.`);
}

async function onRabbitMQ(url: string): Promise<void> {
  const source = amqpSource({
    url,
    queues: [name],
    declare: (channel) => channel.assertQueue(name, { deadLetterExchange: 'dead-letters', expires: 60_000 }),
  });
  await storeLines(source, async () => {
    const connection = await connect(url);
    const channel = await connection.createConfirmChannel();
    for (const line of lines) channel.sendToQueue(name, Buffer.from(line));
    await channel.waitForConfirms();
    await connection.close();
  });
}

async function onRocketMQ(): Promise<void> {
  await using mock = process.env.NAMESRV_ADDR ? undefined : await MockCluster.start();
  const namesrvAddr = process.env.NAMESRV_ADDR ?? mock?.namesrvAddr;
  await using admin = new MQAdmin({ namesrvAddr });
  await admin.createTopic(name, { queues: 4 });
  await using producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr });
  await producer.start();
  const source = rocketMQSource({ consumerGroup: `${name}-store`, namesrvAddr, topics: [name] });
  await storeLines(source, () => producer.send(lines.map((body) => ({ topic: name, body }))));
}

void (process.env.AMQP_URL ? onRabbitMQ(process.env.AMQP_URL) : onRocketMQ());
