import { DefaultLitePullConsumer, MemoryOffsetStore } from 'rocketmq-remoting';
import { SimpleMessageListenerContainer, rocketMQSource } from 'rocketmq-remoting/container';
import { RequestCode, until, useCluster } from '../../scripts/scenario';
import { cli, clientOptions, consume } from './cli.fixture';

const cluster = useCluster();
const BODIES = ['a', 'bad', 'b', 'c'];
const forever = () => new Promise(() => undefined);

async function stage() {
  const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
  const [, bad] = await cluster.publish(topic, BODIES);
  const skip = (offset, ...more) =>
    cli(cluster, ['skip', group, topic, '--queue', '0', '--offset', `${offset}`, ...more]);
  const isBlocked = async () => (await cluster.committed(group, topic))[0] === 1;
  const expectSkipped = async () => {
    const letters = await until(
      async () => (await cluster.deadLetters(group)).length > 0 && cluster.deadLetters(group),
    );
    expect(letters).toMatchObject([{ msgId: bad.msgId, properties: { RETRY_TOPIC: topic } }]);
    expect(letters[0].properties.DEAD_LETTER_REASON).toMatch(/^skipped/);
  };
  return { topic, group, queue: bad.messageQueue, skip, isBlocked, expectSkipped };
}

const fail = () => {
  throw new Error('no');
};

test.concurrent.each([
  ['hangs, while later messages have finished', forever, {}],
  ['hangs in an orderly queue', forever, { consumeOrderly: true }],
  ['keeps failing in an orderly queue', fail, { consumeOrderly: true, suspendCurrentQueueTimeMs: 600_000 }],
])('the command that why prints gets a running group past a message that %s', async (_, onBad, options) => {
  const { topic, group, isBlocked, expectSkipped, skip } = await stage();
  await using consumer = await consume(
    cluster,
    group,
    topic,
    ([{ body }]) => String(body) === 'bad' && onBad(),
    options,
  );
  await until(isBlocked);
  const why = await cli(cluster, ['why', group, '--observe', '50ms']);
  expect(why.stdout).toMatch(
    onBad === fail ? /^STUCK_OFFSET.*failed 1 time/ : /^No problem found[^]*has been working on/,
  );
  const [, command] = /: rocketmq-remoting (skip .*)/.exec(why.stdout);
  expect((await cli(cluster, command.split(' '))).stdout).toMatch(/ bad\nWould move/);
  expect({ blocked: await isBlocked(), letters: await cluster.deadLetters(group) }).toEqual({
    blocked: true,
    letters: [],
  });

  expect(await cli(cluster, [...command.split(' '), '--yes'])).toMatchObject({ code: 0, stderr: '' });
  await cluster.waitForIdle(group, topic);
  expect(consumer.seen).toEqual(BODIES);
  await expectSkipped();
  expect(await skip(1, '--yes')).toMatchObject({ code: 1, stderr: expect.stringContaining('already passed') });
});

