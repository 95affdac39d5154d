import { DefaultMQProducer, DefaultMQPushConsumer } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

async function main(): Promise<void> {
  // A real cluster if NAMESRV_ADDR is set, and otherwise the bundled mock.
  await using mock = process.env.NAMESRV_ADDR ? undefined : await MockCluster.start();
  const namesrvAddr = mock?.namesrvAddr;

  await using producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr });
  await producer.start();
  const run = Date.now();
  const topic = `quick-start-${run}`;
  for (const order of ['order-1', 'order-2', 'order-3']) {
    await producer.send({ topic, tags: 'paid', keys: [order], body: `bill ${order}` });
    console.log(`sent ${order}`);
  }

  await using consumer = new DefaultMQPushConsumer({ consumerGroup: `billing-${run}`, namesrvAddr });
  consumer.subscribe(topic, 'paid');
  const billed = new Set<string>();
  const allBilled = new Promise<void>((resolve) => {
    consumer.registerMessageListener((messages, context) => {
      for (const message of messages) {
        const text = message.body.toString();
        if (message.keys.includes('order-2') && message.reconsumeTimes === 0) {
          console.log(`could not ${text}; it will come back in a second`);
          context.retry(message, { delayMs: 1000 }); // Throwing also has it retried, after 10 s the first time.
          continue;
        }
        console.log(`did ${text}, on attempt ${message.reconsumeTimes + 1}`);
        if (billed.add(text).size === 3) resolve();
      }
    });
  });
  await consumer.start();
  await allBilled;
}

void main().then(() => console.log('done'));
