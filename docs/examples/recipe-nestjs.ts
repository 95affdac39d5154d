/* eslint-disable @typescript-eslint/no-extraneous-class -- a Nest module is an empty class */
import 'reflect-metadata';
import assert from 'node:assert';
import { Injectable, Module, type OnApplicationBootstrap, type OnModuleDestroy } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { openShop, until } from './support/shop';

@Injectable()
class BillingService {
  readonly billed: string[] = [];

  async bill(order: string): Promise<void> {
    this.billed.push(await Promise.resolve(order));
  }
}

async function main(): Promise<void> {
  await using shop = await openShop(3);
  const { consumerGroup, namesrvAddr, topic } = shop;

  class OrdersConsumer implements OnApplicationBootstrap, OnModuleDestroy {
    readonly consumer = new DefaultMQPushConsumer({ consumerGroup, namesrvAddr });

    constructor(billing: BillingService) {
      this.consumer.subscribe(topic, '*', ([message]) => billing.bill(message.body.toString()));
    }

    onApplicationBootstrap(): Promise<void> {
      return this.consumer.start();
    }

    onModuleDestroy(): Promise<void> {
      return this.consumer.shutdown();
    }
  }

  const ordersConsumer = {
    provide: OrdersConsumer,
    inject: [BillingService],
    useFactory: (billing: BillingService) => new OrdersConsumer(billing),
  };

  @Module({ providers: [BillingService, ordersConsumer] })
  class AppModule {}

  const app = await NestFactory.createApplicationContext(AppModule);
  app.enableShutdownHooks(); // Without this, SIGTERM skips onModuleDestroy.

  const { billed } = app.get(BillingService);
  await until(() => billed.length >= 3);
  await app.close();
  assert.deepStrictEqual([billed.sort(), await shop.lag()], [['1', '2', '3'], 0]);
  assert.strictEqual(app.get(OrdersConsumer).consumer.status().state, 'SHUTDOWN_ALREADY');
}

void main();
