import { createServer } from 'node:http';
import { DefaultMQProducer } from 'rocketmq-remoting';
import { MockCluster, RequestCode } from 'rocketmq-remoting/testing';
import { until } from '../../scripts/scenario';
import { listen } from '../remoting/server.fixture';
import { RawClient } from '../../test-broker/raw-client.fixture';
import { failureOf, pushConsumer, received, started, startProducer } from './clients.fixture';

async function addressServer(answer) {
  const paths = [];
  const server = await listen(createServer((request, response) => (paths.push(request.url), answer(response))));
  return { ...server, paths, url: `http://${server.address}/rocketmq/nsaddr?token=hunter2` };
}

test.concurrent('name servers come from the URL, follow its list, and outlast the address server', async () => {
  await using cluster = await MockCluster.start({ nameServers: 2, topics: { a: 1, b: 1, c: 1 } });
  let list = cluster.addressOf('namesrv');
  await using server = await addressServer((response) => response.end(`${list}\n`));
  await using producer = await startProducer({ namesrvAddr: server.url });
  await using consumer = await started(pushConsumer({ namesrvAddr: server.url, consumerGroup: 'g' }, 'a'));
  await producer.send({ topic: 'a', body: 'x' });
  await received(consumer, 1);
  expect(server.paths).toEqual(['/rocketmq/nsaddr?token=hunter2']);

  list = cluster.addressOf('namesrv-2');
  await cluster.stopServer('namesrv');
  await until(() => producer.send({ topic: 'b', body: 'x' }));
  await server.close();
  await producer.send({ topic: 'c', body: 'x' });
});

test.concurrent("a consumer's running info names the address server without its query", async () => {
  await using cluster = await MockCluster.start({ topics: { a: 1 } });
  await using server = await addressServer((response) => response.end(cluster.namesrvAddr));
  await using consumer = await started(pushConsumer({ namesrvAddr: server.url, consumerGroup: 'g' }, 'a'));
  cluster.publish({ topic: 'a', body: 'x' });
  await received(consumer, 1);
  using operator = Object.assign(new RawClient(cluster), { [Symbol.dispose]: () => operator.close() });
  const fields = { consumerGroup: 'g', clientId: cluster.members('g')[0] };
  const { body } = await operator.request(RequestCode.GET_CONSUMER_RUNNING_INFO, fields);
  expect(String(body)).toContain(`"http://${server.address}/rocketmq/nsaddr"`);
  expect(String(body)).not.toContain('hunter2');
});

test.concurrent.each([
  ['an error status', (response) => response.writeHead(404).end(), 'CONNECTION_FAILED', /HTTP status 404/],
  ['a redirect', (response) => response.writeHead(302, { location: '/other' }).end(), 'CONNECTION_FAILED', /302/],
  ['nothing', (response) => response.end('\n'), 'CONNECTION_FAILED', /lists no name server/],
  ['a page', (response) => response.end('Please sign in'), 'PROTOCOL_VIOLATION', /did not answer with a list/],
  ['too much', (response) => response.write('1'.repeat(100_000)), 'PROTOCOL_VIOLATION', /did not answer with a list/],
  ['a cut connection', (response) => response.destroy(), 'CONNECTION_FAILED', /cannot be reached/],
  ['half an answer', (response) => response.write('127.'), 'CONNECTION_FAILED', /cannot be reached/],
])('an address server that gives %s is named, without its query', async (_, answer, code, words) => {
  await using server = await addressServer(answer);
  await using producer = await startProducer({ namesrvAddr: server.url });
  const error = await failureOf(producer.send({ topic: 't', body: 'x' }));
  expect(error).toMatchObject({ code, message: expect.stringMatching(words) });
  expect(error.message).toContain(`"http://${server.address}/rocketmq/nsaddr"`);
  expect(server.paths).toHaveLength(1);
});

test('a URL cannot be mixed with name servers', () => {
  const create = (namesrvAddr) => () => new DefaultMQProducer({ producerGroup: 'p', namesrvAddr });
  expect(create('127.0.0.1:1;http://127.0.0.1:1/nsaddr')).toThrow(/either name servers, or/);
  expect(create('http://127.0.0.1:99999/nsaddr')).toThrow(/valid URL/);
  expect(create('http://127.0.0.1:1/;http://127.0.0.1:2/')).not.toThrow();
});
