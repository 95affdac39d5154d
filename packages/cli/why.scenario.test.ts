import { RequestCode, until, useCluster } from '../../scripts/scenario';
import { startConsumer } from '../producer/producer.fixture';
import { toSelector, toSubscriptionData } from '../protocol/selector';
import { cli } from './cli.fixture';

const cluster = useCluster();

async function stage(messages = ['a'], queues = 2) {
  const [topic, group] = [await cluster.createTopic({ queues }), cluster.newGroup()];
  await cluster.publish(topic, messages);
  const why = (args = [group, topic], via = cluster) => cli(via, ['why', ...args, '--observe', '200ms']);
  /** Waits for a line that starts with `code`, as members take a moment to settle, and gives it. */
  const finds = async (code, ...rest) => {
    let last;
    const line = await until(
      async () => (last = await why(...rest)).lines.find((text) => text.startsWith(code)),
      () => `${code} in ${last?.stdout}${last?.stderr}`,
    );
    expect(last.code).toBe(last.lines[0] === 'No problem found.' ? 0 : 3);
    return line;
  };
  return { topic, group, why, finds, start: (options) => startConsumer(cluster, group, topic, options) };
}

/** Has the broker list a member that reads nothing and answers nothing. */
function register(clientID: string, groupName: string, topic: string) {
  const data = {
    groupName,
    consumeType: 'CONSUME_PASSIVELY',
    messageModel: 'CLUSTERING',
    consumeFromWhere: 'CONSUME_FROM_LAST_OFFSET',
    subscriptionDataSet: [toSubscriptionData(topic, toSelector(), 1)],
  };
  return cluster.call(
    'broker-a',
    RequestCode.HEART_BEAT,
    {},
    { clientID, producerDataSet: [], consumerDataSet: [data] },
  );
}

test('a healthy group has no problem, and its dead letters are pointed out', async () => {
  const { topic, group, start, finds, why } = await stage();
  await start({ listener: ([message], context) => context.deadLetter(message) });
  await cluster.waitForIdle(group, topic);
  await finds('The group has 1 dead letter:');
  expect(await why([group])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^No problem found[^]*1 member, .* 0 messages waiting/),
  });
});

test('no members', async () => {
  const { group, finds } = await stage();
  expect(await finds('NO_MEMBERS')).toContain(group);
});

test('a topic that does not exist, and one that the group does not subscribe to', async () => {
  const { topic, group, start, finds } = await stage();
  await start();
  await finds('TOPIC_NOT_FOUND', [group, cluster.newTopicName()]);
  expect(await finds('NOT_SUBSCRIBED', [group, await cluster.createTopic()])).toContain(`It subscribes to "${topic}"`);
});

test('an empty topic, and a member too many', async () => {
  const { start, finds, why } = await stage([], 1);
  await Promise.all([start(), start()]);
  await finds('Nothing has been sent');
  await until(async () => (await why()).stdout.includes('got no queue'));
});

test('conflicting subscriptions', async () => {
  const { start, finds } = await stage();
  await Promise.all([start({ selector: 'paid' }), start({ selector: 'refunded' })]);
  const line = await finds('SUBSCRIPTION_CONFLICT');
  expect(['("paid")', '("refunded")'].filter((words) => !line.includes(words))).toEqual([]);
});

test('two consumers with one client id', async () => {
  const { topic, group, start, finds } = await stage();
  const clientID = (await start()).status().clientId;
  await register(clientID, group, topic);
  expect(await finds('DUPLICATE_CLIENT_ID')).toContain(clientID);
});

test('queues that nobody owns, and queues that two own', async () => {
  const { topic, start, finds } = await stage();
  const firstOnly = { name: 'FIRST', allocate: (_group, _clientId, queues) => queues.slice(0, 1) };
  const options = { allocateMessageQueueStrategy: firstOnly, drainTimeoutMs: 0 };
  await Promise.all([start(options), start(options)]);
  expect(await finds('UNOWNED_QUEUES')).toContain(`No member owns "${topic}@broker-a#1".`);
  expect(await finds('CONTESTED_QUEUES')).toContain(`"${topic}@broker-a#0"`);
});

test('a listener that runs past its timeout, with the message and the member', async () => {
  const { topic, group, start, finds } = await stage(['fine', 'hangs', 'fine'], 1);
  const consumer = await start({
    listener: ([{ body }]) => (body.toString() === 'hangs' ? new Promise(() => undefined) : undefined),
    consumeOrderly: true,
    consumeTimeoutMs: 100,
  });
  await until(async () => (await cluster.committed(group, topic))[0] === 1);
  const { msgId } = (await cluster.messages(topic))[1];
  expect(await finds('STUCK_OFFSET')).toContain(
    `"${msgId}", from offset 1 of "${topic}@broker-a#0", which "${consumer.status().clientId}" owns`,
  );
});

test('a member that is listed and does not answer is named as the cause, and not the listener', async () => {
  const { topic, group, finds } = await stage(['a'], 1);
  await cluster.commit(group, (await cluster.queues(topic))[0], 0);
  await register('10.0.0.1@gone', group, topic);
  const line = await finds('STUCK_OFFSET');
  expect(line).toMatch(/"10.0.0.1@gone".* frozen, or have left/);
  expect(line).not.toContain('A listener is slow');
});

test('a filter that matches nothing, with the tags that there are', async () => {
  const { start, finds, why } = await stage([{ body: 'a', tags: 'Paid' }]);
  await start({ selector: 'paid' });
  expect(await finds('FILTER_MATCHES_NOTHING')).toContain('Their tags are "Paid"');
  expect((await why()).stdout).not.toContain('STUCK_OFFSET');
});

test('a broker whose advertised address cannot be reached', async () => {
  const { topic, group, finds } = await stage();
  const faults = await cluster.faults();
  await faults.refuseConnections('broker-a');
  expect(await finds('BROKER_UNREACHABLE', [group, topic], faults)).toMatch(
    /"broker-a" advertises "127.0.0.1:\d+".*brokerIP1/,
  );
});

test('a group that is denied consuming', async () => {
  const { topic, group, finds } = await stage();
  await cluster.commit(group, (await cluster.queues(topic))[0], 0);
  await cluster.call(
    'broker-a',
    RequestCode.UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
    {},
    { groupName: group, consumeEnable: false },
  );
  expect(await finds('ACCESS_DENIED')).toContain(group);
});
