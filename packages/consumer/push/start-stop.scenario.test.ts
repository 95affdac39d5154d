import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { promisify } from 'node:util';
import { DefaultMQPushConsumer } from 'rocketmq-remoting';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { latch, never, numbered, recordingConsumer, stage } from './push.fixture';

const cluster = useCluster();

async function closedPort() {
  const server = createServer();
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
  const { port } = server.address();
  await new Promise((resolve) => server.close(resolve));
  return `127.0.0.1:${port}`;
}

describe('start is refused, with its cause,', () => {
  const valid = { consumerGroup: 'g', namesrvAddr: '127.0.0.1:1' };

  test.each([
    [{ consumerGroup: undefined }, /consumerGroup must be .* missing/],
    [{ consumerGroup: 'DEFAULT_CONSUMER' }, /DEFAULT_CONSUMER, which is reserved/],
    [{ consumerGroup: 'a b' }, /consumerGroup must be .*"a b"/],
    [{ consumerGroup: 'g'.repeat(121) }, /1 to 120/],
    [{ consumerGroup: 'g'.repeat(118), namespace: 'team' }, /over 120 characters with its namespace/],
    [{ namesrvAddr: '' }, /No name server: set namesrvAddr/],
    [{ consumeThreadMax: 4 }, /no option "consumeThreadMax". Write consumeConcurrency/],
    [{ consumeConcurency: 4 }, /Did you mean consumeConcurrency/],
    [{ consumeConcurrency: 0 }, /consumeConcurrency must be a whole number from 1/],
    [{ consumeFromWhere: 'first' }, /one of CONSUME_FROM_LAST_OFFSET, /],
    [{ consumeTimestamp: '2027-01-01' }, /no effect without consumeFromWhere/],
  ])('for %j', async (options, cause) => {
    const consumer = recordingConsumer({ ...valid, ...options });
    consumer.subscribe('t');
    await expect(consumer.start()).rejects.toMatchObject({
      code: 'INVALID_ARGUMENT',
      message: expect.stringMatching(cause),
    });
    expect(consumer.status()).toMatchObject({ state: 'START_FAILED', live: false, ready: false });
    await expect(consumer.start()).rejects.toThrow(/in state START_FAILED/);
  });

  test('with no subscription or no listener', async () => {
    await expect(recordingConsumer(valid).start()).rejects.toThrow(/no subscription/);
    const deaf = new DefaultMQPushConsumer(valid);
    deaf.subscribe('t');
    await expect(deaf.start()).rejects.toThrow(/no listener for the topic "t"/);
  });

  test('when no name server is there', async () => {
    const consumer = recordingConsumer({ ...valid, namesrvAddr: await closedPort() });
    consumer.subscribe('t');
    await expect(consumer.start()).rejects.toMatchObject({ code: 'CONNECTION_FAILED', retriable: true });
  });

  test('a second time, after a shutdown, and for a second consumer of the group in one instance', async () => {
    const { topic, group, start } = await stage(cluster);
    const first = await start(undefined, { instanceName: 'one' });
    await expect(first.start()).rejects.toThrow(/in state RUNNING/);

    const second = recordingConsumer({ consumerGroup: group, namesrvAddr: cluster.namesrvAddr, instanceName: 'one' });
    second.subscribe(topic);
    await expect(second.start()).rejects.toThrow(/already has a consumer in this process/);
    expect([first.status().ready, second.status().state]).toEqual([true, 'CREATE_JUST']);

    await first.shutdown();
    await expect(first.start()).rejects.toThrow(/in state SHUTDOWN_ALREADY/);
    await second.start();
    await cluster.publish(topic, ['a']);
    await until(() => second.seen.length === 1, 'the second consumer to take over');
  });
});

