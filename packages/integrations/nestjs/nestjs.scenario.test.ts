import { Global, Inject, Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { DefaultMQProducer } from '../..';
import { until, useCluster } from '../../../scripts/scenario';
import { RocketMQHealthIndicator, RocketMQListener, RocketMQModule } from '.';

const cluster = useCluster();
const silent = { log() {}, warn() {}, error() {} };

test.concurrent('the methods of one group get their own topics and tags, and a throw is retried', async () => {
  const [orders, refunds] = await Promise.all([cluster.createTopic(), cluster.createTopic()]);
  const consumerGroup = cluster.newGroup();
  const calls = [];
  @Injectable()
  class Billing {
    @RocketMQListener({ topic: orders, consumerGroup, selector: 'paid' })
    paid(message) {
      calls.push(`paid ${message.body} ${message.reconsumeTimes}`);
      if (message.reconsumeTimes === 0) throw new Error('The card was declined.');
    }

    @RocketMQListener({ topic: orders, consumerGroup, selector: 'cancelled' })
    @RocketMQListener({ topic: refunds, consumerGroup })
    async refund(message) {
      calls.push(`refund ${message.body}`);
    }
  }
  const imports = [RocketMQModule.forRoot({ namesrvAddr: cluster.namesrvAddr })];
  const app = await Test.createTestingModule({ imports, providers: [Billing] })
    .setLogger(silent)
    .compile();
  await app.init();
  try {
    await until(() => app.get(RocketMQHealthIndicator).ready().rocketmq.status === 'up', 'the group to be ready');
    const producer = app.get(DefaultMQProducer);
    for (const tags of ['paid', 'cancelled', 'shipped']) await producer.send({ topic: orders, tags, body: tags });
    await producer.send({ topic: refunds, body: 'late' });
    await until(() => calls.length >= 4, 'four calls');
    expect(calls.sort()).toEqual(['paid paid 0', 'paid paid 1', 'refund cancelled', 'refund late']);
    expect(await cluster.members(consumerGroup)).toHaveLength(1);
  } finally {
    await app.close();
  }
});

test.concurrent('listeners start after every provider, and finish before any is destroyed', async () => {
  const [topic, audit] = await Promise.all([cluster.createTopic({ queues: 1 }), cluster.createTopic({ queues: 1 })]);
  const consumerGroup = cluster.newGroup();
  const events = [];
  const resource = (name) => ({
    provide: name,
    inject: [DefaultMQProducer],
    useFactory: (producer) => ({
      onModuleInit: () => producer.send({ topic: audit, body: 'hello' }),
      onApplicationBootstrap: async () =>
        events.push(`open with ${(await cluster.members(consumerGroup)).length} members`),
      onModuleDestroy: () => events.push('closed'),
      onApplicationShutdown: () => producer.send({ topic: audit, body: 'goodbye' }),
    }),
  });
  @Injectable()
  class Slow {
    constructor(@Inject(DefaultMQProducer) readonly producer) {}

    @RocketMQListener({ topic, consumerGroup })
    async handle(_message, { stopping }) {
      events.push('began');
      await until(() => stopping.aborted, 'the shutdown');
      await this.producer.send({ topic: audit, body: 'done' });
      events.push('finished');
    }
  }
  @Global()
  @Module({ providers: [resource('global')] })
  class Database {}
  @Module({ providers: [Slow, resource('beside')] })
  class Feature {}
  const app = await Test.createTestingModule({
    imports: [Database, RocketMQModule.forRoot({ namesrvAddr: cluster.namesrvAddr }), Feature],
    providers: [resource('root')],
  }).compile();
  await app.init();
  await app.get(DefaultMQProducer).send({ topic, body: '1' });
  await until(() => events.includes('began'), 'the call');
  await app.close();

  expect(events).toEqual([...Array(3).fill('open with 0 members'), 'began', 'finished', ...Array(3).fill('closed')]);
  expect(await cluster.committed(consumerGroup, topic)).toEqual([1]);
  expect(app.get(DefaultMQProducer).state).toBe('SHUTDOWN_ALREADY');
  await until(async () => (await cluster.messages(audit)).length === 7, 'the sends of the hooks and the listener');
});
