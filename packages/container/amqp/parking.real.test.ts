import { spawn } from 'node:child_process';
import { once } from 'node:events';
import path from 'node:path';
import { jsonConverter, RejectAndDontRequeueError } from '..';
import { eventually, gate, numbers, sorted, startContainer } from '../container.fixture';
import { amqpSource } from '.';
import { describeEachRabbitMQ, useRabbitMQ } from './rabbitmq.fixture';

const fail = () => {
  throw new Error('The database is down.');
};

describeEachRabbitMQ('parking on RabbitMQ %s', (version) => {
  const accounts = [{ user: 'reader', password: 'reader', vhost: '/', configure: '^$' }];
  const { rabbit, onChannel, newStage, startRelay } = useRabbitMQ({ version, accounts });
  const quick = { requeueDelayMs: 10, maxRequeueDelayMs: 10 };
  const codesOf = (container) => [...new Set(container.events.flatMap(({ error }) => error?.code ?? []))];

  /** A quorum queue with no dead-letter exchange. Without `limit`, RabbitMQ 4's queue and source are at their defaults. */
  async function newQueue(bodies, { limit = version === 'debian' ? 20 : undefined, args = {} } = {}) {
    const stage = await newStage({ type: 'quorum', args: { 'x-delivery-limit': limit, ...args } });
    await stage.publish(bodies);
    const options = { ...stage.sourceOptions, deliveryLimit: limit };
    return { ...withParked(stage), options, sourceWith: (more) => amqpSource({ ...options, ...more }) };
  }

  function withParked(stage) {
    const parkedQueue = `${stage.queues[0]}.parked`;
    const copies = [];
    const parkedCopies = () =>
      onChannel(async (channel) => {
        channel.on('error', () => {});
        for (let got; (got = await channel.get(parkedQueue, { noAck: true }));) copies.push(got);
        return copies;
      });
    const parked = async () => sorted((await parkedCopies()).map(({ content }) => String(content)));
    return { ...stage, parkedQueue, parkedCopies, parked };
  }

  const expectParked = (stage, bodies) => eventually(async () => expect(await stage.parked()).toEqual(bodies));
  const expectBacklog = (stage, count) => eventually(async () => expect(await stage.backlog()).toBe(count));

  test.concurrent('a listener that keeps failing has its messages parked, once each', async () => {
    const stage = await newQueue(numbers(100));
    let calls = 0;
    await using container = await startContainer({ source: stage.sourceWith(quick), listener: () => fail(calls++) });
    await expectParked(stage, numbers(100));
    await container.stop();
    expect({ calls, codes: codesOf(container) }).toEqual({ calls: 1200, codes: ['MESSAGE_PARKED'] });
    await expectBacklog(stage, 0);
  });

  test.concurrent('with parking off, the broker discards them', async () => {
    const stage = await newQueue(['a']);
    let calls = 0;
    const source = stage.sourceWith({ ...quick, parking: false });
    await using container = await startContainer({ source, listener: () => fail(calls++) });
    await eventually(() => expect(calls).toBe(21));
    await container.stop();
    await expectBacklog(stage, 0);
    await expect(stage.parked()).rejects.toThrow(/NOT_FOUND/);
  });

  test.concurrent('a queue without a limit parks nothing', async () => {
    const stage = await newStage({ type: 'quorum', args: version === 'debian' ? {} : { 'x-delivery-limit': -1 } });
    const deliveryLimit = version === 'debian' ? undefined : Infinity;
    const attempts = [];
    await using _ = await startContainer({
      source: amqpSource({ ...stage.sourceOptions, ...quick, deliveryLimit }),
      listener: ({ attempt }) => attempts.push(attempt) < 25 && fail(),
    });
    await stage.publish(['a']);
    await eventually(() => expect(attempts).toEqual(numbers(25, 1).map(Number)));
  });

  test.concurrent('the requeue delay doubles', async () => {
    const stage = await newQueue(['a']);
    const times = [];
    const listener = () => times.push(performance.now()) < 6 && fail();
    await using _ = await startContainer({ source: stage.sourceWith({ requeueDelayMs: 100 }), listener });
    await eventually(() => expect(times).toHaveLength(6));
    for (const [index, ms] of [100, 200, 400, 800].entries()) {
      expect(times[index + 2] - times[index + 1]).toBeGreaterThan(ms * 0.9);
    }
  });

  test.concurrent.each([
    ['once they have arrived', true],
    ['at once', false],
  ])('containers that stop %s lose no prefetched message', async (_, waits) => {
    const stage = await newQueue(numbers(100));
    const options = { source: stage.sourceWith(), listener: () => gate(), shutdownTimeoutMs: 0 };
    for (let round = 0; round < 25; round++) {
      const container = await startContainer(options);
      if (waits && round < 12) await eventually(() => expect(container.status().prefetched).toBe(99));
      await container.stop();
    }
    await eventually(async () => {
      const parked = await stage.parked().catch(() => []);
      expect(new Set(parked).size + (await stage.backlog())).toBe(100);
    });
  });

  test.concurrent('connections that keep breaking lose no prefetched message', async () => {
    const stage = await newQueue(numbers(100));
    using relay = await startRelay();
    let calls = 0;
    await using _ = await startContainer({
      source: stage.sourceWith({ url: relay.url }),
      acknowledgeMode: 'MANUAL',
      recoveryIntervalMs: 10,
      shutdownTimeoutMs: 0,
      listener: () => ++calls % 100 === 0 && relay.cut(),
    });
    await expectParked(stage, numbers(100));
  });

  test.concurrent('a lost connection uses up one delivery, however many workers there are', async () => {
    const stage = await newQueue([]);
    using relay = await startRelay();
    const attempts = [];
    await using _ = await startContainer({
      source: stage.sourceWith({ url: relay.url }),
      acknowledgeMode: 'MANUAL',
      concurrentConsumers: 32,
      shutdownTimeoutMs: 0,
      listener: ({ attempt }) => attempts.push(attempt) === 100 && relay.cut(),
    });
    await stage.publish(numbers(100));
    await eventually(() => expect(attempts.slice(100)).toEqual(Array(100).fill(2)));
  });

  // RabbitMQ 3.10 has one consumer timeout for the whole node.
  (version === 'debian' ? test.skip : test.concurrent)('consumer timeouts lose no message', async () => {
    const stage = await newQueue(numbers(100), { limit: 5, args: { 'x-consumer-timeout': 1000 } });
    const options = { acknowledgeMode: 'MANUAL', recoveryIntervalMs: 10, listener() {} };
    await using container = await startContainer({ ...options, source: stage.sourceWith() });
    await eventually(async () => expect([...new Set(await stage.parked())]).toEqual(numbers(100)));
    expect(container.events[1].error.message).toMatch(/timed out/);
  });

  test.concurrent('a process that dies on its first message cannot cut short the parking of others', async () => {
    const stage = await newQueue(numbers(50), { limit: 3 });
    const crash = async () => {
      const args = [
        '--import',
        'tsx',
        path.join(__dirname, '../victim.fixture.ts'),
        JSON.stringify(stage.options),
        '1',
      ];
      const child = spawn(process.execPath, args, { stdio: ['pipe', 'ignore', 'inherit'] });
      expect(await once(child, 'exit')).toEqual([null, 'SIGKILL']);
    };
    await crash();
    await expectBacklog(stage, 50);
    await stage.publish(['0']);
    await crash();
    await expectParked(stage, numbers(50));
  });

  test.concurrent('an unconvertible body is parked with all it had, and no copy goes elsewhere', async () => {
    const stage = withParked(await newStage({ args: {} }));
    const other = await newStage();
    const headers = { tenant: 'x', CC: other.queues, 'x-delivery-count': 19 };
    const properties = { messageId: 'id', contentType: 'a/b', correlationId: 'c', timestamp: 7 };
    await stage.publish(['{oops'], {
      ...properties,
      headers,
      expiration: '600000',
      userId: 'guest',
      persistent: false,
    });
    await using _ = await startContainer({ source: stage.source, converter: jsonConverter(), listener() {} });
    await expectParked(stage, ['{oops']);
    const [copy] = await stage.parkedCopies();
    expect(copy.properties).toMatchObject({ ...properties, expiration: undefined, userId: undefined, deliveryMode: 2 });
    expect({ 'x-delivery-count': 0, ...copy.properties.headers }).toEqual({
      tenant: 'x',
      'x-delivery-count': 0,
      'x-parked-reason': 'unconvertible',
      'x-parked-exchange': '',
      'x-parked-routing-key': stage.queues[0],
      'x-parked-expiration': '600000',
      'x-parked-user-id': 'guest',
      'x-parked-cc': other.queues,
    });
    expect(await other.backlog()).toBe(1);
  });

  test.concurrent("what the user's code rejects is not parked", async () => {
    const stage = withParked(await newStage());
    await using _ = await startContainer({
      source: stage.source,
      converter: jsonConverter(),
      listener: ({ nack }) => nack({ requeue: false }),
      errorHandler: () => Promise.reject(new RejectAndDontRequeueError()),
    });
    await stage.publish(['1', '{oops']);
    await eventually(async () => expect(sorted(await stage.deadLetters())).toEqual(sorted(['1', '{oops'])));
    await expect(stage.parked()).rejects.toThrow(/NOT_FOUND/);
  });

  test.concurrent('without the right to park, messages are kept, tried further, and parked when it works', async () => {
    const stage = await newQueue(['"heals"', '"never"', '{oops']);
    const calls = { heals: 0, never: 0 };
    await using container = await startContainer({
      source: stage.sourceWith({ ...quick, url: rabbit.url.replaceAll('guest', 'reader') }),
      converter: jsonConverter(),
      listener: ({ payload }) => (++calls[payload] < 25 || payload === 'never') && fail(),
    });
    await eventually(() => expect([calls.heals, calls.never > 25]).toEqual([25, true]));
    expect(codesOf(container)).toEqual(['PARKING_FAILED']);
    expect(container.events[1].error.message).toMatch(/ACCESS_REFUSED.*parking: false/);
    await onChannel((channel) => channel.assertQueue(stage.parkedQueue));
    await expectParked(stage, sorted(['"never"', '{oops']));
  });

  test.concurrent('a parking queue that is deleted, or full, loses nothing', async () => {
    const stage = withParked(await newStage({ args: {} }));
    const source = amqpSource({ ...stage.sourceOptions, ...quick });
    await using container = await startContainer({ source, converter: jsonConverter(), listener() {} });
    await stage.publish(['a']);
    await expectParked(stage, ['a']);
    await onChannel((channel) => channel.deleteQueue(stage.parkedQueue));
    await stage.publish(['b']);
    await expectParked(stage, ['a', 'b']);
    await onChannel(async (channel) => {
      await channel.deleteQueue(stage.parkedQueue);
      await channel.assertQueue(stage.parkedQueue, { maxLength: 1, overflow: 'reject-publish' });
    });
    await stage.publish(['c', 'd', 'e']);
    await eventually(() => expect(container.logs.map(({ message }) => message).join()).toMatch(/nacked/));
    await eventually(async () => expect([...new Set(await stage.parked())]).toEqual(['a', 'b', 'c', 'd', 'e']));
  });
});