test.concurrent('a missing topic is a warning, and is read from its beginning once it appears', async () => {
  const topic = cluster.newTopicName();
  const options = { consumerGroup: cluster.newGroup(), consumeFromWhere: 'CONSUME_FROM_MAX_OFFSET' };
  const faults = await cluster.faults();
  const consumer = recordingConsumer({ ...options, namesrvAddr: faults.namesrvAddr });
  consumer.subscribe(topic);
  await consumer.start();
  expect(consumer.status().problems).toMatchObject([{ code: 'TOPIC_NOT_FOUND' }]);

  const filled = latch();
  faults.intercept(RequestCode.GET_ROUTEINFO_BY_TOPIC, () => filled.opened);
  await cluster.createTopic({ name: topic, queues: 2 });
  await cluster.publish(topic, numbered(4));
  filled.open();
  await until(() => consumer.seen.length === 4, 'the backlog');
  await until(() => consumer.status().problems.length === 0, 'the problem to clear');
});

test.concurrent('waitForCluster keeps trying, and a signal or a shutdown cancels it', async () => {
  const { topic, group } = await stage(cluster, ['a']);
  const faults = await cluster.faults();
  await faults.refuseConnections();
  const [patient, aborted, stopped] = [1, 2, 3].map(() => {
    const consumer = recordingConsumer({ consumerGroup: group, namesrvAddr: faults.namesrvAddr });
    consumer.subscribe(topic);
    return consumer;
  });
  const controller = new AbortController();
  const starts = Promise.allSettled([
    patient.start({ waitForCluster: true }),
    aborted.start({ waitForCluster: true, signal: controller.signal }),
    stopped.start({ waitForCluster: true }),
  ]);
  await until(() => patient.status().problems.length > 0, 'a problem');
  expect(patient.status()).toMatchObject({ live: true, ready: false, problems: [{ code: 'NAMESRV_UNREACHABLE' }] });

  controller.abort();
  await stopped.shutdown();
  await faults.heal();
  expect((await starts).map(({ reason }) => reason?.code)).toEqual([undefined, 'START_CANCELLED', 'START_CANCELLED']);
  expect([aborted.status().state, stopped.status().state]).toEqual(['START_FAILED', 'SHUTDOWN_ALREADY']);
  await until(() => patient.seen.length === 1, 'the message');
  expect(patient.status()).toMatchObject({ ready: true, problems: [] });
});

test.concurrent(
  '100 starts that join and then fail, and one that succeeds, leave nothing to keep a process alive',
  async () => {
    const { topic, group } = await stage(cluster, ['a']);
    const faults = await cluster.faults();
    faults.intercept(
      ({ code, ext }) => code === RequestCode.QUERY_CONSUMER_OFFSET && ext.consumerGroup === `${group}-failing`,
      ({ reply }) => reply({ code: 1, remark: 'staged' }),
    );
    const args = ['--import', 'tsx', `${__dirname}/restarts.fixture.ts`, faults.namesrvAddr, topic, group];
    const { stdout, stderr } = await promisify(execFile)(process.execPath, args, { timeout: 50_000 });
    expect({ ...JSON.parse(stdout), stderr }).toEqual({ failures: 100, consumed: 1, left: [], stderr: '' });
    await until(async () => (await cluster.members(`${group}-failing`)).length === 0, 'the group to be empty');
  },
);

test.concurrent('a shutdown lets running listeners finish and commit, and nothing is replayed', async () => {
  const { start, committed, idle } = await stage(cluster, numbered(40), { queues: 2 });
  const signals = [];
  const listener = async (_, { signal, stopping }) => {
    signals.push(signal);
    await once(stopping, 'abort');
    await delay(200);
  };
  const first = await start(listener, { consumeConcurrency: 6 });
  await until(() => first.seen.length === 6, 'six calls');
  await first.shutdown();
  expect(first.seen).toHaveLength(6);
  expect(signals.some((signal) => signal.aborted)).toBe(false);
  expect((await committed()).reduce((a, b) => a + b)).toBe(6);

  const second = await start();
  await idle();
  expect([...first.bodies(), ...second.bodies()].sort()).toEqual(numbered(40).sort());
});

