import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import { DefaultMQPushConsumer, type MessageExt, SimpleConsumer } from 'rocketmq-remoting';
import { openShop, type Shop, until } from './support/shop';

const rendered: string[] = [];

async function renderVideo(message: MessageExt, signal?: AbortSignal): Promise<void> {
  rendered.push(await sleep(100, message.body.toString(), { signal }));
}

async function startWorker(
  { consumerGroup, namesrvAddr, topic }: Shop,
  instanceName: string,
): Promise<DefaultMQPushConsumer> {
  const worker = new DefaultMQPushConsumer({
    consumerGroup,
    namesrvAddr,
    instanceName, // Needed only for several members in one process.
    consumeMode: 'POP',
    consumeConcurrency: 2, // It takes two jobs, and leaves the rest to the other members.
    consumeTimeoutMs: 60 * 60_000, // The longest job.
    drainTimeoutMs: 10 * 60_000, // How long shutdown() waits for running jobs.
  });
  worker.subscribe(topic, '*', async (messages, { signal }) => {
    for (const message of messages) await renderVideo(message, signal);
  });
  await worker.start();
  return worker;
}

async function receiveLoop({ consumerGroup, namesrvAddr, topic }: Shop, stopping: AbortSignal): Promise<void> {
  await using consumer = new SimpleConsumer({ consumerGroup, namesrvAddr });
  consumer.subscribe(topic);
  await consumer.start();
  while (!stopping.aborted) {
    for (const message of await consumer.receive({ maxMessages: 8, invisibleTimeMs: 30_000, timeoutMs: 1000 })) {
      try {
        await renderVideo(message);
      } catch {
        await consumer.changeInvisibleDuration(message, 10_000); // It comes back in 10 s.
        continue;
      }
      await consumer.ack(message);
    }
  }
}

async function main(): Promise<void> {
  await using shop = await openShop(0);
  const send = (count: number): Promise<unknown> =>
    Promise.all(
      Array.from({ length: count }, (_, index) => shop.producer.send({ topic: shop.topic, body: `job ${index}` })),
    );
  const workers = await Promise.all(['a', 'b', 'c'].map((name) => startWorker(shop, name)));
  await send(30);
  await until(() => rendered.length >= 30);
  await Promise.all(workers.map((worker) => worker.shutdown()));
  assert.ok(workers.every((worker) => worker.status().counters.consumed > 0));

  await send(3);
  const stop = new AbortController();
  await Promise.all([receiveLoop(shop, stop.signal), until(() => rendered.length >= 33).then(() => stop.abort())]);
  assert.strictEqual(rendered.length, 33);
}

void main();
