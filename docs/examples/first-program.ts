import { DefaultMQProducer, DefaultMQPushConsumer } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

async function main(): Promise<void> {
  const cluster = await MockCluster.start({ topics: { orders: 4 } });
  const { namesrvAddr } = cluster; // For a real cluster: '127.0.0.1:9876'

  const consumer = new DefaultMQPushConsumer({ consumerGroup: 'billing', namesrvAddr });
  consumer.subscribe('orders', 'paid', (messages) => {
    // Return normally to acknowledge the messages. Throw to have them retried.
    for (const message of messages) console.log(message.body.toString());
  });
  await consumer.start();

  const producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr });
  await producer.start();
  await producer.send({ topic: 'orders', tags: 'paid', body: 'order 1' });

  await cluster.waitForIdle('billing');
  await Promise.all([producer.shutdown(), consumer.shutdown()]);
  await cluster.stop();
}

void main();
