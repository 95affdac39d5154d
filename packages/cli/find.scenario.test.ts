import { DefaultMQProducer, MQAdmin } from 'rocketmq-remoting';
import { until, useCluster } from '../../scripts/scenario';
import { numbered } from '../producer/producer.fixture';
import { cli, clientOptions, consume } from './cli.fixture';

const cluster = useCluster();
const DAY_MS = 86_400_000;

/** A broker indexes a message a moment after it has stored it. */
function findUntil(topic, words, isDone = ({ messages }) => messages.length > 0) {
  let last;
  const look = async () => isDone((last = (await cli(cluster, ['find', topic, ...words, '--json'])).json()[0])) && last;
  return until(look, () => `another result than ${JSON.stringify(last)}`);
}

const statesOf = ({ messages }) => Object.fromEntries(messages[0]?.groups.map((it) => [it.group, it.state]) ?? []);

test.concurrent('finds a message by key and by either id, and says what each group has done with it', async () => {
  const topic = await cluster.createTopic({ queues: 1, brokers: 2 });
  const [done, behind, other, failing] = numbered(4).map(() => cluster.newGroup());
  await using producer = new DefaultMQProducer({ ...clientOptions(cluster), producerGroup: 'shop', enableTrace: true });
  await producer.start();
  const body = 'large enough to be compressed'.padEnd(5000);
  const sent = await producer.send({ topic, body, tags: 'paid', keys: ['Aa', 'o-1'] });
  // This key has the same hash as "Aa".
  await producer.send({ topic, body: 'another', tags: 'paid', keys: ['BB'] });
  await cluster.commit(behind, sent.messageQueue, 0);
  const fail = () => {
    throw new TypeError('no');
  };
  await using _a = await consume(cluster, done, topic, undefined, { enableTrace: true });
  await using _b = await consume(cluster, other, topic, undefined, { selector: 'refunded' });
  await using _c = await consume(cluster, failing, topic, fail, { maxReconsumeTimes: 1 });

  const expected = { [done]: 'consumed', [behind]: 'waiting', [other]: 'filtered', [failing]: 'dead' };
  const isFinal = (result) =>
    statesOf(result)[failing] === 'dead' &&
    statesOf(result)[done] === 'consumed' &&
    result.messages[0].trace.length === 3;
  const byKey = await findUntil(topic, ['--key', 'Aa'], isFinal);
  expect(byKey).toMatchObject({ messages: [{ state: 'stored', message: { msgId: sent.msgId, body } }], truncated: [] });
  expect(statesOf(byKey)).toEqual(expected);
  const [{ copies, trace }] = byKey.messages;
  expect(copies.map(({ kind }) => kind)).toEqual(['stored', 'delayed', 'retry', 'dead']);
  expect(trace.map(({ kind, group, outcome }) => ({ kind, group, outcome }))).toEqual([
    { kind: 'sent', group: 'shop', outcome: 'success' },
    { kind: 'consumeStarted', group: done, outcome: undefined },
    { kind: 'consumeEnded', group: done, outcome: 'success' },
  ]);
  for (const id of [sent.msgId.toLowerCase(), sent.offsetMsgId, copies[3].message.offsetMsgId])
    expect((await findUntil(topic, ['--id', id])).messages).toEqual(byKey.messages);

  const { stdout } = await cli(cluster, ['find', '-t', topic, '-k', 'o-1']);
  expect(stdout).toContain(`group ${failing}: dead letter (2 failures; retries exhausted: TypeError)`);
  await until(async () =>
    (await cli(cluster, ['dlq', 'discard', failing, '-k', 'o-1', '-y'])).stdout.includes('Discarded 1'),
  );
  expect(statesOf(await findUntil(topic, ['--key', 'o-1']))[failing]).toBe('discarded');
});

test.concurrent('finds a delayed message, and not one of another topic with the same key', async () => {
  const [topic, otherTopic] = await Promise.all([cluster.createTopic(), cluster.createTopic()]);
  const key = cluster.newTopicName();
  const isV5 = cluster.version === '5.5.1';
  const properties = isV5 ? { TIMER_DELIVER_MS: String(Date.now() + DAY_MS) } : { DELAY: '1' };
  await cluster.publish(otherTopic, [{ body: 'other', keys: [key], properties }]);
  await cluster.publish(topic, [{ body: 'later', keys: [key], properties }]);
  const { messages } = await findUntil(topic, ['--key', key]);
  expect(messages).toMatchObject([{ message: { body: 'later' }, groups: [] }]);
  expect(messages[0].copies[0].kind).toBe('delayed');
  // A delay level of the test clusters may have passed already.
  if (isV5) expect((await cli(cluster, ['find', topic, '-k', key])).stdout).toMatch(/is delayed[^]*\n {2}due +\d{4}-/);
});

test.concurrent('finds a transaction as a half while it is open, and in the topic once it is committed', async () => {
  const topic = await cluster.createTopic();
  const options = { producerGroup: cluster.newGroup(), checkTransaction: () => 'UNKNOWN' };
  await using producer = new DefaultMQProducer({ ...clientOptions(cluster), ...options });
  await producer.start();
  await producer.sendInTransaction({ topic, body: 'a', keys: [topic] }, async () => {
    expect((await findUntil(topic, ['--key', topic])).messages).toMatchObject([
      { state: 'half', message: { body: 'a' } },
    ]);
  });
  const { messages } = await findUntil(topic, ['--key', topic], (result) => result.messages[0].state === 'stored');
  expect(messages).toMatchObject([{ message: { topic, body: 'a' } }]);
});

test.concurrent("says when the broker's limit has cut the result, and fails when there is nothing", async () => {
  const topic = await cluster.createTopic({ queues: 1 });
  await cluster.publish(
    topic,
    numbered(70).map((body) => ({ body, keys: ['many'] })),
  );
  await using admin = new MQAdmin(clientOptions(cluster));
  const bodies = numbered(70).slice(6);
  const run = await until(async () => {
    const result = await cli(cluster, ['find', topic, '--key', 'many', '--json']);
    return result.json()[0].messages.at(-1)?.message.body === '69' && result;
  });
  expect(run.json()[0].messages.map(({ message }) => message.body)).toEqual(bodies);
  expect(run.stderr).toMatch(/incomplete: "broker-a".*--until/);
  expect((await admin.find(topic, { key: 'many', until: new Date(Date.now() - DAY_MS) })).messages).toEqual([]);
  for (const words of [
    ['--key', 'Many'],
    ['--id', '7F00000100002A9F0000000000000001'],
  ])
    expect(await cli(cluster, ['find', topic, ...words])).toMatchObject({
      code: 1,
      stdout: '',
      stderr: expect.stringContaining('No message'),
    });
});
