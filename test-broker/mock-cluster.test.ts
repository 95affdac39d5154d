import { once } from 'node:events';
import { connect } from 'node:net';
import { deflateSync } from 'node:zlib';
import fc from 'fast-check';
import { encodeBatch } from '../packages/protocol/batch';
import { compressBody } from '../packages/compression/compression';
import { parseBody, serializeBody } from '../packages/protocol/json';
import { splitAddress } from '../packages/remoting/address';
import { encodeFrame } from '../packages/remoting/command';
import { until } from '../scripts/scenario';
import { MockCluster, RequestCode, ResponseCode } from '.';
import { RawClient, sendFields } from './raw-client.fixture';

const HOUR = 3_600_000;
const HELD = { sysFlag: 6, suspendTimeoutMillis: 15_000 };
const QUEUE = { topic: 't', queueId: 0 };
let cleanups = [];

async function start(options = {}) {
  const cluster = await MockCluster.start({ topics: { t: 1 }, ...options });
  cleanups.push(() => cluster.stop());
  const newClient = (answer?) => {
    const client = new RawClient(cluster, answer);
    cleanups.push(() => client.close());
    return client;
  };
  const publish = (...bodies) => cluster.publish(bodies.map((body) => ({ topic: 't', body })));
  return { cluster, client: newClient(), newClient, publish };
}

const bodiesOf = (messages) => messages.map(({ body }) => String(body));

afterEach(async () => {
  for (const cleanup of cleanups.reverse()) await cleanup();
  cleanups = [];
});

describe('starting and stopping', () => {
  test.each([
    [{ topic: {} }, 'Did you mean topics?'],
    [{ topics: ['orders'] }, 'such as { orders: 4 }'],
    [{ topics: { orders: 0 } }, 'topics.orders must be a whole number from 1'],
    [{ topics: { 'a b': 1 } }, 'A topic name must be'],
    [{ version: '5.3.3' }, "version must be '5.5.1' or '4.9.7'"],
    [{ delayLevelsMs: [] }, 'a list of milliseconds'],
    [{ tls: true }, 'models neither ACL nor TLS'],
  ])('%j is refused', (options, message) => expect(MockCluster.start(options)).rejects.toThrow(message));

  test.each([
    ['5.x', 515],
    [4, 407],
    [' v4.9 ', 407],
  ])('version %j is understood', async (version, number) => {
    const { client } = await start({ version });
    expect((await client.pull()).version).toBe(number);
  });

  test('a fixed port is used, refused while taken, and free after stop', async () => {
    const { cluster } = await start();
    const { host, port } = splitAddress(cluster.namesrvAddr);
    expect(host).toBe('127.0.0.1');
    await expect(MockCluster.start({ port })).rejects.toMatchObject({ code: 'PORT_UNAVAILABLE' });
    await cluster.stop();
    expect(() => cluster.publish([])).toThrow('has been stopped');
    expect((await start({ port })).cluster.namesrvAddr).toBe(cluster.namesrvAddr);
  });

  test('a stopped broker leaves the route, and returns with its messages and offsets but no members or locks', async () => {
    const { cluster, client, publish } = await start({ brokers: 2, nameServers: 2 });
    const route = async () => {
      const reply = await client.request(RequestCode.GET_ROUTEINFO_BY_TOPIC, QUEUE, undefined, { server: 'namesrv-2' });
      return parseBody(reply.body).queueDatas.map(({ brokerName }) => brokerName);
    };
    publish('a');
    await Promise.all([client.heartbeat('me'), client.lock('me'), client.commit(1), cluster.stopServer('namesrv')]);
    await cluster.stopServer('broker-a');
    expect(await route()).toEqual(['broker-b']);
    await expect(client.pull()).rejects.toMatchObject({ code: 'CONNECTION_FAILED' });
    await cluster.startServer('broker-a');
    expect(await route()).toEqual(['broker-a', 'broker-b']);
    expect((await client.pull()).bodies).toEqual(['a']);
    expect([cluster.offsets('g', 't')[0].committed, cluster.members('g'), cluster.locks('g')]).toEqual([1, [], []]);
    await expect(cluster.stopServer('broker-z')).rejects.toThrow('one of namesrv, namesrv-2, broker-a, broker-b');
  });

  test('a killed broker loses the commits of its last five seconds', async () => {
    const { cluster, client } = await start({ topics: { t: 2 } });
    await Promise.all([client.heartbeat('me'), client.commit(3)]);
    cluster.advanceTime(5000);
    await Promise.all([client.commit(4), client.commit(5), client.commit(1, { queueId: 1 })]);
    await cluster.killServer('broker-a');
    expect(cluster.offsets('g', 't').map(({ committed }) => committed)).toEqual([3, undefined]);
  });

  test("a 5.x slave copies its master's offsets once a minute, and serves pulls only if allowed", async () => {
    const { cluster, client } = await start({ slaves: true, slaveReadEnable: false });
    const slave = { server: 'broker-a-slave' };
    await Promise.all([client.heartbeat('me'), client.commit(7)]);
    cluster.advanceTime(60_000);
    await client.commit(8);
    cluster.advanceTime(50_000);
    await cluster.stopServer('broker-a');
    const fields = { consumerGroup: 'g', ...QUEUE };
    expect((await client.request(RequestCode.QUERY_CONSUMER_OFFSET, fields, undefined, slave)).ext.offset).toBe('7');
    expect((await client.pull({}, slave)).code).toBe(ResponseCode.SYSTEM_BUSY);
  });
});

