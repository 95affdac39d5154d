import assert from 'node:assert/strict';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { openShop, until } from './support/shop';

async function main(): Promise<void> {
  await using shop = await openShop(0);
  const { namesrvAddr, topic, consumerGroup, producer } = shop;
  const steps = new Map<string | undefined, string[]>();
  const apply = (order: string | undefined, step: string): unknown =>
    steps.set(order, [...(steps.get(order) ?? []), step]);

  await using orders = new DefaultMQPushConsumer({
    consumerGroup,
    namesrvAddr,
    consumeOrderly: true,
    orderingKey: (message) => message.shardingKey,
    consumeConcurrency: 500,
  });
  orders.subscribe(topic, '*', ([message]) => apply(message.shardingKey, message.body.toString()));
  await orders.start();

  for (const body of ['placed', 'paid', 'shipped']) {
    for (const shardingKey of ['order-1', 'order-2', 'order-3']) await producer.send({ topic, shardingKey, body });
  }
  await until(() => [...steps.values()].flat().length === 9);
  assert.deepEqual([...steps.values()], Array(3).fill(['placed', 'paid', 'shipped']));
}

void main();
