import { setTimeout as delay } from 'node:timers/promises';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';

async function main([namesrvAddr, topic, group]) {
  let consumed = 0;
  const create = (consumerGroup) => {
    const consumer = new DefaultMQPushConsumer({ consumerGroup, namesrvAddr });
    consumer.subscribe(topic, '*', () => consumed++);
    return consumer;
  };
  let failures = 0;
  for (let attempt = 0; attempt < 100; attempt++) {
    await create(`${group}-failing`)
      .start()
      .catch((error) => (failures += Number(error.message.includes('staged'))));
  }
  const consumer = create(group);
  await consumer.start();
  while (consumed === 0) await delay(10);
  await consumer.shutdown();
  await delay(1);
  await new Promise((resolve) => setImmediate(resolve));
  const left = process.getActiveResourcesInfo().filter((kind) => /TCP|Timeout/.test(kind));
  console.log(JSON.stringify({ failures, consumed, left }));
}

void main(process.argv.slice(2));
