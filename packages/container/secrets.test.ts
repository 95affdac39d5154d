import net from 'node:net';
import { inspect } from 'node:util';
import { credentials } from 'amqplib';
import { rocketMQSource, SimpleMessageListenerContainer } from '.';
import { listen } from '../remoting/server.fixture';
import { amqpSource } from './amqp';
import { createContainer, eventually } from './container.fixture';

const SECRET = '73310842';
const url = `amqp://user:${SECRET}@127.0.0.1:1`;
const show = (value) => inspect(value, { depth: null, showHidden: true, getters: true, maxStringLength: null });
/** The forms in which a secret is pasted into the wrong place. */
const MISPLACED = [url, [url], new URL(url), { [url]: url }, JSON.stringify({ secretKey: SECRET }), Buffer.from(url)];

test.each([
  [
    'amqpSource',
    amqpSource,
    { url, queues: 'q' },
    'url queues declare consumerTagStrategy requeueDelayMs maxRequeueDelayMs parking deliveryLimit socketOptions uri',
  ],
  [
    'rocketMQSource',
    rocketMQSource,
    { consumerGroup: 'g', namesrvAddr: '127.0.0.1:1', topics: 't' },
    'consumerGroup namesrvAddr topics credentials tls namespace maxReconsumeTimes',
  ],
  [
    'the container',
    (options) => new SimpleMessageListenerContainer(options),
    { source: amqpSource({ url, queues: 'q' }), listener() {} },
    'source converter listener errorHandler acknowledgeMode prefetchCount retry missingQueuesFatal logger connectionFactory',
  ],
])('%s shows no secret, wherever it is put', (_, make, valid, names) => {
  const tries = MISPLACED.flatMap((value) => [value, ...names.split(' ').map((name) => ({ ...valid, [name]: value }))]);
  const shown = [valid, ...tries].map((options) => {
    try {
      return show(make(options));
    } catch (error) {
      return show(error);
    }
  });
  expect(shown.filter((text) => text.includes(SECRET))).toEqual([]);
});

test.each([
  { key: 'text', passphrase: Number(SECRET) },
  { key: [{ pem: 'text', passphrase: Number(SECRET) }] },
  { pfx: Buffer.from('text'), passphrase: Number(SECRET) },
  { key: SECRET, passphrase: SECRET },
  { key: Number(SECRET) },
  { credentials: `user:${SECRET}` },
  { credentials: { username: 'user', password: SECRET } },
])('the socketOptions %j are refused without being shown', async (socketOptions) => {
  const make = async () => amqpSource({ url: 'amqps://127.0.0.1:1', queues: 'q', socketOptions });
  const error = await make().catch((thrown) => thrown);
  expect(error.code).toBe('INVALID_ARGUMENT');
  expect(show(error)).not.toContain(SECRET);
});

test.each([
  [`amqp://user:${SECRET}@`, {}],
  [`amqps://user:${SECRET}@`, { passphrase: SECRET }],
  ['amqp://', { credentials: credentials.plain('user', SECRET) }],
])(
  'a failing connection to %s shows no secret in errors, events, logs or the container',
  async (start, socketOptions) => {
    await using server = await listen(
      net.createServer((socket) =>
        socket
          .on('error', () => {})
          .end('HTTP/1.1 400\r\n')
          .resume(),
      ),
    );
    const source = amqpSource({ url: `${start}${server.address}`, queues: 'q', socketOptions });
    const container = createContainer({ source, listener() {} });
    const starting = container.start().catch((thrown) => thrown);
    await eventually(() => expect(container.logs).not.toEqual([]));
    const running = show([container, container.status()]);
    await container.stop();
    expect(container.emitted()).toContain('fault');
    expect(running + show([await starting, source, container.events, container.logs])).not.toContain(SECRET);
  },
);
