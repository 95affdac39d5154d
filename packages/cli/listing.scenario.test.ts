import { MockCluster } from 'rocketmq-remoting/testing';
import { until, useCluster } from '../../scripts/scenario';
import { numbered } from '../producer/producer.fixture';
import { cli, consume } from './cli.fixture';

const cluster = useCluster();
const cells = ({ lines }) => lines.map((line) => line.trim().split(/\s+/));

test.concurrent('topics, groups and lag list a namespace, with the worst group first', async () => {
  const namespace = cluster.newGroup();
  const run = (...argv) => cli(cluster, [...argv, '--namespace', namespace]);
  expect((await run('topic', 'create', 'orders', '--queues', '1')).stdout).toBe(
    '"orders" has 2 queues on 2 brokers.\n',
  );
  await cluster.setQueues(`${namespace}%closed`, 3, 'broker-b', 2);
  await cluster.publish(`${namespace}%orders`, numbered(10));
  const [queue] = await cluster.queues(`${namespace}%orders`);
  await cluster.commit(`${namespace}%audit`, queue, 4);
  await cluster.commit(`${namespace}%billing`, queue, 1);
  await using _ = await consume(cluster, 'active', 'orders', undefined, { namespace });
  await cluster.waitForIdle(`${namespace}%active`, `${namespace}%orders`);

  expect(cells(await run('topics'))).toEqual([
    ['TOPIC', 'QUEUES', 'ACCESS', 'BROKERS'],
    ['closed', '3', 'write-only', 'broker-b'],
    ['orders', '2', 'read-write', 'broker-a,broker-b'],
  ]);
  expect((await run('topics', '--all', '--json')).json().map(({ topic }) => topic)).toContain('%RETRY%active');
  expect((await run('groups', '--json')).json()).toEqual([
    { group: 'active', members: 1, topics: ['orders'] },
    { group: 'audit', members: 0, topics: ['orders'] },
    { group: 'billing', members: 0, topics: ['orders'] },
  ]);
  expect(await run('groups', 'closed')).toMatchObject({ code: 0, stdout: '', stderr: 'There are no groups.\n' });
  for (const words of [[], ['-t', 'orders']]) {
    const rows = cells(await run('lag', ...words)).map(([group, lag]) => `${group} ${lag}`);
    expect(rows).toEqual(['GROUP LAG', 'billing 9', 'audit 6', 'active 0']);
  }
});

test.concurrent("the lists leave out RocketMQ's own topics, which cannot be deleted", async () => {
  const names = async (...more) => (await cli(cluster, ['topics', '--json', ...more])).json().map(({ topic }) => topic);
  expect(await names('--all')).toContain('TBW102');
  expect(
    (await names()).filter((name) =>
      /^(%|TBW|RMQ_|rmq_|broker-|DefaultCluster|SCHEDULE|SELF_|OFFSET_|Bench)/.test(name),
    ),
  ).toEqual([]);
  expect(await cli(cluster, ['topic', 'delete', 'TBW102'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("RocketMQ's own"),
  });
});

test.concurrent('topic describe shows what a topic holds, and topic delete removes it only with --yes', async () => {
  const [topic, group] = [await cluster.createTopic({ queues: 1, brokers: 2 }), cluster.newGroup()];
  const [{ messageQueue }] = await cluster.publish(
    topic,
    numbered(3).map((body) => ({ body, brokerName: 'broker-b', queueId: 0 })),
  );
  await cluster.commit(group, messageQueue, 1);
  const { storeTimestamp } = (await cluster.messages(topic))[2];
  const settings = { readQueues: 1, writeQueues: 1, readable: true, writable: true };
  expect((await cli(cluster, ['topic', 'describe', topic, '--json'])).json()).toEqual([
    {
      topic,
      brokers: ['broker-a', 'broker-b'].map((brokerName) => ({ brokerName, ...settings })),
      queues: [
        { ...messageQueue, brokerName: 'broker-a', minOffset: 0, maxOffset: 0 },
        { ...messageQueue, minOffset: 0, maxOffset: 3, lastStoredAt: storeTimestamp },
      ],
      groups: [group],
    },
  ]);
  expect((await cli(cluster, ['topic', 'delete', topic])).stdout).toMatch(
    new RegExp(`${group}\\nWould delete .* 3 messages`),
  );
  expect(await cluster.queues(topic)).toHaveLength(2);
  expect((await cli(cluster, ['topic', 'delete', topic, '--yes'])).code).toBe(0);
  expect({ queues: await cluster.queues(topic), messages: await cluster.messages(topic) }).toEqual({
    queues: [],
    messages: [],
  });
});

test.concurrent(
  'send creates no topic unless it is asked to, and -t is the topic only when nothing else can be',
  async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    const misspelt = `${topic}x`;
    const refused = await cli(cluster, ['send', misspelt, 'a']);
    expect(refused).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(`does not exist, so nothing was sent. Did you mean ${topic}?`),
    });
    expect(await cluster.queues(misspelt)).toEqual([]);
    expect((await cli(cluster, ['send', misspelt, 'a', '--create'])).code).toBe(0);

    await cli(cluster, ['send', '-t', topic, '{"id":1}']);
    await cli(cluster, ['send', '-t', topic], { input: 'piped' });
    await cli(cluster, ['send', topic, '-t', 'paid'], { input: 'tagged' });
    expect(await cli(cluster, ['send', '-t', topic, 'word'])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('--topic or --tags'),
    });
    const tail = async (...words) => (await cli(cluster, ['tail', ...words, '--no-follow', '--body'])).lines;
    await until(async () => (await tail('-t', topic)).length === 3);
    expect(await tail('-t', topic)).toEqual(['{"id":1}', 'piped', 'tagged']);
    expect(await tail(topic, '-t', 'paid')).toEqual(['tagged']);
  },
);

