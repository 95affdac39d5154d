import { inspect } from 'node:util';
import { Controller, Inject, Injectable, Module, Scope } from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { defer } from 'rxjs';
import { DefaultMQProducer } from '../..';
import { until } from '../../../scripts/scenario';
import { MockCluster } from '../../../test-broker';
import { RocketMQConsumers, RocketMQHealthIndicator, RocketMQListener, RocketMQModule } from '.';

const orders = { topic: 'orders', consumerGroup: 'billing' };
let cluster: MockCluster;
let running;
let logged: string[];

beforeEach(async () => {
  cluster = await MockCluster.start({ topics: { orders: 1 } });
  logged = [];
});
afterEach(async () => {
  await running?.close();
  running = undefined;
  await cluster.stop();
});

function build(metadata, options = {}) {
  const imports = [RocketMQModule.forRoot({ namesrvAddr: cluster.namesrvAddr, ...options })];
  const write = (...parts) => void logged.push(parts.filter(Boolean).join(' | '));
  return Test.createTestingModule({ imports, ...metadata }).setLogger({ log() {}, warn: write, error: write });
}

async function start(metadata, options = {}) {
  return (running = await (await build(metadata, options).compile()).init());
}

/** A provider with one method for each set of options, named `m0`, `m1` and so on. */
function listeners(handle, ...all) {
  class Listeners {}
  for (const [index, options] of all.entries()) {
    Listeners.prototype[`m${index}`] = handle;
    RocketMQListener(options)(Listeners.prototype, `m${index}`, { value: handle });
  }
  return Listeners;
}

async function deliver(...bodies) {
  cluster.publish(bodies.map((body) => ({ topic: 'orders', body })));
  await cluster.waitForIdle('billing', { skipDelays: true, timeoutMs: 30_000 });
}

test('forRootAsync takes its options from other providers, and onClient sees each client before it starts', async () => {
  @Module({ providers: [{ provide: 'address', useValue: cluster.namesrvAddr }], exports: ['address'] })
  class Settings {}
  const [clients, handle] = [[], jest.fn()];
  const onClient = (client) =>
    clients.push([client.producerGroup ?? client.consumerGroup, client.state ?? client.status().state]);
  const useFactory = async (namesrvAddr) => ({ namesrvAddr, producer: { producerGroup: 'shop' }, onClient });
  const imports = [RocketMQModule.forRootAsync({ imports: [Settings], inject: ['address'], useFactory })];
  await start({ imports, providers: [listeners(handle, orders)] });
  await deliver('1');
  expect(handle).toHaveBeenCalledTimes(1);
  expect(clients).toEqual([
    ['shop', 'CREATE_JUST'],
    ['billing', 'CREATE_JUST'],
  ]);
});

test.each([
  ['the module', {}, {}, 2],
  ['the decorator', { maxReconsumeTimes: 2 }, { maxReconsumeTimes: undefined }, 3],
  ['groups', { maxReconsumeTimes: 2 }, { maxReconsumeTimes: 3 }, 4],
])('an option from %s takes priority over those before it', async (_, own, billing, calls) => {
  const handle = jest.fn(() => 'RECONSUME_LATER');
  const options = { consumer: { maxReconsumeTimes: 1 }, groups: { billing } };
  await start({ providers: [listeners(handle, { ...orders, ...own })] }, options);
  await deliver('1');
  expect(handle).toHaveBeenCalledTimes(calls);
});

test('a batch method gets every message', async () => {
  const batches = [];
  const handle = (messages) => batches.push(messages.map(({ body }) => String(body)));
  await start({ providers: [listeners(handle, { ...orders, batch: true, consumeMessageBatchMaxSize: 10 })] });
  await deliver('1', '2', '3');
  expect(batches).toEqual([['1', '2', '3']]);
});

test.each([
  ['returned', (observable) => observable],
  ['promised', async (observable) => observable],
])('an Observable that is %s is run, and its error is a failure', async (_, give) => {
  const work = jest.fn().mockRejectedValueOnce(new Error('declined')).mockResolvedValue(undefined);
  await start({ providers: [listeners(() => give(defer(work)), orders)] });
  await deliver('1');
  expect(work).toHaveBeenCalledTimes(2);
});

test('a request-scoped provider is made for each message, which is its REQUEST', async () => {
  const seen = [];
  @Injectable({ scope: Scope.REQUEST })
  class Tenant {
    constructor(@Inject(REQUEST) readonly request) {}
  }
  @Controller()
  class Orders {
    constructor(@Inject(Tenant) readonly tenant) {}

    @RocketMQListener(orders)
    handle(message) {
      seen.push(`${message.body} ${this.tenant.request.body}`);
    }
  }
  await start({ providers: [Tenant], controllers: [Orders] });
  await deliver('1', '2');
  expect(seen.sort()).toEqual(['1 1', '2 2']);
});

