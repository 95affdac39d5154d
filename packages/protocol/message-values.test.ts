import assert from 'node:assert/strict';
import { MockCluster } from '../../test-broker';
import { checkMatchers } from './matchers.fixture';

test("Jest's matchers compare and print messages by their fields", () =>
  checkMatchers(expect, ({ message }) => message));

test('deepStrictEqual tells messages apart by their fields, and shows which differ', async () => {
  await using cluster = await MockCluster.start({ topics: { orders: 1 } });
  cluster.publish(['paid', 'refunded'].map((tags) => ({ topic: 'orders', body: '1', tags })));
  const [paid, refunded] = cluster.messages('orders');
  assert.deepEqual(paid, cluster.messages('orders')[0]);
  expect(() => assert.deepEqual(paid, refunded)).toThrow(/tags: 'paid'/);
  expect(structuredClone(paid).topic).toBe('orders');
});

test('the mock publishes json and a copy, and refuses a spread', async () => {
  await using cluster = await MockCluster.start();
  cluster.publish({ topic: 'orders', json: { id: 2n ** 60n }, tags: 'paid', properties: { tenant: 'a' } });
  const [message] = cluster.messages('orders');
  cluster.publish(message.copyTo('audit'));
  const [copy] = cluster.messages('audit');
  expect(copy.copyTo('any')).toEqual(message.copyTo('any'));
  expect(copy.json()).toEqual({ id: 2n ** 60n });
  expect(() => cluster.publish({ ...message, topic: 'audit' })).toThrow(/copyTo/);
});
