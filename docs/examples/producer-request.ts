import assert from 'node:assert/strict';
import { DefaultMQProducer, DefaultMQPushConsumer } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

async function main(): Promise<void> {
  await using cluster = await MockCluster.start({ topics: { prices: 1 } });
  const { namesrvAddr } = cluster;
  await using producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr });
  await using consumer = new DefaultMQPushConsumer({ consumerGroup: 'pricing', namesrvAddr });
  consumer.subscribe('prices', '*', async (requests) => {
    for (const request of requests) await producer.reply(request, { body: `${request.body.toString()} costs 25` });
  });
  await Promise.all([producer.start(), consumer.start()]);

  const reply = await producer.request({ topic: 'prices', body: 'tea' }, { timeoutMs: 10_000 });
  assert.equal(reply.body.toString(), 'tea costs 25');
}

void main();
