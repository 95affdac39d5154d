import { inspect } from 'node:util';
import { credentials } from 'amqplib';
import { readAmqpOptions } from './options';
import { earlierDeliveries, isNearLimit, requeueDelayOf } from './redelivery';

const read = (options) => readAmqpOptions({ url: 'amqp://127.0.0.1', queues: 'q', ...options });

describe('url', () => {
  test.each([
    ['amqp://localhost', { protocol: 'amqp', hostname: 'localhost', vhost: '' }],
    [
      ' AMQPS://u@[::1]:1/%2f\n',
      { protocol: 'amqps', hostname: '::1', port: 1, username: 'u', password: '', vhost: '/' },
    ],
    [
      'amqp://:token@localhost/v?heartbeat=0&frameMax=8192&other=1',
      {
        protocol: 'amqp',
        hostname: 'localhost',
        username: '',
        password: 'token',
        vhost: 'v',
        heartbeat: '0',
        frameMax: '8192',
      },
    ],
  ])('%j is read', (url, target) => {
    expect(read({ url }).url[0].target).toEqual(target);
  });

  test.each([
    ['http://user:s3cret@127.0.0.1', /must look like/],
    ['user:s3cret@127.0.0.1', /must look like/],
    ['amqp://user:s3cret', /must look like/],
    ['amqp://user:s3cret@', /must look like/],
    ['amqp://user:s3cret@127.0.0.1:99999', /must look like/],
    ['amqp://user:s3cret@127.0.0.1,127.0.0.2', /must look like/],
    [new URL('amqp://user:s3cret@127.0.0.1'), /must look like/],
    ['amqp://user:s3cret/x@127.0.0.1', /where its password ends/],
    ['amqp://user:1234#s3cret@127.0.0.1', /where its password ends/],
    ['amqp://user:x@s3cret?a=b@127.0.0.1', /where its password ends/],
    ['amqp://user:s3cret@127.0.0.1,amqp://user:s3cret@127.0.0.2', /go in an array/],
    ['amqp://user:s3cret\n@127.0.0.1', /line break/],
    ['amqp://user:s3cret%e9@127.0.0.1', /% in its password/],
    ['amqp://user:s3cret%41%@127.0.0.1', /% in its password/],
    ['amqp://user:s3cret%00@127.0.0.1', /%00 in its password/],
    ['amqp://user:s3cret@127.0.0.1/50%de', /% in its vhost/],
    ['amqp://user:s3cret@127.0.0.1/team#1', /part of its vhost/],
    ['amqp://user:s3cret@127.0.0.1/why?not', /part of its vhost/],
    [`amqp://user:s3cret@127.0.0.1/${'订'.repeat(86)}`, /255 bytes/],
  ])('%j is refused without being shown', async (url, problem) => {
    const error = await (async () => read({ url }))().catch((thrown) => thrown);
    expect(error).toMatchObject({ code: 'INVALID_ARGUMENT', message: expect.stringMatching(problem) });
    expect(inspect(error)).not.toContain('s3cret');
  });
});

test.each([
  [{ url: 'amqp://a:b@127.0.0.1', socketOptions: { credentials: credentials.plain('c', 'd') } }, /only one/],
  [{ socketOptions: { credentials: { username: 'a', password: 'b' } } }, /credentials\.plain/],
  [{ socketOptions: { key: 'text', passphrase: 1234 } }, /socketOptions\.passphrase is not/],
  [{ socketOptions: { key: '/etc/client.key' } }, /Check key/],
  [{ queues: 'amq.gen-1' }, /parking: false/],
  [{ queues: 'q'.repeat(249) }, /parking: false/],
  [{ deliveryLimit: -1 }, /deliveryLimit must be/],
])('%j is refused', (options, problem) => {
  expect(() => read(options)).toThrow(problem);
});

describe('redelivery', () => {
  const message = (headers, redelivered = true) => ({ fields: { redelivered }, properties: { headers } });

  test('the requeue delay doubles up to a minute', () => {
    const delays = [1, 2, 3, 6, 7, 5000].map((n) => requeueDelayOf(message({ 'x-delivery-count': n }), read({})));
    expect(delays).toEqual([1000, 2000, 4000, 32_000, 60_000, 60_000]);
    expect(requeueDelayOf(message(), read({ requeueDelayMs: 90_000 }))).toBe(90_000);
  });

  test('deliveries that RabbitMQ 4.3 does not hold against the limit are attempts, and park nothing', () => {
    const returned = message({ 'x-acquired-count': 30, 'x-delivery-count': 2 });
    expect([earlierDeliveries(returned), isNearLimit(returned, 20)]).toEqual([30, false]);
  });

  test("a publisher's own count is not believed", () => {
    for (const forged of [message({ 'x-delivery-count': 19 }, false), message({ 'x-delivery-count': Infinity })]) {
      expect([earlierDeliveries(forged), isNearLimit(forged, 20)]).toEqual([Number(forged.fields.redelivered), false]);
    }
  });
});
