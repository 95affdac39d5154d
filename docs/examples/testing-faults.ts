import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { MockCluster, RequestCode, ResponseCode } from 'rocketmq-remoting/testing';

void test('no order is lost to a cut connection, a busy broker or a crash', async () => {
  await using cluster = await MockCluster.start({ topics: { orders: 1 } });
  await using consumer = new DefaultMQPushConsumer({ consumerGroup: 'billing', namesrvAddr: cluster.namesrvAddr });
  const billed = new Set<string>();
  consumer.subscribe('orders', '*', (messages) => {
    for (const message of messages) billed.add(message.body.toString());
  });
  await consumer.start();

  cluster.interceptOnce(RequestCode.PULL_MESSAGE, ({ socket }) => socket.destroy());
  cluster.interceptOnce(RequestCode.PULL_MESSAGE, ({ reply }) => reply({ code: ResponseCode.SYSTEM_BUSY }));
  const commits = cluster.intercept(RequestCode.UPDATE_CONSUMER_OFFSET, async ({ forward, delay }) => {
    await forward(); // the broker stores the offset now
    await delay(50); // and the client hears so later
  });

  cluster.publish({ topic: 'orders', body: 'order 1' });
  await cluster.waitForIdle('billing', { timeoutMs: 20_000 });
  assert.ok(commits.requests.some(({ ext }) => ext.topic === 'orders' && ext.commitOffset === '1'));

  await cluster.killServer('broker-a');
  await cluster.startServer('broker-a');
  cluster.publish({ topic: 'orders', body: 'order 2' });
  await cluster.waitForIdle('billing', { timeoutMs: 20_000 });
  assert.deepEqual([...billed], ['order 1', 'order 2']);
});
