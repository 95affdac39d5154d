import assert from 'node:assert/strict';
import { DefaultMQPushConsumer, MemoryOffsetStore } from 'rocketmq-remoting';
import { openShop, until } from './support/shop';

async function main(): Promise<void> {
  await using shop = await openShop(0);
  const { namesrvAddr, topic, consumerGroup, producer } = shop;

  const steps: string[] = [];
  await using ledger = new DefaultMQPushConsumer({ consumerGroup, namesrvAddr, consumeOrderly: true });
  ledger.subscribe(topic, '*', (messages) => {
    for (const message of messages) {
      const step = message.body.toString();
      steps.push(step);
      if (step === 'paid' && message.reconsumeTimes === 0) throw new Error('Not yet.'); // "shipped" waits.
    }
  });
  await ledger.start();

  const cached: string[] = [];
  await using cache = new DefaultMQPushConsumer({
    consumerGroup: `${consumerGroup}-cache`,
    namesrvAddr,
    messageModel: 'BROADCASTING',
    offsetStore: new MemoryOffsetStore(), // Without this, offsets are kept in a local file.
  });
  cache.subscribe(topic, '*', (messages) => cached.push(...messages.map(({ body }) => body.toString())));
  await cache.start();

  cache.pause(topic);
  for (const body of ['placed', 'paid', 'shipped']) await producer.send({ topic, shardingKey: 'order-1', body });
  await until(() => steps.includes('shipped'));
  assert.deepEqual(steps, ['placed', 'paid', 'paid', 'shipped']);
  assert.equal(cached.length, 0);

  cache.resume(topic);
  await until(() => cached.length === 3);
}

void main();
