import assert from 'node:assert';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fastify, type FastifyInstance } from 'fastify';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { openShop, until } from './support/shop';

function createService(consumer: DefaultMQPushConsumer): FastifyInstance {
  const app = fastify();
  for (const probe of ['live', 'ready'] as const) {
    app.get(`/health/${probe}`, (_request, reply) => {
      const status = consumer.status();
      return reply.code(status[probe] ? 200 : 503).send({ problems: status.problems.map(({ code }) => code) });
    });
  }
  app.addHook('onClose', () => consumer.shutdown()); // Finishes, commits and hands over.
  process.once('SIGTERM', () => void app.close());
  return app;
}

async function main(): Promise<void> {
  await using shop = await openShop(1);
  const consumer = new DefaultMQPushConsumer({ consumerGroup: shop.consumerGroup, namesrvAddr: shop.namesrvAddr });
  const steps: string[] = [];
  consumer.subscribe(shop.topic, '*', async () => {
    steps.push('began');
    await once(process, 'SIGTERM');
    steps.push(await sleep(100, 'ended'));
  });

  const app = createService(consumer);
  const url = await app.listen({ host: '127.0.0.1', port: 0 });
  const probes = (): Promise<number[]> =>
    Promise.all(['live', 'ready'].map(async (probe) => (await fetch(`${url}/health/${probe}`)).status));
  assert.deepStrictEqual(await probes(), [200, 503]);
  await consumer.start({ waitForCluster: true });
  assert.deepStrictEqual(await probes(), [200, 200]);

  await until(() => steps.length > 0);
  process.kill(process.pid, 'SIGTERM');
  await until(async () => (await shop.lag()) === 0);
  assert.deepStrictEqual([steps, consumer.status().state], [['began', 'ended'], 'SHUTDOWN_ALREADY']);
}

void main();