describe('publish', () => {
  test('takes queues in turn across brokers, and keeps a sharding key on one', async () => {
    const { cluster, publish } = await start({ brokers: 2, topics: { t: 2 } });
    const place = ({ messageQueue: { brokerName, queueId }, queueOffset }) => `${brokerName}/${queueId}/${queueOffset}`;
    const expected = ['broker-a/0/0', 'broker-a/1/0', 'broker-b/0/0', 'broker-b/1/0', 'broker-a/0/1'];
    expect([...publish('a', 'b', 'c'), ...publish('d', 'e')].map(place)).toEqual(expected);
    const keyed = cluster.publish([1, 2, 3].map(() => ({ topic: 'new', body: '', shardingKey: 'k' })));
    expect(keyed.map(({ queueOffset }) => queueOffset)).toEqual([0, 1, 2]);
  });

  test.each([
    [{ body: { a: 1 } }, 'write json in place of body'],
    [{ tag: 'a' }, 'Write tags'],
    [{ queueId: 1 }, '"t" has no queue 1'],
    [{ brokerName: 'b' }, 'has no queue on "b"'],
    [{ topic: 'other' }, 'Call createTopic first'],
    [{ properties: { a: 'x\u0002TAGS\u0001y' } }, 'properties.a must be text without'],
    [{ properties: { a: 'x'.repeat(40_000) } }, 'over the limit of 32767'],
    [{ body: Buffer.alloc(4 * 1024 * 1024 + 1) }, 'over the limit of 4194304'],
    [{ deliverAt: new Date(NaN) }, 'deliverAt must be'],
    [{ deliverAt: Date.now() + 100 * HOUR }, 'more than 3 days'],
    [{ bornHost: 'localhost:1' }, 'an IP address and a port'],
    [{ sysFlag: 0xc0 }, 'batch of messages is cut short'],
  ])('a bad message is refused, and its neighbours are not stored (%#)', async (fields, message) => {
    const { cluster } = await start({ autoCreateTopicEnable: false });
    const good = { topic: 't', body: 'a' };
    expect(() => cluster.publish([good, { ...good, ...fields }])).toThrow(message);
    expect(cluster.messages('t')).toEqual([]);
  });

  test('raw records reach the wire as given, and an offset past 2^53 finds its record', async () => {
    const { cluster, client } = await start({ firstCommitLogOffset: 2n ** 53n + 1n });
    const inner = ['x', 'y', 'z'].map((text) => ({ flag: 0, body: Buffer.from(text), properties: '' }));
    cluster.publish([
      { topic: 't', body: 'corrupt', sysFlag: 0x301, bornHost: '[::1]:4', storeHost: '[2001:db8::1]:5' },
      { topic: 't', body: encodeBatch(inner), sysFlag: 0xc0 },
      { topic: 't', body: deflateSync('zipped'), sysFlag: 0x301 },
    ]);
    const { records } = await client.pull();
    expect(records[0]).toMatchObject({ sysFlag: 0x331, bornHost: '[::1]:4', storeHost: '[2001:db8::1]:5' });
    expect(records.map(({ queueOffset }) => queueOffset)).toEqual([0, 1, 4]);
    expect(await client.pull({ queueOffset: 2, maxMsgNums: 1 })).toMatchObject({
      records: [{ queueOffset: 1 }],
      next: 4,
    });
    expect(bodiesOf(cluster.messages('t'))).toEqual(['corrupt', 'x', 'y', 'z', 'zipped']);

    expect(String(records[0].commitLogOffset)).toBe('9007199254740993');
    expect((await client.sendBack({ commitLogOffset: 2 ** 53 }, { delayLevel: -1 })).code).toBe(1);
    await client.sendBack(records[0], { delayLevel: -1 });
    expect(bodiesOf(cluster.deadLetters('g'))).toEqual(['corrupt']);
  });

  test('a body sent with zstd can be viewed at once', async () => {
    const { cluster, client } = await start();
    const { body, sysFlag } = await compressBody(Buffer.from('squeezed'), 'ZSTD');
    await client.request(RequestCode.SEND_MESSAGE, sendFields({ sysFlag }), body);
    expect(bodiesOf(cluster.messages('t'))).toEqual(['squeezed']);
  });

  test('bodies of any size come back whole and in order', async () => {
    const { cluster, client } = await start();
    const size = fc.oneof(fc.nat(100), fc.nat(150_000), fc.integer({ min: 261_900, max: 262_200 }), fc.nat(900_000));
    const sizes = fc.sample(size, { seed: 1, numRuns: 80 });
    const bodies = sizes.map((length, index) => Buffer.alloc(length, index));
    cluster.publish(bodies.map((body) => ({ topic: 't', body })));
    const pulled = [];
    while (pulled.length < bodies.length) pulled.push(...(await client.pull({ queueOffset: pulled.length })).records);
    expect(pulled.filter(({ body }, index) => !body.equals(bodies[index]))).toEqual([]);
    expect(new Set(pulled.map(({ commitLogOffset }) => String(commitLogOffset))).size).toBe(80);
  });
});

