import assert from 'node:assert/strict';
import { once } from 'node:events';
import { DefaultMQProducer, MQAdmin } from 'rocketmq-remoting';
import {
  jsonConverter,
  RejectAndDontRequeueError,
  rocketMQSource,
  SimpleMessageListenerContainer,
} from 'rocketmq-remoting/container';
import { MockCluster } from 'rocketmq-remoting/testing';

interface Order {
  id: number | bigint;
  amount: number;
}

async function main(): Promise<void> {
  await using mock = process.env.NAMESRV_ADDR ? undefined : await MockCluster.start();
  const namesrvAddr = process.env.NAMESRV_ADDR ?? mock?.namesrvAddr;
  const topic = `container-orders-${Date.now()}`;
  const consumerGroup = `${topic}-billing`;
  await using admin = new MQAdmin({ namesrvAddr });
  await admin.createTopic(topic, { queues: 4 });

  const outcomes: string[] = [];
  const progress = new EventTarget();
  const note = (outcome: string): void => {
    if (outcomes.push(outcome) === 3) progress.dispatchEvent(new Event('done'));
  };
  const done = once(progress, 'done');
  const bill = (order: Order): Promise<void> => Promise.resolve(`billed ${order.id}`).then(note);

  const container = new SimpleMessageListenerContainer({
    source: rocketMQSource({ consumerGroup, namesrvAddr, topics: [topic] }),
    converter: jsonConverter<Order>(),
    concurrentConsumers: 4,
    listener: async ({ payload }) => {
      if (payload.amount < 0) throw new RejectAndDontRequeueError('The amount is negative.');
      await bill(payload);
    },
    retry: { maxAttempts: 5, backoffMs: 1000 },
    errorHandler: (error) => note(`failed: ${(error.cause as Error).name}`),
  });
  await container.start();

  await using producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr });
  await producer.start();
  const bodies = ['{"id":9007199254740993,"amount":5}', '{"id":2,"amount":-1}', 'not JSON'];
  await producer.send(bodies.map((body) => ({ topic, body })));
  await done;
  await container.stop();

  console.log(outcomes.sort().join('\n'));
  assert.deepEqual(outcomes, [
    'billed 9007199254740993',
    'failed: MessageConversionError',
    'failed: RejectAndDontRequeueError',
  ]);
}

void main();
