// A user's NestJS service, compiled as Nest's template compiles it. It prints what happened, in order.
/* eslint-disable @typescript-eslint/no-extraneous-class -- a Nest module is an empty class */
import 'reflect-metadata';
import { once } from 'node:events';
import { Global, Injectable, Logger, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { type ConsumeContext, DefaultMQProducer, type MessageExt } from 'rocketmq-remoting';
import { RocketMQListener, RocketMQModule } from 'rocketmq-remoting/nestjs';
import { instrument } from 'rocketmq-remoting/opentelemetry';
import { MockCluster } from 'rocketmq-remoting/testing';

const called = new EventTarget();

@Injectable()
class Database {
  constructor(private readonly producer: DefaultMQProducer) {}

  onModuleDestroy(): void {
    console.log('closed');
  }

  async onApplicationShutdown(): Promise<void> {
    console.log((await this.producer.send({ topic: 'orders', body: 'last' })).sendStatus);
  }
}

@Global()
@Module({ providers: [Database] })
class DatabaseModule {}

@Injectable()
class Billing {
  @RocketMQListener({ topic: 'orders', consumerGroup: 'billing' })
  async onOrder(message: MessageExt, { stopping }: ConsumeContext): Promise<void> {
    called.dispatchEvent(new Event('call'));
    await once(stopping, 'abort');
    console.log(message.body.toString());
  }

  onModuleDestroy(): void {
    console.log('destroyed');
  }
}

async function main(): Promise<void> {
  const cluster = await MockCluster.start({ topics: { orders: 1 } });
  @Module({
    imports: [DatabaseModule, RocketMQModule.forRoot({ namesrvAddr: cluster.namesrvAddr, onClient: instrument })],
    providers: [Billing],
  })
  class AppModule {}
  Logger.overrideLogger(['error']);
  const app = await NestFactory.createApplicationContext(AppModule);
  await Promise.all([once(called, 'call'), app.get(DefaultMQProducer).send({ topic: 'orders', body: 'billed' })]);
  await app.close();
  await cluster.stop();
}

void main();