describe('time', () => {
  test('delays pass when the clock is moved, and wake a held pull', async () => {
    const { cluster, client } = await start();
    cluster.publish([
      { topic: 't', body: 'two hours', delayLevel: 18 },
      { topic: 't', body: 'one hour', deliverAt: new Date(cluster.now() + HOUR) },
    ]);
    const arrived = cluster.interceptOnce(RequestCode.PULL_MESSAGE).first;
    const held = client.pull(HELD);
    await arrived;
    cluster.advanceTime(HOUR);
    expect((await held).bodies).toEqual(['one hour']);
    cluster.advanceTime(HOUR);
    expect(bodiesOf(cluster.messages('t'))).toEqual(['one hour', 'two hours']);
  });

  test('short delay levels and holds end in real time', async () => {
    const { cluster, client } = await start({ delayLevelsMs: [20] });
    expect((await client.pull({ ...HELD, suspendTimeoutMillis: 10 })).code).toBe(ResponseCode.PULL_NOT_FOUND);
    cluster.publish({ topic: 't', body: 'a', delayLevel: 9 });
    expect(cluster.messages('t')).toEqual([]);
    expect((await client.pull(HELD)).bodies).toEqual(['a']);
  });

  test('4.9 has no timed delivery', async () => {
    const { cluster } = await start({ version: '4.9' });
    expect(() => cluster.publish({ topic: 't', body: 'a', deliverAt: Date.now() + 1000 })).toThrow('Use delayLevel');
  });

  test('old messages expire, by age or on request', async () => {
    const { cluster, client, publish } = await start();
    publish('old', 'old');
    const [old] = cluster.messages('t');
    cluster.advanceTime(71 * HOUR);
    publish('a', 'b');
    cluster.advanceTime(2 * HOUR);
    expect(await client.pull()).toMatchObject({ code: ResponseCode.PULL_OFFSET_MOVED, next: 2 });
    expect((await client.sendBack(old)).code).toBe(ResponseCode.SYSTEM_ERROR);
    const query = await client.request(RequestCode.QUERY_CONSUMER_OFFSET, { consumerGroup: 'g', ...QUEUE });
    expect(query.code).toBe(ResponseCode.QUERY_NOT_FOUND);
    cluster.expireMessages('t', { beforeOffset: 3 });
    expect(bodiesOf(cluster.messages('t'))).toEqual(['b']);
    cluster.expireMessages('t');
    expect(cluster.offsets('g', 't')).toMatchObject([{ minOffset: 4, maxOffset: 4 }]);
  });

  test.each([
    ['5', undefined],
    ['4.9', 2],
  ])('on %s a topic that is created again starts at 0, and the old offset is %s', async (version, committed) => {
    const { cluster, client, publish } = await start({ version });
    publish('a', 'b');
    cluster.configureGroup('g');
    await client.request(RequestCode.UPDATE_CONSUMER_OFFSET, { consumerGroup: 'g', ...QUEUE, commitOffset: 2 });
    cluster.deleteTopic('t');
    expect((await client.pull()).code).toBe(ResponseCode.TOPIC_NOT_EXIST);
    expect(() => cluster.deleteTopic('t')).toThrow('does not exist');
    cluster.createTopic('t', { queues: 1 });
    publish('c');
    expect(cluster.offsets('g', 't')).toMatchObject([{ minOffset: 0, maxOffset: 1, committed }]);
  });

  test('new messages get the offsets of those that were lost', async () => {
    const { cluster, publish } = await start();
    publish('a', 'b', 'c');
    cluster.loseMessages('t', { fromOffset: 1 });
    expect(publish('d')).toMatchObject([{ queueOffset: 1 }]);
    expect(bodiesOf(cluster.messages('t'))).toEqual(['a', 'd']);
  });

  test('a group without retry queues has its send-backs acknowledged and dropped', async () => {
    const { cluster, client, publish } = await start();
    publish('a');
    cluster.configureGroup('g', { retryQueueNums: 0 });
    expect((await client.sendBack(cluster.messages('t')[0])).code).toBe(ResponseCode.SUCCESS);
    cluster.advanceTime(HOUR);
    expect(cluster.messages('%RETRY%g')).toEqual([]);
  });

  test('moving the clock ends the locks of clients that have gone, and leaves connected ones alone', async () => {
    const { cluster, client, newClient } = await start();
    const owner = newClient();
    await Promise.all([owner.heartbeat('owner'), owner.lock('owner')]);
    cluster.advanceTime(HOUR);
    expect([await client.lock('next'), cluster.members('g')]).toEqual([false, ['owner']]);
    owner.close();
    await until(() => cluster.members('g').length === 0);
    expect(await client.lock('next')).toBe(false);
    cluster.advanceTime(60_000);
    expect(await client.lock('next')).toBe(true);
    expect(cluster.locks('g')).toEqual([{ ...QUEUE, brokerName: 'broker-a', clientId: 'next' }]);
    cluster.expireLocks();
    expect(cluster.locks('g')).toEqual([]);
  });

  test('a lock that is not renewed runs out', async () => {
    const { client } = await start({ lockTtlMs: 20 });
    await client.lock('first');
    expect(await until(() => client.lock('second'))).toBe(true);
  });
});

