import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { Writable } from 'node:stream';
import { MockCluster } from 'rocketmq-remoting/testing';
import { RequestCode, ResponseCode, until, useCluster } from '../../scripts/scenario';
import { pullConsumer, started } from '../client/clients.fixture';
import { bodiesOf, numbered, SENDS, startConsumer, stored } from '../producer/producer.fixture';
import { cli, launch } from './cli.fixture';

const cluster = useCluster();
const folder = mkdtempSync(path.join(tmpdir(), 'rocketmq-cli-'));
afterAll(() => rmSync(folder, { recursive: true }));

function fileOf(content, extension = '') {
  const file = path.join(folder, cluster.newTopicName() + extension);
  writeFileSync(file, content);
  return file;
}

describe('send', () => {
  test('takes an argument, with a tag, keys and properties', async () => {
    const topic = await cluster.createTopic();
    const [{ msgId }] = (
      await cli(cluster, ['send', topic, 'a b', '-t', 'paid', '-k', 'k1', '-k', 'k2', '-p', 'q=x=y', '--json'])
    ).json();
    const [message] = await stored(cluster, topic, 1);
    expect(message.toJSON()).toMatchObject({
      msgId,
      body: 'a b',
      tags: 'paid',
      keys: ['k1', 'k2'],
      properties: { q: 'x=y' },
    });
  });

  test('sends the same from a Windows file as from clean standard input, and bytes with --whole', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    const send = (more, input) => cli(cluster, ['send', topic, '--sharding-key', 'k', ...more], { input });
    expect((await send([], 'one\n二\n')).stdout).toBe('Sent 2 messages.\n');
    await send(['--file', fileOf('\ufeffone\r\n\r\n二')]);
    await send(['--whole'], 'x\r\n\n');
    expect(bodiesOf(await stored(cluster, topic, 5))).toEqual(['one', '二', 'one', '二', 'x\r\n\n']);
  });

  test('sends nothing of a file whose last line is faulty', async () => {
    const faults = await cluster.faults();
    const sends = faults.intercept(SENDS);
    const file = fileOf(Buffer.from(`${'fine\n'.repeat(30_000)}caf\xe9\n`, 'latin1'));
    const { code, stderr } = await cli(faults, ['send', await cluster.createTopic(), '--file', file]);
    expect([code, stderr, sends.requests]).toEqual([2, expect.stringContaining('--encoding'), []]);
  });

  test('refuses to send pieces of a JSON document', async () => {
    const topic = await cluster.createTopic();
    const piped = await cli(cluster, ['send', topic], { input: JSON.stringify([{ id: 1 }], null, 2) });
    expect(piped).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/Line 1 is not a whole JSON value.*--whole/),
    });
    const named = await cli(cluster, ['send', topic, '--file', fileOf('{"id":1}\n# note\n', '.jsonl')]);
    expect(named).toMatchObject({ code: 2, stderr: expect.stringContaining('Line 2') });
    expect((await cli(cluster, ['send', topic, '--file', fileOf('{"id":1}\n[2]\n', '.jsonl')])).stdout).toBe(
      'Sent 2 messages.\n',
    );
  });

  test('refuses JSON that breaks off after its first field, and a property given twice', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    const split = await cli(cluster, ['send', topic], { input: '{"a":1,\n"b":2}\n' });
    expect(split).toMatchObject({ code: 2, stderr: expect.stringContaining('not a whole JSON value') });
    const twice = await cli(cluster, ['send', topic, 'x', '-p', 'a=1', '-p', 'a=2']);
    expect(twice).toMatchObject({ code: 2, stderr: expect.stringContaining('"a" is given twice') });
    const plain = await cli(cluster, ['send', topic], { input: '[INFO] one,\n' });
    expect(plain.stdout).toContain('@0.');
  });

  test('says which lines were not sent', async () => {
    const faults = await cluster.faults();
    faults.intercept(SENDS, ({ body, reply }) => body.includes('bad') && reply({ code: ResponseCode.MESSAGE_ILLEGAL }));
    const { code, stderr } = await cli(faults, ['send', await cluster.createTopic()], {
      input: ['a\nbad\nbad\nb\n', 'c\n'],
    });
    expect([code, stderr]).toEqual([1, expect.stringMatching(/lines 2-3 and any after 4.*\n.*after sending 2/)]);
  });
});

