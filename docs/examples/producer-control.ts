import assert from 'node:assert/strict';
import { DefaultMQProducer } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

async function main(): Promise<void> {
  await using cluster = await MockCluster.start({ recallMessageEnable: true });
  const { namesrvAddr } = cluster;
  await using producer = new DefaultMQProducer({
    producerGroup: 'shop',
    namesrvAddr,
    aroundSend: (messages, next) =>
      next(messages.map((message) => ({ ...message, properties: { ...message.properties, service: 'shop' } }))),
  });
  await producer.start();

  const { recallHandle } = await producer.send({ topic: 'timeouts', body: 'order 1', delayMs: 30 * 60_000 });
  assert.equal(cluster.delayedMessages('timeouts')[0]?.message.properties.service, 'shop');
  await producer.recall(recallHandle);
  assert.deepEqual(cluster.delayedMessages('timeouts'), []);

  const rows = Array.from({ length: 1000 }, (_, index) => `row ${index}`);
  const failures: unknown[] = [];
  for (const body of rows) {
    await producer.waitForRoom();
    producer.send({ topic: 'rows', body }).catch((error: unknown) => failures.push(error));
  }
  await producer.shutdown();
  assert.deepEqual({ failures, stored: cluster.messages('rows').length }, { failures: [], stored: 1000 });
}

void main();
