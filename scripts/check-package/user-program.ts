// A user's program. The check copies it beside the installed package, and compiles it for each way of loading that.
import { deepStrictEqual } from 'node:assert';
import { DefaultLitePullConsumer, DefaultMQProducer, DefaultMQPushConsumer } from 'rocketmq-remoting';
import { jsonConverter, rocketMQSource, SimpleMessageListenerContainer } from 'rocketmq-remoting/container';
import { MockCluster } from 'rocketmq-remoting/testing';

const ZSTD_FLAGS = 0x201;
/** One zstd frame with the text "1". */
const ZSTD_BODY = Buffer.from('28b52ffd200109000031', 'hex');

/**
 * Consumes in all three ways, and so loads every library that is loaded late.
 * @param compressType what the producer compresses with
 */
export async function consume(compressType: 'ZSTD' | 'LZ4'): Promise<string[]> {
  const cluster = await MockCluster.start({ topics: { orders: 1 } });
  const { namesrvAddr } = cluster;
  cluster.publish([{ topic: 'orders', body: ZSTD_BODY, sysFlag: ZSTD_FLAGS }]);
  const producer = new DefaultMQProducer({ producerGroup: 'shop', namesrvAddr, compressType });
  await producer.start();
  await producer.send({ topic: 'orders', body: '2'.padEnd(10_000) });

  const pushed: string[] = [];
  const push = new DefaultMQPushConsumer({ consumerGroup: 'push', namesrvAddr });
  push.subscribe('orders', '*', ([message]) => pushed.push(message.body.toString().trim()));
  // A warning is what loads the default logger.
  push.subscribe('missing', '*', () => undefined);
  await push.start();

  const puller = new DefaultLitePullConsumer({ consumerGroup: 'pull', namesrvAddr });
  puller.subscribe('orders');
  await puller.start();
  const polled = await puller.poll({ minMessages: 2, timeoutMs: 30_000 });
  await puller.commit();

  const payloads: number[] = [];
  const container = new SimpleMessageListenerContainer<number>({
    source: rocketMQSource({ consumerGroup: 'container', namesrvAddr, topics: ['orders'] }),
    converter: jsonConverter(),
    listener: ({ payload }) => void payloads.push(payload),
  });
  await container.start();

  for (const group of ['push', 'container']) await cluster.waitForIdle(group, { timeoutMs: 30_000 });
  await Promise.all([producer.shutdown(), push.shutdown(), puller.shutdown(), container.stop()]);
  await cluster.stop();
  const results = [pushed.join(), polled.map(({ body }) => body.toString().trim()).join(), payloads.join()];
  deepStrictEqual(results, ['1,2', '1,2', '1,2']);
  return results;
}