describe('tail', () => {
  test('starts from a time, an offset or the beginning, with a filter, a queue and a count', async () => {
    const topic = await cluster.createTopic({ queues: 2 });
    await cluster.publish(topic, [
      ...numbered(4).map((body) => ({ body, queueId: 0, tags: `t${body % 2}` })),
      { body: 'other', queueId: 1 },
    ]);
    const tail = async (...more) =>
      (await cli(cluster, ['tail', topic, '--body', '--no-follow', ...more])).lines.sort();
    expect(await tail('--from', '15m')).toEqual(['0', '1', '2', '3', 'other']);
    expect(await tail('--from', String(Date.now() + 1000))).toEqual([]);
    expect(await tail('--offset', '2')).toEqual(['2', '3']);
    expect(await tail('--tags', 't1')).toEqual(['1', '3']);
    expect(await tail('--tag=t1')).toEqual(['1', '3']);
    expect(await tail('--queue', 'broker-a:1')).toEqual(['other']);
    expect(await tail('--queue', '0', '--count', '2')).toEqual(['0', '1']);
  });

  test('refuses a queue that does not exist, also beside one that does, and names those that do', async () => {
    const topic = await cluster.createTopic({ queues: 2 });
    await cluster.publish(topic, ['a', 'b']);
    for (const queues of ['0,99', '99', '1,broker-z:0']) {
      expect(await cli(cluster, ['tail', topic, '--no-follow', '-q', queues])).toMatchObject({
        code: 2,
        stdout: '',
        stderr: expect.stringContaining(
          `"${queues.split(',').at(-1)}" does not exist. The topic has broker-a:0 to broker-a:1.`,
        ),
      });
    }
    const noTopic = await cli(cluster, ['tail', cluster.newTopicName(), '-q', '0']);
    expect([noTopic.code, noTopic.stderr]).toEqual([1, expect.not.stringContaining('--queue')]);
  });

  test('follows the end by default', async () => {
    const topic = await cluster.createTopic();
    await cluster.publish(topic, ['old']);
    const tail = launch(['tail', topic, '-n', cluster.namesrvAddr, '--count', '1', '--json']);
    await until(() => tail.stderr.includes('Waiting'));
    await cluster.publish(topic, ['new']);
    expect((await tail.done).json()).toMatchObject([{ topic, body: 'new' }]);
  });

  test('lets no control character reach a terminal, and gives a pipe the exact bytes', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    const [text, binary] = ['a\u001b[2J\n\u009b\u202e', Buffer.from([0xff, 0x1b])];
    await cluster.publish(topic, [{ body: text, tags: 't\u0007t', keys: ['k\rk'] }, { body: binary }]);
    const tail = (more, isTTY) => cli(cluster, ['tail', topic, '--no-follow', ...more], { isTTY });
    const shown = String.raw`a\u001b[2J\n\u009b\u202e`;
    expect((await tail([], true)).lines.map((line) => line.replace(/^\S+ /, ''))).toEqual([
      String.raw`broker-a:0@0 tag=t\u0007t keys=k\rk ${shown}`,
      'broker-a:0@1 base64:/xs=',
    ]);
    expect((await tail(['--body'], true)).lines).toEqual([shown, 'base64:/xs=']);
    const json = await tail(['--json'], true);
    expect([json.lines[0], json.json()[0].body]).toEqual([expect.stringContaining(shown), text]);
    expect((await tail(['--body'], false)).bytes).toEqual(
      Buffer.concat([Buffer.from(`${text}\n`), binary, Buffer.from('\n')]),
    );
  });

  test('fails when its output cannot be written', async () => {
    const topic = await cluster.createTopic({ queues: 1 });
    await cluster.publish(topic, ['a']);
    const stdout = new Writable({
      write: (_, __, done) => done(Object.assign(new Error('disk full'), { code: 'ENOSPC' })),
    });
    const result = await cli(cluster, ['tail', topic, '--from', 'begin'], { stdout });
    expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining('disk full') });
  });
});

async function stoppedGroup() {
  const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
  await cluster.publish(topic, numbered(100));
  const [queue] = await cluster.queues(topic);
  await cluster.commit(group, queue, 10);
  return { topic, group, queue };
}

test('lag shows a table, and while watching the rate and the time to drain', async () => {
  const { topic, group, queue } = await stoppedGroup();
  expect((await cli(cluster, ['lag', group])).lines.map((line) => line.split(/\s\s+/))).toEqual([
    ['TOPIC', 'QUEUE', 'OFFSET', 'END', 'LAG', 'AGE', 'OWNER'],
    [topic, 'broker-a:0', '10', '100', '90', expect.stringMatching(/^\d+m?s$/), '-'],
    ['total', '90'],
  ]);
  const watch = launch(['lag', group, '-n', cluster.namesrvAddr, '--watch', '--interval', '20ms', '--json']);
  await until(() => watch.stdout.includes('"drainMs":null'));
  await cluster.commit(group, queue, 40);
  await until(() => watch.stdout.includes('"lag":60'));
  watch.interrupt();
  const { code, json } = await watch.done;
  const { rate, drainMs } = json().find((sample) => sample.lag === 60);
  expect(code).toBe(0);
  expect((rate * drainMs) / 1000 / 60).toBeCloseTo(1, 1);
});