test.concurrent('a container goes on past a delivery that hangs', async () => {
  const { topic, group, isBlocked, expectSkipped, skip } = await stage();
  const [{ logger, ...connection }, seen] = [clientOptions(cluster), []];
  const start = { consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' };
  await using container = new SimpleMessageListenerContainer({
    source: rocketMQSource({ ...connection, ...start, consumerGroup: group, topics: topic }),
    listener: ({ body }) => seen.push(String(body)) === 2 && forever(),
    shutdownTimeoutMs: 100,
    logger,
  });
  await container.start();
  await until(isBlocked);
  expect(await skip(1, '--yes')).toMatchObject({ code: 0, stderr: '' });
  await cluster.waitForIdle(group, topic);
  expect(seen).toEqual(BODIES);
  await expectSkipped();
});

test.concurrent('a group with its own offset store skips a message of a paused queue', async () => {
  const { topic, group, skip } = await stage();
  await using consumer = await consume(cluster, group, topic, undefined, { offsetStore: new MemoryOffsetStore() });
  await until(() => consumer.seen.length === 4);
  consumer.pause();
  await cluster.publish(topic, ['skipped', 'last']);
  await until(async () => (await cli(cluster, ['why', group, '--observe', '50ms'])).stdout.startsWith('PAUSED'));
  expect(await skip(4, '--yes')).toMatchObject({ code: 0, stderr: '' });
  consumer.resume();
  await until(() => consumer.seen.length === 5);
  expect(consumer.seen).toEqual([...BODIES, 'last']);
});

test.concurrent('a stopped group skips its oldest unfinished message, and no other', async () => {
  const { topic, group, queue, skip, expectSkipped } = await stage();
  await cluster.commit(group, queue, 1);
  for (const [offset, words] of [
    [0, 'already passed'],
    [2, 'has not finished offset 1'],
  ])
    expect(await skip(offset, '--yes')).toMatchObject({ code: 1, stderr: expect.stringContaining(words) });
  expect((await skip(1, '--yes', '--json')).json()).toMatchObject([{ dryRun: false, message: { body: 'bad' } }]);
  await using consumer = await consume(cluster, group, topic);
  await cluster.waitForIdle(group, topic);
  expect(consumer.seen).toEqual(['b', 'c']);
  await expectSkipped();
});

test.concurrent('a message that a lite pull application holds is not skipped', async () => {
  const { topic, group, skip } = await stage();
  const options = { consumerGroup: group, consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET', autoCommit: false };
  await using consumer = new DefaultLitePullConsumer({ ...clientOptions(cluster), ...options });
  consumer.subscribe(topic);
  await consumer.start();
  await until(async () => (await consumer.poll()).length > 0);
  expect(await skip(0, '--yes')).toMatchObject({ code: 1, stderr: expect.stringContaining('Stop the group') });
  expect(await cluster.deadLetters(group)).toEqual([]);
});

test.concurrent('a member that cannot skip is never sent the request, as it would consume the message', async () => {
  const { topic, group, isBlocked } = await stage();
  await using _ = await consume(cluster, group, topic, ([{ body }]) => String(body) === 'bad' && forever());
  await until(isBlocked);
  await using faults = await cluster.faults();
  const sent = faults.intercept(RequestCode.CONSUME_MESSAGE_DIRECTLY);
  faults.intercept(RequestCode.GET_CONSUMER_RUNNING_INFO, async ({ forward, reply }) => {
    const answer = await forward();
    reply({ ...answer, body: Buffer.from(String(answer.body).replace('supportsSkip', 'unknown')) });
  });
  const { code, stderr } = await cli(faults, ['skip', group, topic, '-q', '0', '-o', '1', '--yes']);
  expect({ code, stderr, sent: sent.requests }).toEqual({
    code: 1,
    stderr: expect.stringContaining('cannot skip'),
    sent: [],
  });
});

test.concurrent('reset moves one queue to an offset, and leaves the others', async () => {
  const [topic, group] = [await cluster.createTopic({ queues: 2 }), cluster.newGroup()];
  await cluster.publish(topic, [...BODIES, ...BODIES]);
  await cluster.commit(group, (await cluster.queues(topic))[0], 1);
  const reset = (...more) => cli(cluster, ['reset', '-g', group, '-t', topic, ...more, '--yes']);
  for (const [words, message] of [
    [['--offset', '3'], 'belongs to one queue'],
    [['--queue', '0', '--offset', '5'], 'runs from 0 to 4'],
    [['--queue', '0,7', '--to', 'end'], 'does not exist'],
  ])
    expect(await reset(...words)).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  expect(await cluster.committed(group, topic)).toEqual([1, 0]);
  expect((await reset('--queue', 'broker-a:0', '--offset', '3')).stdout).toContain(
    'Reset to offset 3: 0 to repeat, 2 to skip.',
  );
  expect(await cluster.committed(group, topic)).toEqual([3, 0]);
});
