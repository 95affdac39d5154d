import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import net from 'node:net';
import path from 'node:path';
import { inspect, promisify } from 'node:util';
import { FatalListenerStartupError } from '..';
import { instrument } from '../../integrations/opentelemetry';
import { newSdk, useGlobals } from '../../integrations/opentelemetry/opentelemetry.fixture';
import { listen } from '../../remoting/server.fixture';
import { createContainer, eventually, gate, numbers, sorted, startContainer } from '../container.fixture';
import { containerContract, expectRestartLosesNothing } from '../contract.fixture';
import { amqpSource } from '.';
import { describeEachRabbitMQ, useRabbitMQ } from './rabbitmq.fixture';

/** Each account's user, password and vhost, and then the URLs that must reach it. */
const ACCOUNTS = [
  ['用户', 'pä密码🔑', '订单', '用户:pä密码🔑@HOST/订单'],
  ['me@corp', 'p@ss:w ord+\\[]', '/prod', 'me@corp:p@ss:w ord+\\[]@HOST//prod'],
  ['percent', '50%off%', '100%', 'percent:50%off%@HOST/100%'],
  ['escapes', '%41%u0041', 'a%2Fb'],
  ['a:b', '12/3?4#5', 'v@h?x#y'],
  ['dots', 'p', 'a/../b', 'dots:p@HOST/a/../b'],
  ['dot', '%u0041', '..', 'dot:%u0041@HOST/..'],
];

useGlobals();

