import dns from 'node:dns';
import http from 'node:http';
import http2 from 'node:http2';
import net from 'node:net';
import { performance } from 'node:perf_hooks';
import tls from 'node:tls';
import { until } from '../../scripts/scenario';
import { listen, serveFrames } from '../remoting/server.fixture';
import { failureOf, pullConsumer, pushConsumer } from './clients.fixture';
import { namespaceInAddress, namesrvAddrRule } from './namesrv-address';

const read = (value) => namesrvAddrRule(value, 'namesrvAddr');
const queuesAt = (namesrvAddr) => pullConsumer({ namesrvAddr, consumerGroup: 'billing' }, 't').fetchMessageQueues('t');
const queueDatas = '"queueDatas":[{"brokerName":"b","perm":6,"readQueueNums":2,"writeQueueNums":2}]';
const routeWith = (addresses) => ({
  code: 0,
  body: Buffer.from(`{"brokerDatas":[{"brokerAddrs":${addresses},"brokerName":"b"}],${queueDatas}}`),
});
const ROUTE = routeWith('{}');
const NO_SUCH_TOPIC = { code: 17 };
const QUEUES = [0, 1].map((queueId) => ({ topic: 't', brokerName: 'b', queueId }));

afterEach(() => jest.restoreAllMocks());

describe('namesrvAddr', () => {
  test.each([
    ['a:1;b:2', ['a:1', 'b:2']],
    [' a:1 , b ;\n', ['a:1', 'b:9876']],
    ['a:1，b:2；a:1', ['a:1', 'b:2']],
    ['a：1', ['a:1']],
    [
      ['a:1 b:2', 'c'],
      ['a:1', 'b:2', 'c:9876'],
    ],
    ['HTTP://mq.example:80/', ['mq.example:80']],
    ['[::1]:1;[::1];fd00::2', ['[::1]:1', '[::1]:9876', '[fd00::2]:9876']],
  ])('%j is read', (value, expected) => {
    expect(read(value)).toEqual(expected);
  });

  test.each([
    [' ; ', 'No name server'],
    ...['a:0', 'a:65536', 'a:b', '9876', 'a:1/path', '[zz]:1'].map((value) => [value, 'is not host:port']),
    ['::1:9876', 'in brackets'],
    ['https://a', 'set the tls option'],
    ['user:s3cret@a', /^[^3]*credentials option\.$/],
    ['user:s3,cret@a', /^[^3]*credentials option\.$/],
    ...['a:1?secretKey=s3cret', '{"secretKey":"s3cret"}'].map((value) => [value, /^(?!.*s3cret).*is not host:port/]),
    [9876, 'must be a string'],
  ])('%j is refused: %s', (value, words) => {
    expect(() => read(value)).toThrow(words);
  });

  test('NAMESRV_ADDR stands in, and a cloud host name gives the namespace', () => {
    jest.replaceProperty(process, 'env', { NAMESRV_ADDR: 'http://MQ_INST_12_aB.mq.example:80' });
    expect([namespaceInAddress(read(undefined)), namespaceInAddress(read('mq.example'))]).toEqual([
      'MQ_INST_12_aB',
      undefined,
    ]);
  });
});

test.each([
  ['HTTP', () => http.createServer(), /not speak RocketMQ remoting but HTTP/],
  ['gRPC', () => http2.createServer(), /not speak RocketMQ remoting but gRPC/],
  ['TLS', () => tls.createServer(), /TLS.*set the tls option/i],
  ['SSH', () => net.createServer((socket) => socket.write('SSH-2.0-x\r\n')), /RocketMQ remoting port/],
])('a port that speaks %s says so at the start', async (_, create, words) => {
  await using server = await listen(create());
  const error = await failureOf(pushConsumer({ namesrvAddr: server.address, consumerGroup: 'billing' }, 't').start());
  expect(error.message).toMatch(words);
  expect(error.message).toContain(server.address);
});

test('TLS to a plain port, and a port that is closed, say what to check', async () => {
  await using server = await listen(http.createServer());
  const start = () =>
    failureOf(pushConsumer({ namesrvAddr: server.address, consumerGroup: 'g', tls: true }, 't').start());
  expect(await start()).toMatchObject({ code: 'TLS_FAILED', message: expect.stringContaining('port speaks TLS') });
  await server.close();
  expect(await start()).toMatchObject({ code: 'CONNECTION_FAILED', message: expect.stringContaining('ECONNREFUSED') });
});

test.each(['{0:"a:1",1:"b:1"}', '{"0":"a:1","1":"b:1"}'])('a route with the keys %s gives the queues', async (keys) => {
  await using server = await serveFrames(() => routeWith(keys));
  expect(await queuesAt(server.address)).toEqual(QUEUES);
});

test.each([
  ['hangs up', (_, socket) => void socket.destroy()],
  ['has just restarted, empty', () => NO_SUCH_TOPIC],
  ['refuses', () => ({ code: 1 })],
  ['sends nonsense', () => ({ code: 0, body: Buffer.from('{"broker') })],
])('when a name server %s, the next is asked', async (_, answer) => {
  jest.spyOn(Math, 'random').mockReturnValue(0);
  await using bad = await serveFrames(answer);
  await using good = await serveFrames(() => ROUTE);
  expect([await queuesAt([bad.address, good.address]), bad.received.length]).toEqual([QUEUES, 1]);
  await good.close();
  await expect(queuesAt([bad.address, good.address])).rejects.toMatchObject({ retriable: true });
});

/** These name servers list no broker on which a group's start on a missing topic could be stored. */
const FROM_THE_START = { consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' };

test('a name server that does not answer is waited for once, and not asked again while another serves', async () => {
  jest.spyOn(Math, 'random').mockReturnValue(0);
  await using silent = await serveFrames(() => undefined);
  await using good = await serveFrames(({ ext }) => (ext.topic === 't' ? ROUTE : NO_SUCH_TOPIC));
  const options = { namesrvAddr: [silent.address, good.address], consumerGroup: 'g', requestTimeoutMs: 300 };
  await using consumer = pullConsumer({ ...options, ...FROM_THE_START }, 'absent');
  await consumer.start();
  expect(await consumer.fetchMessageQueues('t')).toEqual(QUEUES);
  await expect(consumer.fetchMessageQueues('other')).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });
  expect(silent.received).toHaveLength(1);
});

test("when the name server's name is repointed and the old one stays up, empty, the client moves over", async () => {
  await using old = await serveFrames(() => NO_SUCH_TOPIC);
  const { lookup } = dns;
  const target = { address: '127.0.0.1', family: 4 };
  jest
    .spyOn(dns, 'lookup')
    .mockImplementation((host, ...rest) =>
      host === 'mq.test' ? process.nextTick(rest.at(-1), null, [target]) : lookup(host, ...rest),
    );
  await using consumer = pullConsumer(
    { namesrvAddr: `mq.test:${old.port}`, consumerGroup: 'g', ...FROM_THE_START },
    'absent',
  );
  await consumer.start();
  // New connections now reach the replacement, while the old one is still served.
  old.server.close();
  await using replacement = await serveFrames(() => ROUTE, old.port);
  await expect(consumer.fetchMessageQueues('t')).rejects.toMatchObject({ code: 'TOPIC_NOT_FOUND' });

  const clock = performance.now.bind(performance);
  jest.spyOn(performance, 'now').mockImplementation(() => clock() + 5000);
  expect(await until(() => consumer.fetchMessageQueues('t'))).toEqual(QUEUES);
  await until(() => old.sockets.every((socket) => socket.destroyed));
  expect(replacement.sockets).toHaveLength(1);
});