test('reset shows what would change, and changes it only with --yes', async () => {
  const { topic, group } = await stoppedGroup();
  expect((await cli(cluster, ['reset', group, topic, '--to', 'end'])).stdout).toMatch(
    /broker-a:0 +10 +100 +90\n.*90 to skip.*--yes/,
  );
  expect(await cluster.committed(group, topic)).toEqual([10]);
  const done = await cli(cluster, ['reset', group, topic, '--to', '1h', '--yes', '--json']);
  expect(done.json()).toMatchObject([{ dryRun: false, repeated: 10, skipped: 0 }]);
  expect(await cluster.committed(group, topic)).toEqual([0]);
});

test('dlq lists dead letters, and redrives them only with --yes, once', async () => {
  const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
  const [first, second] = await cluster.publish(topic, ['a', 'b']);
  const listener = ([message], context) => void (message.properties.RETRY_TOPIC || context.deadLetter(message));
  const consumer = await startConsumer(cluster, group, topic, { listener });
  const list = async () => (await cli(cluster, ['dlq', 'list', group])).lines.map((line) => line.replace(/^\S+ /, ''));
  await until(async () => (await list()).length === 2);

  const faults = await cluster.faults();
  const writes = faults.intercept([...SENDS, RequestCode.CONSUMER_SEND_MSG_BACK, RequestCode.LOCK_BATCH_MQ]);
  expect((await cli(faults, ['dlq', 'redrive', group])).stdout).toContain('Would redrive 2 dead letters');
  expect(writes.requests).toEqual([]);
  const lowerCase = first.msgId.toLowerCase();
  expect((await cli(cluster, ['dlq', 'redrive', group, lowerCase, '--yes'])).stdout).toBe('Redrove 1 dead letter.\n');
  expect(await cli(cluster, ['dlq', 'redrive', group, first.msgId, 'typo', '--yes'])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/redriven already.\ntypo is not among.*\nRedrove 0/),
  });
  expect(await list()).toEqual([`${second.msgId} ${topic} reason="rejected" b`]);
  await until(() => consumer.seen.length === 3);
});

describe('an empty answer never stands for a failure', () => {
  const commands = ['dlq list', 'dlq redrive', 'lag'];

  test.each(commands)('%s refuses a misspelt group', async (command) => {
    const { code, stdout, stderr } = await cli(cluster, [...command.split(' '), cluster.newGroup()]);
    expect({ code, stdout, stderr }).toEqual({ code: 1, stdout: '', stderr: expect.stringContaining('spelling') });
  });

  test.each(commands)('%s fails when the name server is up and no broker is', async (command) => {
    await using mock = await MockCluster.start();
    await mock.stopServer('broker-a');
    const { code, stderr } = await cli(mock, [...command.split(' '), 'billing']);
    expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringContaining('No master broker') });
  });

  test('a group that is known by its offsets alone has no dead letters', async () => {
    const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
    await cluster.commit(group, (await cluster.queues(topic))[0], 0);
    const { code, stderr } = await cli(cluster, ['dlq', 'list', group]);
    expect({ code, stderr }).toEqual({ code: 0, stderr: expect.stringContaining('no dead letters') });
  });

  test('lag and why do not count a retry topic that only holds the notes of a lite pull group', async () => {
    const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
    const options = { namesrvAddr: cluster.namesrvAddr, consumerGroup: group };
    await (await started(pullConsumer(options, `${topic}-missing`))).shutdown();
    await until(async () => (await cluster.queues(`%RETRY%${group}`).catch(() => [])).length > 0);
    const unknown = await cli(cluster, ['lag', group]);
    expect(unknown).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('its lag is unknown') });
    expect((await cli(cluster, ['why', group])).stdout).not.toContain('%RETRY%');

    await (await started(pullConsumer(options, topic))).shutdown();
    expect((await cli(cluster, ['lag', group])).stdout.match(/^\S+/gm)).toEqual(['TOPIC', topic, 'total']);
  });

  test('lag fails for a topic whose only broker has no master', async () => {
    await using mock = await MockCluster.start({ brokers: 2, slaves: true, topics: { other: 1 } });
    mock.createTopic('orders', { queues: 1, brokers: 'broker-b' });
    await using consumer = await startConsumer(mock, 'billing', 'other');
    await mock.stopServer('broker-b');
    const { code, stderr } = await cli(mock, ['lag', consumer.consumerGroup, 'orders']);
    expect({ code, stderr }).toEqual({ code: 1, stderr: expect.stringContaining('its lag is unknown') });
  });
});

test('reset reads a time without seconds as that minute', async () => {
  const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
  await cluster.commit(group, (await cluster.queues(topic))[0], 0);
  const [{ to }] = (await cli(cluster, ['reset', group, topic, '--to', '202501021659', '--json'])).json();
  expect(to).toBe(new Date(2025, 0, 2, 16, 59).toISOString());
});
