import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

void test('an order that cannot be billed is retried, and then dead-lettered', async () => {
  await using cluster = await MockCluster.start({ topics: { orders: 4 } });
  await using consumer = new DefaultMQPushConsumer({ consumerGroup: 'billing', namesrvAddr: cluster.namesrvAddr });
  consumer.subscribe('orders', '*', () => Promise.reject(new Error('The card was declined.')));
  await consumer.start();

  cluster.publish({ topic: 'orders', body: 'order 1' });
  await cluster.waitForIdle('billing', { skipDelays: true }); // 16 retries, which take a real broker 4 h 46 min
  assert.equal(cluster.deadLetters('billing')[0]?.body.toString(), 'order 1');
});
