/* eslint-disable @typescript-eslint/no-extraneous-class -- a Nest module is an empty class */
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Inject, Injectable, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { DefaultMQProducer, type MessageExt } from 'rocketmq-remoting';
import { RocketMQHealthIndicator, RocketMQListener, RocketMQModule } from 'rocketmq-remoting/nestjs';
import { MockCluster } from 'rocketmq-remoting/testing';

@Injectable()
class Billing {
  constructor(@Inject(DefaultMQProducer) private readonly producer: DefaultMQProducer) {}

  @RocketMQListener({ topic: 'orders', consumerGroup: 'billing', selector: 'paid' })
  async onPaid(message: MessageExt): Promise<void> {
    await this.producer.send({ topic: 'invoices', body: `invoice for ${message.body.toString()}` });
  }

  @RocketMQListener({ topic: 'orders', consumerGroup: 'billing', selector: 'refunded' })
  async onRefunded(message: MessageExt): Promise<void> {
    await this.producer.send({ topic: 'invoices', body: `credit note for ${message.body.toString()}` });
  }
}

@Module({
  imports: [RocketMQModule.forRoot({ producer: { producerGroup: 'billing' } })], // Connects to NAMESRV_ADDR.
  providers: [Billing],
})
class AppModule {}

void test('a paid order gets an invoice', async () => {
  await using cluster = await MockCluster.start({ topics: { orders: 1, invoices: 1 } });
  process.env.NAMESRV_ADDR = cluster.namesrvAddr;
  const app = await Test.createTestingModule({ imports: [AppModule] }).compile();
  await app.init();

  cluster.publish({ topic: 'orders', tags: 'paid', body: 'order 1' });
  await cluster.waitForIdle('billing');
  await app.close();
  assert.equal(cluster.messages('invoices')[0]?.body.toString(), 'invoice for order 1');
});

void test('the options can come from another provider', async () => {
  await using cluster = await MockCluster.start({ topics: { orders: 1 } });
  class Settings {
    readonly nameServers = cluster.namesrvAddr;
    readonly workers = 4;
  }
  @Module({ providers: [Settings], exports: [Settings] })
  class SettingsModule {}

  const rocketMQ = RocketMQModule.forRootAsync({
    imports: [SettingsModule],
    inject: [Settings],
    useFactory: (settings: Settings) => ({
      namesrvAddr: settings.nameServers,
      groups: { billing: { consumeConcurrency: settings.workers } },
    }),
  });
  const app = await Test.createTestingModule({ imports: [rocketMQ], providers: [Billing] }).compile();
  await app.init();
  const health = app.get(RocketMQHealthIndicator).ready();
  await app.close();
  assert.deepEqual(health, { rocketmq: { status: 'up', groups: { billing: { status: 'up', problems: [] } } } });
});
