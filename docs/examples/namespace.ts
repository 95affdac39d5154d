import assert from 'node:assert/strict';
import { DefaultLitePullConsumer, DefaultMQProducer } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

async function main(): Promise<void> {
  await using mock = process.env.NAMESRV_ADDR ? undefined : await MockCluster.start();
  const namesrvAddr = mock?.namesrvAddr;
  const namespace = `staging-${Date.now()}`;

  await using producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr, namespace });
  await producer.start();
  await producer.send({ topic: 'orders', body: 'hello' });

  await using consumer = new DefaultLitePullConsumer({ consumerGroup: 'billing', namesrvAddr, namespace });
  consumer.subscribe('orders');
  await consumer.start();
  const [message] = await consumer.poll(20_000);
  assert.equal(message?.topic, 'orders');
  await consumer.commit();

  // Seen from outside the namespace, the topic has its full name.
  const outsider = new DefaultLitePullConsumer({ consumerGroup: 'audit', namesrvAddr });
  assert.ok((await outsider.fetchMessageQueues(`${namespace}%orders`)).length > 0);
}

void main();
