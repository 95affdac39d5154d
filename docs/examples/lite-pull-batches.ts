import assert from 'node:assert';
import { Readable, Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { DefaultLitePullConsumer, type MessageExt } from 'rocketmq-remoting';
import { openShop, type Shop, until } from './support/shop';

const inserts: string[][] = [];

async function insertRows(rows: string[]): Promise<void> {
  inserts.push(await Promise.resolve(rows));
}

async function load({ consumerGroup, namesrvAddr, topic }: Shop, stopping: AbortSignal): Promise<void> {
  await using consumer = new DefaultLitePullConsumer({ consumerGroup, namesrvAddr });
  consumer.subscribe(topic);
  await consumer.start();
  while (!stopping.aborted) {
    // 500 messages, or what there is after a second. Polling again says that the last batch is done.
    const messages = await consumer.poll({ minMessages: 500, timeoutMs: 1000 });
    if (messages.length > 0) await insertRows(messages.map((message) => message.body.toString()));
  }
  await consumer.commit(); // The last batch is done too. If insertRows throws, this is skipped and it comes again.
}

async function loop({ consumerGroup, namesrvAddr, topic }: Shop, stopping: AbortSignal): Promise<void> {
  await using consumer = new DefaultLitePullConsumer({ consumerGroup, namesrvAddr, autoCommit: false });
  consumer.subscribe(topic);
  await consumer.start();
  stopping.addEventListener('abort', () => void consumer.shutdown()); // Ends the loop, and waits for the last ack.
  for await (const message of consumer) {
    await insertRows([message.body.toString()]);
    consumer.ack(message);
  }
}

async function stream({ consumerGroup, namesrvAddr, topic }: Shop, stopping: AbortSignal): Promise<void> {
  await using consumer = new DefaultLitePullConsumer({ consumerGroup, namesrvAddr, autoCommit: false });
  consumer.subscribe(topic);
  await consumer.start();
  const sink = new Writable({
    objectMode: true,
    writev(chunks, done) {
      const messages = chunks.map(({ chunk }) => chunk as MessageExt);
      insertRows(messages.map((message) => message.body.toString()))
        .then(() => consumer.commit(messages))
        .then(() => done(), done);
    },
  });
  stopping.addEventListener('abort', () => void consumer.shutdown()); // Ends the stream, and waits for its commits.
  await pipeline(Readable.from(consumer), sink);
}

async function main(): Promise<void> {
  for (const run of [load, loop, stream]) {
    await using shop = await openShop(1000);
    const stop = new AbortController();
    await Promise.all([run(shop, stop.signal), until(() => inserts.flat().length >= 1000).then(() => stop.abort())]);
    const rows = inserts.splice(0).flat();
    assert.deepStrictEqual([rows.length, new Set(rows).size, await shop.lag()], [1000, 1000, 0]);
  }
}

void main();