describe('waitForIdle', () => {
  const [soon, patient] = [{ timeoutMs: 20 }, { timeoutMs: 30_000 }];

  test('says what is pending, and resolves once that is committed', async () => {
    const { cluster, client, publish } = await start();
    publish('a', 'b');
    await expect(cluster.waitForIdle('g', soon)).rejects.toThrow('no consumer of that group has subscribed');
    await Promise.all([client.heartbeat('me'), client.commit(1)]);
    await expect(cluster.waitForIdle('g', soon)).rejects.toThrow('t@broker-a#0 has 1 left (offset 1 of 2)');
    await Promise.all([cluster.waitForIdle('g', patient), client.commit(2)]);
    client.close();
    await until(() => cluster.members('g').length === 0);
    publish('c');
    await expect(cluster.waitForIdle('g', soon)).rejects.toThrow('the group has no members; t@broker-a#0 has 1 left');
  });

  test('does not take a misspelt topic for an idle one', async () => {
    const { cluster } = await start();
    await expect(cluster.waitForIdle('g', { ...soon, topics: ['t', 'tt'] })).rejects.toThrow('"tt" does not exist');
  });

  test('counts a retry only once it is due, which skipDelays brings about', async () => {
    const { cluster, client, publish } = await start();
    publish('a');
    await Promise.all([client.heartbeat('me'), client.sendBack(cluster.messages('t')[0]), client.commit(1)]);
    await cluster.waitForIdle('g');
    await expect(cluster.waitForIdle('g', { ...soon, skipDelays: true })).rejects.toThrow('%RETRY%g@broker-a#0 has 1');
    await cluster.waitForIdle('g', { topics: 't' });
  });

  test('skips thousands of delayed messages in few moves of the clock, and in order', async () => {
    const { cluster, client } = await start();
    const bodies = Array.from({ length: 3000 }, (_, index) => String(index));
    cluster.publish(
      bodies.map((body, index) => ({ topic: 't', body, deliverAt: cluster.now() + (index + 1) * 60_000 })),
    );
    await client.heartbeat('me');
    const moves = jest.spyOn(cluster, 'advanceTime');
    const allDue = until(() => cluster.offsets('g', 't')[0].maxOffset === bodies.length);
    await Promise.all([
      cluster.waitForIdle('g', { ...patient, skipDelays: true }),
      allDue.then(() => client.commit(bodies.length)),
    ]);
    expect(moves.mock.calls.filter(([ms]) => ms > 0).length).toBeLessThan(100);
    expect(bodiesOf(cluster.messages('t'))).toEqual(bodies);
  });

  test('asks each member of a broadcast group', async () => {
    const { cluster, newClient, publish } = await start();
    publish('a');
    const offsets = { one: 1, two: 0 };
    for (const id in offsets) {
      const table = () => new Map([[{ ...QUEUE, brokerName: 'broker-a' }, offsets[id]]]);
      const member = newClient(() => ({ code: 0, body: serializeBody({ messageQueueTable: table() }) }));
      await member.heartbeat(id, 'g', [{ topic: 't' }], { messageModel: 'BROADCASTING' });
    }
    const verdict = await until(async () => {
      const said = await cluster.waitForIdle('g', soon).then(() => 'idle', String);
      return !said.includes('has not answered') && said;
    });
    expect(verdict).toMatch(/: t@\S+ has 1 left .* for "two"\.$/);
    offsets.two = 1;
    await cluster.waitForIdle('g', patient);
    cluster.goSilent();
    await expect(cluster.waitForIdle('g', soon)).rejects.toThrow('has not answered');
  });
});