test.concurrent('with its only broker down, send blames the broker and not the spelling', async () => {
  await using mock = await MockCluster.start({ topics: { orders: 1 } });
  await mock.stopServer('broker-a');
  for (const argv of [
    ['send', 'orders', 'a'],
    ['tail', 'orders'],
  ])
    expect(await cli(mock, argv)).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/^[^"]*No master broker[^"]*$/),
    });
});

test.concurrent(
  'dead letters are filtered, say why they died, and stay discarded unless a redrive names them',
  async () => {
    const [topic, group] = [await cluster.createTopic({ queues: 1, brokers: 2 }), cluster.newGroup()];
    const sent = await cluster.publish(
      topic,
      numbered(4).map((body) => ({ body, keys: [`k${body}`], tags: `t${body % 2}` })),
    );
    const listener = ([{ properties }]) => {
      if (!properties.RETRY_TOPIC) throw new RangeError('out of stock');
    };
    await using consumer = await consume(cluster, group, topic, listener, {
      maxReconsumeTimes: 0,
      logErrorMessages: true,
    });
    const dlq = (verb, ...more) => cli(cluster, ['dlq', verb, '-g', group, ...more]);
    const list = async (...more) =>
      (await dlq('list', '--json', ...more))
        .json()
        .map(({ body }) => body)
        .sort();
    await until(async () => (await list()).length === 4);
    expect(await list('--tag', 't1')).toEqual(['1', '3']);
    expect(await list('-t', topic, '--since', '1h', '--key', 'k2')).toEqual(['2']);
    for (const words of [
      ['--until', '1h'],
      ['-t', 'other'],
      ['--key', 'k2', '--tags', 't1'],
    ])
      expect(await list(...words)).toEqual([]);
    expect((await dlq('list', '-k', 'k0')).stdout).toContain('reason="retries exhausted: RangeError: out of stock"');

    expect((await dlq('discard', '--tags', 't1')).stdout).toContain('Would discard 2 dead letters');
    expect(await list()).toHaveLength(4);
    expect((await dlq('discard', '--tags', 't1', '--yes')).stdout).toBe('Discarded 2 dead letters.\n');
    expect(await list()).toEqual(['0', '2']);
    expect((await dlq('discard', sent[1].msgId, '--yes')).stdout).toContain('discarded or redriven already');
    expect((await dlq('redrive', '--yes')).stdout).toBe('Redrove 2 dead letters.\n');
    expect((await dlq('redrive', sent[3].msgId, '--yes')).stdout).toBe('Redrove 1 dead letter.\n');
    await until(() => consumer.seen.length === 7);
    expect(consumer.seen.slice(4).sort()).toEqual(['0', '2', '3']);
  },
);
