import assert from 'node:assert/strict';
import { DefaultMQPushConsumer, type MessageExt } from 'rocketmq-remoting';
import { jsonConverter, rocketMQSource, SimpleMessageListenerContainer } from 'rocketmq-remoting/container';
import { z } from 'zod';
import { openShop, until } from './support/shop';

const Order = z.object({ id: z.coerce.bigint(), amount: z.number().positive() });

async function main(): Promise<void> {
  await using shop = await openShop(0);
  const { consumerGroup, namesrvAddr, producer, topic } = shop;
  const billed: bigint[] = [];
  const bill = (id: bigint): number => billed.push(id);

  await producer.send({ topic, tags: 'paid', json: { id: 1876543210987654321n, amount: 25 } });

  const received: MessageExt[] = [];
  await using consumer = new DefaultMQPushConsumer({ consumerGroup, namesrvAddr });
  consumer.subscribe(topic, '*', (messages) => {
    for (const message of messages) bill(message.json(Order).id); // Always a bigint.
    received.push(...messages);
  });
  await consumer.start();

  await using container = new SimpleMessageListenerContainer({
    source: rocketMQSource({ consumerGroup: `${consumerGroup}-2`, namesrvAddr, topics: topic }),
    converter: jsonConverter(Order),
    listener: ({ payload }) => bill(payload.id),
  });
  await container.start();
  await until(() => billed.length === 2);
  assert.deepEqual(billed, [1876543210987654321n, 1876543210987654321n]);

  const [message] = received;
  assert.ok(message);
  const order = message.json<{ id: number | bigint; amount: number }>();
  assert.equal(order.id, 1876543210987654321n);

  const auditTopic = topic; // So that the listeners above get the copies.
  await producer.send(message.copyTo(auditTopic));
  await producer.send({ ...message.copyTo(auditTopic), tags: 'checked' });
  await until(() => received.length === 3);
  assert.deepEqual(received.map(({ tags }) => tags).sort(), ['checked', 'paid', 'paid']);
}

void main();
