import assert from 'node:assert/strict';
import { DefaultMQProducer } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

async function main(): Promise<void> {
  await using mock = process.env.NAMESRV_ADDR ? undefined : await MockCluster.start();
  const namesrvAddr = mock?.namesrvAddr;
  const topic = `orders-${Date.now()}`;

  await using producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr });
  await producer.start();
  const result = await producer.send({
    topic,
    tags: 'paid',
    keys: ['order-1'],
    properties: { amount: 25 },
    json: { id: 1 },
  });
  console.log(result.msgId, result.messageQueue, result.queueOffset);
  assert.equal(result.sendStatus, 'SEND_OK');

  const steps = ['created', 'paid', 'shipped'];
  const inOrder = await Promise.all(steps.map((body) => producer.send({ topic, shardingKey: 'order-2', body })));
  const offsets = inOrder.map(({ queueOffset }) => queueOffset - (inOrder[0]?.queueOffset ?? 0));
  assert.deepEqual(offsets, [0, 1, 2]);

  const chosen = await producer.send({ topic, body: 'urgent' }, { selector: (queues) => queues[0] });
  assert.equal(chosen.messageQueue.queueId, 0);

  const batch = await producer.send([
    { topic, tags: 'debit', body: 'account 1' },
    { topic, tags: 'credit', body: 'account 2' },
  ]);
  assert.deepEqual(batch[0]?.messageQueue, batch[1]?.messageQueue);
}

void main();