describe('faults', () => {
  const send = (client, body, options = {}) =>
    client.request(RequestCode.SEND_MESSAGE, sendFields({}), Buffer.from(body), options);

  test('a request can be answered, or carried out with its reply lost', async () => {
    const { cluster, client } = await start();
    cluster.interceptOnce(RequestCode.SEND_MESSAGE, ({ reply }) => reply({ code: ResponseCode.SYSTEM_BUSY }));
    expect((await send(client, 'refused')).code).toBe(ResponseCode.SYSTEM_BUSY);
    cluster.interceptOnce(RequestCode.SEND_MESSAGE, async ({ forward, socket }) => {
      await forward();
      socket.destroy();
    });
    await expect(send(client, 'stored')).rejects.toMatchObject({ code: 'CONNECTION_FAILED' });
    cluster.interceptOnce(RequestCode.SEND_MESSAGE, ({ socket }) => socket.destroy());
    await expect(send(client, 'cut')).rejects.toMatchObject({ code: 'CONNECTION_FAILED' });
    expect(bodiesOf(cluster.messages('t'))).toEqual(['stored']);
  });

  test('watching keeps the order of requests, and holding one changes it', async () => {
    const { cluster, client } = await start();
    const watch = cluster.intercept(({ body }) => body.includes('watched'));
    cluster.intercept(
      ({ body }) => body.includes('slow'),
      () => until(() => cluster.messages('t').length === 3),
    );
    await Promise.all(['slow', 'watched 1', 'plain', 'watched 2'].map((body) => send(client, body)));
    expect(bodiesOf(cluster.messages('t'))).toEqual(['watched 1', 'plain', 'watched 2', 'slow']);
    watch.remove();
    await send(client, 'watched 3');
    expect(bodiesOf(watch.requests)).toEqual(['watched 1', 'watched 2']);
  });

  test('a notice to a client can be dropped', async () => {
    const { cluster, client } = await start();
    const dropped = cluster.intercept(RequestCode.NOTIFY_CONSUMER_IDS_CHANGED, ({ drop }) => drop());
    await client.heartbeat('me');
    await client.pull();
    expect([dropped.requests.length, client.heard]).toEqual([1, []]);
  });

  test('an error in a handler fails the request, and stop reports it', async () => {
    const { cluster, client } = await start();
    cluster.interceptOnce(RequestCode.PULL_MESSAGE, () => Promise.reject(new Error('my assertion')));
    expect(await client.pull()).toMatchObject({ code: ResponseCode.SYSTEM_ERROR, remark: 'my assertion' });
    await expect(cluster.stop()).rejects.toThrow('my assertion');
    expect(() => cluster.intercept(RequestCode.NO_SUCH_CODE)).toThrow('The matcher must be a RequestCode');
  });

  test('silence swallows requests on old connections, or on all until healed', async () => {
    const { cluster, client, newClient } = await start();
    const timesOut = (from) => expect(send(from, 'lost', { timeoutMs: 50 })).rejects.toMatchObject({ code: 'TIMEOUT' });
    await client.pull();
    cluster.silenceConnections();
    await timesOut(client);
    await send(newClient(), 'a');
    cluster.goSilent('broker-a');
    await timesOut(newClient());
    await until(() => cluster.connectionCount('broker-a') === 3);
    cluster.cutConnections();
    await cluster.heal();
    await send(newClient(), 'b');
    expect(bodiesOf(cluster.messages('t'))).toEqual(['a', 'b']);
  });
});