test('inherited and wrapped methods are found, once, whatever tokens stand for their provider', async () => {
  const seen = [];
  const wrapped = (_target, _key, descriptor) => {
    const inner = descriptor.value;
    descriptor.value = function (...args) {
      seen.push('wrapper');
      return inner.apply(this, args);
    };
  };
  class Base {
    @wrapped
    @RocketMQListener(orders)
    handle() {
      seen.push(this.constructor.name);
    }
  }
  class Child extends Base {}
  const again = { provide: 'again', inject: [Child], useFactory: (child) => child };
  await start({ providers: [{ provide: 'alias', useExisting: Child }, Child, again] });
  await deliver('1');
  expect(seen).toEqual(['wrapper', 'Child']);
});

test.each([
  [[{ ...orders, selectorExpression: 'a' }], {}, /^Listeners.m0: .* no option "selectorExpression". Write selector/],
  [[{ topic: 'orders' }], {}, /^Listeners.m0: consumerGroup must be/],
  [[{ ...orders, consumeConcurrency: 0 }], { waitForCluster: true }, /^Listeners.m0: consumeConcurrency must be/],
  [[orders, { ...orders, selector: 'paid' }], {}, /^Listeners.m0, Listeners.m1: .*a message goes to one listener only/],
  [
    [
      { ...orders, consumeOrderly: true },
      { ...orders, topic: 'other', consumeOrderly: false },
    ],
    {},
    /Listeners.m0 and Listeners.m1 give the group "billing" different values of consumeOrderly/,
  ],
  [[orders], { consumer: { consumeMessageBatchMaxSize: 8 } }, /Listeners.m0 takes one message/],
  [[{ ...orders, batch: true }], {}, /needs consumeMessageBatchMaxSize/],
  [[orders], { groups: { biling: {} } }, /No @RocketMQListener has the group "biling". The groups are: "billing"/],
  [[orders], { producerGroup: 'shop' }, /Write producer: \{ producerGroup \}/],
])('the start is refused for %j with %j', async (all, options, message) => {
  await expect(async () => start({ providers: [listeners(() => {}, ...all)] }, options)).rejects.toThrow(message);
  expect(cluster.members('billing')).toEqual([]);
});

test('the decorator on a class, and a second import, are refused', async () => {
  expect(() => RocketMQListener(orders)(class {})).toThrow(/goes on a method/);
  const imports = [1, 2].map(() => RocketMQModule.forRoot({ namesrvAddr: cluster.namesrvAddr }));
  await expect(start({ imports })).rejects.toThrow(/imported more than once/);
});

test('when one group cannot start, the others and the producer are shut down', async () => {
  await using other = await MockCluster.start();
  await other.stopServer('namesrv');
  const providers = [listeners(() => {}, orders, { ...orders, consumerGroup: 'far', namesrvAddr: other.namesrvAddr })];
  const app = await build({ providers }).compile();
  await expect(app.init()).rejects.toMatchObject({ retriable: true });
  expect(app.get(RocketMQConsumers).get('billing').status().state).toBe('SHUTDOWN_ALREADY');
  expect(app.get(DefaultMQProducer).state).toBe('SHUTDOWN_ALREADY');
});

test('with waitForCluster the application starts at once, live and not ready, and catches up', async () => {
  await cluster.stopServer('namesrv');
  const app = await start({ providers: [listeners(() => {}, orders)] }, { waitForCluster: true });
  const health = app.get(RocketMQHealthIndicator);
  expect({ ...health.live('live'), ...health.ready('ready') }).toMatchObject({
    live: { status: 'up' },
    ready: { status: 'down', groups: { billing: { status: 'down' } } },
  });
  await cluster.startServer('namesrv');
  await until(() => health.ready().rocketmq.status === 'up', 'the group to be ready');
});

test('a shutdown ends the wait for the cluster, and reports no failed start', async () => {
  await cluster.stopServer('namesrv');
  const app = await start({ providers: [listeners(() => {}, orders)] }, { waitForCluster: true });
  await app.close();
  expect(app.get(RocketMQHealthIndicator).live().rocketmq.status).toBe('down');
  expect(logged.join()).not.toContain('could not start');
});

test('consume: false joins no group, and a stub can stand in for the producer', async () => {
  const builder = build({ providers: [listeners(() => {}, orders)] }, { consume: false });
  running = await (
    await builder
      .overrideProvider(DefaultMQProducer)
      .useValue({ send() {} })
      .compile()
  ).init();
  expect(cluster.members('billing')).toEqual([]);
  expect(() => running.get(RocketMQConsumers).get('billing')).toThrow(/consume: false/);
});

test("warnings go to Nest's logger in one line, and neither a body nor a secret is shown", async () => {
  const fail = ({ body }) => Promise.reject(new TypeError(`Cannot bill ${body}`));
  const credentials = { accessKey: 'shop', secretKey: 'very-secret' };
  const app = await start({ providers: [listeners(fail, { ...orders, maxReconsumeTimes: 0 })] }, { credentials });
  await deliver('card-4111');
  expect(logged).toContainEqual(expect.stringMatching(/^A listener failed\..*errorType: 'TypeError'.* \| RocketMQ$/));
  expect(logged.join() + inspect(app.get(RocketMQConsumers), { depth: 9 })).not.toMatch(/card-4111|very-secret/);
});
