import assert from 'node:assert';
import { setTimeout as sleep } from 'node:timers/promises';
import { DefaultLitePullConsumer, type MessageExt } from 'rocketmq-remoting';
import { openShop, type Shop, until } from './support/shop';

const rendered: number[] = [];
const load = { now: 0, most: 0 };

async function render(message: MessageExt): Promise<void> {
  const order = Number(message.body.toString());
  load.most = Math.max(load.most, ++load.now);
  rendered.push(await sleep(order % 20, order));
  load.now--;
}

async function work({ consumerGroup, namesrvAddr, topic }: Shop, stopping: AbortSignal): Promise<void> {
  await using consumer = new DefaultLitePullConsumer({ consumerGroup, namesrvAddr, autoCommit: false });
  consumer.subscribe(topic);
  await consumer.start();
  let failed = false;
  const worker = async (): Promise<void> => {
    while (!stopping.aborted && !failed) {
      for (const message of await consumer.poll({ maxMessages: 1, timeoutMs: 1000 })) {
        await render(message);
        consumer.ack(message); // The offset waits for earlier messages that other workers still have.
      }
    }
  };
  await Promise.all(Array.from({ length: 8 }, worker)).catch((error: unknown) => {
    failed = true;
    throw error;
  });
}

async function main(): Promise<void> {
  await using shop = await openShop(100);
  const stop = new AbortController();
  await Promise.all([work(shop, stop.signal), until(() => rendered.length >= 100).then(() => stop.abort())]);
  assert.deepStrictEqual([rendered.length, new Set(rendered).size, load.most, await shop.lag()], [100, 100, 8, 0]);
}

void main();
