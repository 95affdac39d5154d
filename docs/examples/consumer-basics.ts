import assert from 'node:assert';
import { DefaultMQPushConsumer, type MessageExt } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';

const billed: string[] = [];
const textOf = (message: MessageExt): string => message.body.toString();

async function bill(order: string, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted();
  billed.push(await Promise.resolve(order));
}

async function startBilling(namesrvAddr: string): Promise<DefaultMQPushConsumer> {
  const consumer = new DefaultMQPushConsumer({ consumerGroup: 'billing', namesrvAddr });
  consumer.subscribe('orders', 'paid || refunded');
  consumer.registerMessageListener(async (messages, context) => {
    // Return normally to acknowledge the messages. Throw to have them retried.
    for (const message of messages) await bill(message.body.toString(), context.signal);
  });
  await consumer.start();
  process.once('SIGTERM', () => void consumer.shutdown()); // Finishes running calls, and commits.
  return consumer;
}

async function startImport(namesrvAddr: string): Promise<DefaultMQPushConsumer> {
  const consumer = new DefaultMQPushConsumer({ consumerGroup: 'import', namesrvAddr, consumeMessageBatchMaxSize: 100 });
  consumer.subscribe('orders', '*', (messages, context) => {
    for (const message of messages) {
      if (message.tags === undefined) context.deadLetter(message);
      else if (message.tags === 'new' && message.reconsumeTimes === 0) context.retry(message, { delayMs: 60_000 });
    }
    // Returning normally acknowledges the rest.
  });

  consumer.on('deadLettered', ({ message, reason }) => console.log(message.msgId, reason));
  consumer.on('fault', (error) => console.log(error.code, error.message));
  await consumer.start({ waitForCluster: true });
  const { ready, problems } = consumer.status();
  assert.deepStrictEqual({ ready, problems }, { ready: true, problems: [] });
  return consumer;
}

async function startSorting(namesrvAddr: string, paid: string[], open: string[]): Promise<DefaultMQPushConsumer> {
  const consumer = new DefaultMQPushConsumer({ consumerGroup: 'sorting', namesrvAddr });
  consumer.subscribe('orders', 'paid', (messages) => paid.push(...messages.map(textOf)));
  consumer.subscribe('orders', 'new || changed', (messages) => open.push(...messages.map(textOf)));
  await consumer.start();
  return consumer;
}

async function main(): Promise<void> {
  await using cluster = await MockCluster.start({ topics: { orders: 4 } });
  cluster.publish([
    { topic: 'orders', tags: 'paid', body: 'order-1' },
    { topic: 'orders', tags: 'new', body: 'order-2' },
    { topic: 'orders', body: 'order-3' },
  ]);

  await using billing = await startBilling(cluster.namesrvAddr);
  await cluster.waitForIdle(billing.consumerGroup);
  assert.deepStrictEqual(billed, ['order-1']);

  const sorted = { paid: [], open: [] };
  await using sorting = await startSorting(cluster.namesrvAddr, sorted.paid, sorted.open);
  await cluster.waitForIdle(sorting.consumerGroup);
  assert.deepStrictEqual(sorted, { paid: ['order-1'], open: ['order-2'] });

  await using importer = await startImport(cluster.namesrvAddr);
  await cluster.waitForIdle(importer.consumerGroup, { skipDelays: true });
  assert.deepStrictEqual(importer.status().counters, { consumed: 2, failed: 2, retried: 1, deadLettered: 1 });
}

void main();