describeEachRabbitMQ('on RabbitMQ %s', (version) => {
  const accounts = ACCOUNTS.map(([user, password, vhost]) => ({ user, password, vhost }));
  const { rabbit, onChannel, newStage, startRelay } = useRabbitMQ({ version, accounts });

  const consumerCount = (queue) => onChannel(async (channel) => (await channel.checkQueue(queue)).consumerCount);

  describe('the contract', () => containerContract(newStage, 1000));

  test('workers share one connection, each with a named consumer', async () => {
    const { queues, publish } = await newStage();
    using relay = await startRelay();
    const tags = new Set();
    let made = 0;
    const source = amqpSource({ url: relay.url, queues, consumerTagStrategy: (queue) => `${queue}#${made++}` });
    const listener = ({ message }) => tags.add(message.fields.consumerTag);
    await using container = await startContainer({ source, listener, concurrentConsumers: 3 });
    await publish(numbers(30));
    await eventually(() => expect(sorted(tags)).toEqual(numbers(3).map((n) => `${queues[0]}#${n}`)));
    expect(relay.connections()).toBe(1);
    container.setConcurrentConsumers(1);
    await eventually(async () => expect(await consumerCount(queues[0])).toBe(1));
  });

  test('an instrumented container goes on with the trace in the headers', async () => {
    const { source, queues, publish } = await newStage();
    const { options, spans } = newSdk();
    await using container = instrument(createContainer({ source, listener() {} }), options);
    await container.start();
    const [traceId, spanId] = ['a'.repeat(32), 'b'.repeat(16)];
    await publish(['1'], { messageId: 'm1', headers: { traceparent: `00-${traceId}-${spanId}-01` } });
    const attributes = { 'messaging.system': 'rabbitmq', 'messaging.message.id': 'm1' };
    await eventually(() =>
      expect(spans(`process ${queues[0]}`)).toMatchObject([{ parentSpanContext: { traceId, spanId }, attributes }]),
    );
  });

  test('a consumer tag that is no string is fatal', async () => {
    const source = amqpSource({ ...(await newStage()).sourceOptions, consumerTagStrategy: () => 7 });
    await expect(startContainer({ source, listener() {} })).rejects.toThrow(/consumerTagStrategy/);
  });

  test('a consumer tag that is taken gets a number', async () => {
    const { sourceOptions, publish } = await newStage();
    const tags = new Set();
    await using _ = await startContainer({
      source: amqpSource({ ...sourceOptions, consumerTagStrategy: () => 'same' }),
      concurrentConsumers: 3,
      listener: ({ message }) => tags.add(message.fields.consumerTag),
    });
    await publish(numbers(30));
    await eventually(() => expect(sorted(tags)).toEqual(['same', 'same#2', 'same#3']));
  });

  test('more workers than the connection may have channels all work', async () => {
    const { queues, publish } = await newStage();
    const hold = gate();
    const source = amqpSource({ url: `${rabbit.url}?channelMax=4`, queues });
    await using container = await startContainer({ source, listener: () => hold, concurrentConsumers: 10 });
    await publish(numbers(10));
    await eventually(() => expect(container.status().busyConsumers).toBe(10));
    hold.open();
  });

  test('prefetchCount is shared between queues', async () => {
    const stage = await newStage({ queues: 2 });
    for (const queue of stage.queues) await stage.publish(numbers(20), { queue });
    const hold = gate();
    await using container = await startContainer({ source: stage.source, listener: () => hold, prefetchCount: 10 });
    await eventually(() => expect(container.status()).toMatchObject({ prefetched: 9, unsettled: 1 }));
    expect(await stage.backlog()).toBe(30);
    hold.open();
  });

  test('a delivery from a lost connection is aborted, and its late ack settles no other message', async () => {
    const stage = await newStage();
    using relay = await startRelay();
    const held = [];
    await using container = await startContainer({
      source: amqpSource({ url: relay.url, queues: stage.queues }),
      acknowledgeMode: 'MANUAL',
      prefetchCount: 2,
      shutdownTimeoutMs: 50,
      listener: (delivery) => held.push(delivery),
    });
    await stage.publish(['a', 'b']);
    await eventually(() => expect(held).toHaveLength(2));
    const { signal } = held[0];
    relay.cut();
    await eventually(() => expect(held).toHaveLength(4));
    expect(held.map((delivery) => delivery.signal.aborted)).toEqual([signal.aborted, true, false, false]);
    expect(signal.aborted).toBe(true);
    held[0].ack();
    held[1].nack({ requeue: false });
    await container.stop();
    await eventually(async () => expect(await stage.backlog()).toBe(2));
    expect(container.emitted()).toEqual(['started', 'fault', 'recovered', 'stopped']);
  });

  test('a silent broker cannot hang stop', async () => {
    const { queues } = await newStage();
    using relay = await startRelay();
    const container = await startContainer({ source: amqpSource({ url: relay.url, queues }), listener() {} });
    relay.silence();
    await container.stop();
    expect(container.state).toBe('STOPPED');
  });

  test('a connection that the broker closes in the moment that it opens is replaced', async () => {
    const { queues } = await newStage();
    // Whole frames: connection.open-ok, and connection.close with 320 CONNECTION_FORCED.
    const [opened, closed] = ['01000000000005000a002900ce', '0100000000000b000a003201400000000000ce'];
    using relay = await startRelay((chunk) =>
      relay.connections() === 1 && chunk.toString('hex') === opened ? Buffer.from(opened + closed, 'hex') : chunk,
    );
    await using container = createContainer({ source: amqpSource({ url: relay.url, queues }), listener() {} });
    await container.start({ signal: AbortSignal.timeout(30_000) });
    expect([relay.connections(), container.emitted()]).toEqual([2, ['fault', 'started']]);
  });

  test('a call that never settles on a lost connection does not hold up recovery', async () => {
    const { queues } = await newStage();
    using relay = await startRelay();
    const declare = () => relay.connections() === 1 && new Promise(() => relay.cut());
    await using container = createContainer({ source: amqpSource({ url: relay.url, queues, declare }), listener() {} });
    await container.start({ signal: AbortSignal.timeout(30_000) });
    expect([relay.connections(), container.emitted()]).toEqual([2, ['fault', 'fault', 'started']]);
  });

  test('a node that is down is passed over for the next', async () => {
    const { queues } = await newStage();
    await using down = await listen(net.createServer((socket) => socket.destroy()));
    const source = amqpSource({ url: [`amqp://${down.address}`, rabbit.url], queues });
    await using container = await startContainer({ source, listener() {} });
    expect(container.emitted()).toEqual(['fault', 'started']);
  });

  test('a deleted queue is read again once it is back, while the other goes on', async () => {
    const stage = await newStage({ queues: 2 });
    const seen = [];
    const listener = ({ payload }) => seen.push(payload);
    await using container = await startContainer({ source: stage.source, listener, recoveryIntervalMs: 50 });
    await onChannel((channel) => channel.deleteQueue(stage.queues[0]));
    await eventually(() => expect(container.events.at(-1).error?.code).toBe('QUEUE_NOT_FOUND'));
    await stage.publish(['other'], { queue: stage.queues[1] });
    await eventually(() => expect(seen).toEqual(['other']));
    await stage.create();
    await stage.publish(['back']);
    await eventually(() => expect([seen, container.emitted().at(-1)]).toEqual([['other', 'back'], 'recovered']));
  });

  test('the container stops when its only queue stays deleted, unless declare brings it back', async () => {
    const queue = `q-${randomUUID()}`;
    const options = { listener() {}, recoveryIntervalMs: 20 };
    const declare = (channel) => channel.assertQueue(queue);
    await using mending = await startContainer({
      ...options,
      source: amqpSource({ url: rabbit.url, queues: queue, declare }),
    });
    await onChannel((channel) => channel.deleteQueue(queue));
    await eventually(() => expect(mending.emitted().slice(-2)).toEqual(['fault', 'recovered']));
    await mending.stop();

    await using plain = await startContainer({ ...options, source: amqpSource({ url: rabbit.url, queues: queue }) });
    await onChannel((channel) => channel.deleteQueue(queue));
    await eventually(() => expect(plain.emitted().slice(-2)).toEqual(['fatal', 'stopped']));
  });

  test('a quorum queue counts attempts', async () => {
    const stage = await newStage({ type: 'quorum' });
    const attempts = [];
    await using _ = await startContainer({
      source: amqpSource({ ...stage.sourceOptions, requeueDelayMs: 10 }),
      listener: ({ attempt, nack }) => attempts.push(attempt) < 4 && nack(),
    });
    await stage.publish(['a']);
    await eventually(() => expect(attempts).toEqual([1, 2, 3, 4]));
  });

  test.each([
    ['password', (url) => url.replace(':guest@', ':s3cret@'), /user and password/],
    ['vhost', (url) => `${url}/nowhere`, /vhost/],
  ])('a wrong %s is fatal, and the password is shown nowhere', async (_, spoil, advice) => {
    const source = amqpSource({ url: spoil(rabbit.url), queues: 'q' });
    const container = createContainer({ source, listener() {} });
    const error = await container.start().catch((thrown) => thrown);
    expect(error).toBeInstanceOf(FatalListenerStartupError);
    expect(error.message).toMatch(advice);
    const shown = [error, source, container, container.logs, container.events];
    expect(inspect(shown, { depth: null, showHidden: true })).not.toMatch(/s3cret|guest/);
  });

  // A user may enter only its own vhost, so a start shows that all three arrived unchanged.
  test.each(ACCOUNTS.map(([user, password, vhost, raw]) => ({ user, password, vhost, raw })))(
    'the user $user logs in with $password to the vhost $vhost',
    async ({ user, password, vhost, raw }) => {
      const encoded = `${encodeURIComponent(user)}:${encodeURIComponent(password)}@HOST/${encodeURIComponent(vhost)}`;
      for (const text of raw ? [encoded, raw] : [encoded]) {
        const url = `amqp://${text.replace('HOST', new URL(rabbit.url).host)}`;
        const source = amqpSource({ url, queues: 'q', declare: (channel) => channel.assertQueue('q') });
        await using container = await startContainer({ source, listener() {} });
        expect(container.emitted()).toEqual(['started']);
      }
    },
  );

  test('an empty user and password do not log in as guest', async () => {
    const source = amqpSource({ url: rabbit.url.replace('guest:guest', ':'), queues: (await newStage()).queues });
    await expect(startContainer({ source, listener() {} })).rejects.toThrow(/user and password/);
  });

  test('a consumer that is cancelled as RabbitMQ 4.3 does on a timeout has its work aborted', async () => {
    const { queues, publish } = await newStage();
    using relay = await startRelay();
    const held = [];
    await using container = await startContainer({
      source: amqpSource({ url: relay.url, queues, consumerTagStrategy: () => 't' }),
      acknowledgeMode: 'MANUAL',
      listener: (delivery) => held.push(delivery),
    });
    await publish(['a']);
    await eventually(() => expect(held).toHaveLength(1));
    // A whole frame: basic.cancel for the tag "t" on channel 1.
    relay.inject(Buffer.from('01000100000007003c001e017401ce', 'hex'));
    await eventually(() => expect(held.map(({ signal }) => signal.aborted)).toEqual([true, false]));
    held[1].ack();
    await eventually(() => expect(container.emitted()).toEqual(['started', 'fault', 'recovered']));
  });

  test("the manual's example runs on it", async () => {
    const example = path.join(__dirname, '../../../docs/examples/container-batches.ts');
    const env = { ...process.env, AMQP_URL: rabbit.url };
    const { stdout } = await promisify(execFile)(process.execPath, ['--import', 'tsx', example], { env });
    expect(stdout).toBe('Stored 250 lines.\n');
  });

  test('a broker restart under load loses nothing, by SIGTERM or by SIGKILL', async () => {
    // RabbitMQ 3.10 answers about one declaration in a hundred up to 2 s before Mnesia has its commit on disk. A SIGKILL
    // then loses the queue, of any type. So both are declared first, and the clean restart writes them out.
    const stages = { SIGTERM: await newStage(), SIGKILL: await newStage() };
    for (const [signal, stage] of Object.entries(stages)) {
      const events = await expectRestartLosesNothing(stage, () => rabbit.restart(signal));
      expect([signal, events.at(-1)]).toEqual([signal, 'recovered']);
    }
  }, 240_000);
});
