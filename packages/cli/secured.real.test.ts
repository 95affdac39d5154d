import { RequestCode, until } from '../../scripts/scenario';
import { startCluster } from '../../scripts/cluster';
import { bodiesOf, collect, newAdmin, numbered, startProducer, warmUp } from '../producer/producer.fixture';
import { cli } from './cli.fixture';

const isV5 = process.env.ROCKETMQ_CLUSTER === '5.5.1';
const reader = { accessKey: 'billing-reader', secretKey: 'reader-secret', topics: ['orders'], groups: ['billing'] };
const envOf = ({ accessKey, secretKey }) => ({
  env: { ROCKETMQ_ACCESS_KEY: accessKey, ROCKETMQ_SECRET_KEY: secretKey },
});

async function expectStoredAlike(cluster, options, shares) {
  const admin = newAdmin(cluster, { credentials: cluster.credentials });
  await admin.createTopic('shared', { queues: 1 });
  const producer = await startProducer(cluster, options);
  if (shares) await warmUp(producer, { topic: 'shared', body: 'warm' });
  const send = (body) => producer.send({ topic: 'shared', body, tags: 't', shardingKey: 'k' });
  const results = [await send('0')];
  await producer.fetchPublishMessageQueues('shared');
  results.push(...(await Promise.all(['1', '2'].map(send))));
  expect(producer.requests.includes(RequestCode.SEND_BATCH_MESSAGE)).toBe(shares);
  const messages = await until(async () => {
    const list = await collect(await admin.read('shared', { from: { offset: results[0].queueOffset } }));
    return list.length === 3 && list;
  });
  expect(bodiesOf(messages)).toEqual(numbered(3));
  messages.forEach(({ properties, offsetMsgId }, index) => {
    expect(properties).toEqual({ ...messages[0].properties, UNIQ_KEY: results[index].msgId });
    expect(offsetMsgId).toBe(results[index].offsetMsgId);
  });
}

describe('with ACL', () => {
  let cluster;
  beforeAll(async () => {
    cluster = await startCluster({ acl: { subscribers: [reader] } });
    await newAdmin(cluster, { credentials: cluster.credentials }).createTopic('orders', { queues: 1 });
  });
  afterAll(() => cluster.stop());

  test('sends that share a request are stored as lone ones', () =>
    expectStoredAlike(cluster, { credentials: cluster.credentials }, true));

  test('the command takes credentials from the environment, and a subscriber can tail under its group', async () => {
    expect((await cli(cluster, ['send', 'orders', 'hello'], envOf(cluster.credentials))).code).toBe(0);
    const tail = ['tail', 'orders', '--from', 'begin', '--count', '1', '--body', '--reader-group', 'billing'];
    expect(await cli(cluster, tail, envOf(reader))).toMatchObject({ code: 0, stdout: 'hello\n' });
    const denied = await cli(cluster, ['send', 'orders', 'no'], envOf(reader));
    expect(denied).toMatchObject({ code: 1, stderr: expect.stringMatching(/denied .*"orders"/) });
  });

  test('why reports denied access, and never the secret', async () => {
    const { code, stdout, stderr } = await cli(
      cluster,
      ['why', 'billing', 'orders'],
      envOf({ ...reader, secretKey: 'wrong-secret' }),
    );
    expect([code, stdout]).toEqual([3, expect.stringMatching(/^ACCESS_DENIED[^]*ROCKETMQ_SECRET_KEY/)]);
    expect(stdout + stderr).not.toContain('wrong-secret');
  });

  test("why tells a subscriber's account whether it may consume", async () => {
    const why = async (group) => (await cli(cluster, ['why', group, 'orders'], envOf(reader))).stdout;
    expect(await why('billing')).not.toContain('may not consume');
    expect(await why('audit')).toMatch(/may not consume.*"audit"/);
  });
});

(isV5 ? describe : describe.skip)('through the proxy', () => {
  let cluster;
  beforeAll(async () => void (cluster = await startCluster({ proxy: true })));
  afterAll(() => cluster.stop());

  test('sends go alone, as the proxy hides what the broker adds to them, and tail reads them', async () => {
    const proxy = { namesrvAddr: cluster.proxyAddr };
    await expectStoredAlike(cluster, proxy, false);
    expect((await cli(proxy, ['tail', 'shared', '--no-follow', '--body', '--tags', 't'])).lines).toEqual(numbered(3));
    expect((await cli(proxy, ['lag', 'billing'])).stderr).toContain('seems to be a proxy');
  });

  test('a timed message goes to a topic of that type', async () => {
    await newAdmin(cluster).createTopic('timed', { queues: 1, messageType: 'DELAY' });
    const proxy = { namesrvAddr: cluster.proxyAddr };
    expect(await cli(proxy, ['send', 'timed', 'later', '--deliver-at', '2s'])).toMatchObject({ code: 0, stderr: '' });
    expect((await cli(proxy, ['tail', 'timed', '--from', 'begin', '-c', '1', '--body'])).stdout).toBe('later\n');
  });
});