test.concurrent('a hung listener cannot outlast the drain, and its message comes again', async () => {
  const { start, committed } = await stage(cluster, ['a', 'b']);
  let signal;
  const listener = ([message], context) =>
    message.queueOffset === 1 ? ((signal = context.signal), never()) : undefined;
  const first = await start(listener, { drainTimeoutMs: 200 });
  await until(() => signal, 'the call');
  await first.shutdown();
  expect([signal.aborted, await committed()]).toEqual([true, [1]]);
  expect(first.events.fault).toMatchObject([{ code: 'DRAIN_TIMEOUT' }]);

  const second = await start();
  await until(() => second.seen.length > 0, 'the message');
  expect(second.seen.map((message) => [message.queueOffset, message.reconsumeTimes])).toEqual([[1, 0]]);
});

test.concurrent('a listener that fails during each of 5 restarts leaves one live copy of its message', async () => {
  const { start, group } = await stage(cluster, ['a']);
  for (let restart = 0; restart < 5; restart++) {
    const consumer = await start(async (_, { stopping }) => {
      await once(stopping, 'abort');
      throw new Error('failed while stopping');
    });
    await until(() => consumer.seen.length > 0, `delivery ${restart}`);
    await consumer.shutdown();
    expect(consumer.seen.map((message) => message.reconsumeTimes)).toEqual([restart]);
  }
  const last = await start();
  await until(() => last.seen.length > 0, 'the last delivery');
  await cluster.waitForIdle(group, `%RETRY%${group}`);
  expect(await cluster.messages(`%RETRY%${group}`)).toHaveLength(5);
  expect(last.seen).toHaveLength(1);
});

test.concurrent('with every server gone and no event listener, it lives, logs a few lines, and resumes', async () => {
  const { topic, start } = await stage(cluster, numbered(8), { queues: 8 });
  const faults = await cluster.faults();
  const consumer = await start(undefined, { namesrvAddr: faults.namesrvAddr });
  consumer.removeAllListeners();
  await until(() => consumer.seen.length === 8, 'the first messages');

  await faults.refuseConnections();
  faults.cutConnections();
  const codes = () => consumer.status().problems.map(({ code }) => code);
  await until(
    () => codes().includes('NAMESRV_UNREACHABLE') && codes().includes('BROKER_UNREACHABLE'),
    'the outage to show',
  );
  // Long enough, on a real broker, for the locks to expire.
  await delay(cluster.kind === 'real' ? 58_000 : 1000);
  expect(codes().sort()).toEqual(['BROKER_UNREACHABLE', 'NAMESRV_UNREACHABLE']);
  expect(consumer.status()).toMatchObject({ live: true, ready: false });

  await cluster.publish(topic, numbered(8));
  await faults.heal();
  await until(() => consumer.seen.length >= 16 && codes().length === 0, 'the recovery');
  expect(consumer.seen).toHaveLength(16);
  expect(consumer.log.length).toBeLessThanOrEqual(4);
});

test.concurrent('a connection that drops during the start does not fail it', async () => {
  const { start, idle } = await stage(cluster, ['a']);
  const faults = await cluster.faults();
  faults.interceptOnce(RequestCode.GET_CONSUMER_LIST_BY_GROUP, ({ socket }) => socket.destroy());
  const consumer = await start(undefined, { namesrvAddr: faults.namesrvAddr });
  await idle();
  expect(consumer.bodies()).toEqual(['a']);
});

test.concurrent('a shutdown during the first heartbeat still tells the broker that the member has left', async () => {
  const { topic, group } = await stage(cluster);
  const faults = await cluster.faults();
  const consumer = recordingConsumer({ consumerGroup: group, namesrvAddr: faults.namesrvAddr });
  const leaves = faults.intercept(RequestCode.UNREGISTER_CLIENT);
  faults.interceptOnce(RequestCode.HEART_BEAT, async ({ forward }) => {
    await forward();
    void consumer.shutdown();
    await delay(10);
  });
  consumer.subscribe(topic);
  await expect(consumer.start()).rejects.toMatchObject({ code: 'START_CANCELLED' });
  await consumer.shutdown();
  expect(leaves.requests.map(({ ext }) => ext.consumerGroup)).toEqual([group]);
});
