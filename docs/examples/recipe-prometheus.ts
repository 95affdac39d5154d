import assert from 'node:assert';
import { Counter, Gauge, Histogram, register } from 'prom-client';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { openShop, until } from './support/shop';

async function main(): Promise<void> {
  await using shop = await openShop(5);
  const { consumerGroup, namesrvAddr } = shop;

  const duration = new Histogram({ name: 'rocketmq_listener_seconds', help: 'Listener time', labelNames: ['topic'] });
  await using consumer = new DefaultMQPushConsumer({
    consumerGroup,
    namesrvAddr,
    aroundConsume: ([{ topic }], next) => {
      const end = duration.startTimer({ topic });
      return next().finally(() => end());
    },
  });
  new Counter({
    name: 'rocketmq_messages_total',
    help: 'Messages by outcome',
    labelNames: ['outcome'],
    collect() {
      this.reset();
      for (const [outcome, count] of Object.entries(consumer.status().counters)) this.inc({ outcome }, count);
    },
  });
  new Gauge({
    name: 'rocketmq_lag_messages',
    help: 'Messages not yet consumed',
    labelNames: ['topic', 'brokerName', 'queueId'],
    collect() {
      this.reset(); // Drops the queues that have gone to other members.
      for (const { topic, brokerName, queueId, lag } of consumer.status().queues)
        if (lag !== null) this.set({ topic, brokerName, queueId }, lag);
    },
  });

  consumer.subscribe(shop.topic, '*', () => undefined);
  await consumer.start();
  await until(async () => (await shop.lag()) === 0);
  const text = await register.metrics();
  assert.match(text, /^rocketmq_messages_total\{outcome="consumed"\} 5$/m);
  assert.match(text, /^rocketmq_listener_seconds_count\{topic="orders-.*"\} 5$/m);
  assert.match(text, /^rocketmq_lag_messages\{topic="orders-.*queueId="1"\} 0$/m);
}

void main();