describe('what it is not', () => {
  test.each([
    ['a peek', 200052, {}],
    ['a delayed transaction', RequestCode.SEND_MESSAGE, sendFields({ properties: { TRAN_MSG: 'true', DELAY: '1' } })],
  ])('%s is refused in so many words', async (_, code, fields) => {
    const { cluster, client } = await start();
    expect(await client.request(code, fields)).toMatchObject({
      code: ResponseCode.REQUEST_CODE_NOT_SUPPORTED,
      remark: expect.stringContaining('MockCluster does not model'),
    });
    expect(cluster.messages('t')).toEqual([]);
  });

  test.each([
    ['an oversized frame', Buffer.from('7fffffff', 'hex')],
    ['a header that is not JSON', Buffer.from('00000006000000027b7b', 'hex')],
    ['an empty frame', Buffer.alloc(4)],
    ['HTTP', Buffer.from('GET / HTTP/1.1\r\n\r\n')],
  ])('%s closes only its own connection', async (_, bytes) => {
    const { cluster, client, publish } = await start();
    const held = client.pull(HELD);
    const socket = connect(splitAddress(cluster.addressOf('broker-a'))).on('error', () => undefined);
    socket.resume().write(bytes);
    await once(socket, 'close');
    publish('a');
    expect((await held).bodies).toEqual(['a']);
  });

  test('requests with missing or senseless parts are answered, and leave it working', async () => {
    const { cluster, client, publish } = await start();
    const names = [...Object.keys(sendFields({})), 'consumerGroup', 'group', 'offset', 'timestamp', 'commitOffset'];
    const value = fc.constantFrom('t', 'g', '0', '-1', '1e99', '__proto__', '9007199254740991');
    const ext = fc.record(Object.fromEntries(names.map((name) => [name, value])));
    const body = fc.constantFrom('', 'null', '[]', '{}', '{"mqSet":3}', '{"consumerDataSet":[{"groupName":"g"}]}');
    const request = fc.tuple(fc.constantFrom(...Object.values(RequestCode)), ext, body.map(Buffer.from));
    await Promise.all(fc.sample(request, { seed: 1, numRuns: 1000 }).map((parts) => client.request(...parts)));
    const socket = connect(splitAddress(cluster.namesrvAddr));
    socket.end(encodeFrame({ code: 0 }, { encoding: 0, version: 0, opaque: 5, flag: 1 }));
    await once(socket.resume(), 'close');
    const [{ queueOffset }] = publish('after');
    expect((await client.pull({ queueOffset })).bodies).toEqual(['after']);
  });
});
