import assert from 'node:assert/strict';
import { test } from 'node:test';
import { DefaultMQProducer, DefaultMQPushConsumer } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

void test('a reminder arrives after two hours, and not before', async () => {
  await using cluster = await MockCluster.start({ topics: { reminders: 1 } });
  const { namesrvAddr } = cluster;
  await using producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr });
  await using consumer = new DefaultMQPushConsumer({ consumerGroup: 'mailer', namesrvAddr });
  const mailed: string[] = [];
  consumer.subscribe('reminders', '*', (messages) => {
    for (const message of messages) mailed.push(message.body.toString());
  });
  await Promise.all([producer.start(), consumer.start()]);

  await producer.send({ topic: 'reminders', body: 'pay order 1', delayLevel: 18 });
  await cluster.waitForIdle('mailer');
  assert.equal(mailed.length, 0);

  cluster.advanceTime(2 * 60 * 60 * 1000);
  await cluster.waitForIdle('mailer');
  assert.deepEqual(mailed, ['pay order 1']);
});
