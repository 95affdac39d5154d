import { MockCluster } from '../../test-broker';

/** Checks Jest's or Vitest's matchers on received messages. */
export async function checkMatchers(expect, print: (error) => string): Promise<void> {
  await using cluster = await MockCluster.start({ topics: { orders: 1 } });
  cluster.publish(['paid', 'refunded'].map((tags) => ({ topic: 'orders', body: '1', tags, keys: `key-${tags}` })));
  const [paid, refunded] = cluster.messages('orders');
  const [paidAgain] = cluster.messages('orders');
  expect(paid).toEqual(paidAgain);
  expect(paid).toStrictEqual(paidAgain);
  expect(paid).not.toEqual(refunded);
  expect([paid]).not.toContainEqual(refunded);
  expect(paid).toMatchObject({ topic: 'orders', tags: 'paid', keys: ['key-paid'] });
  expect(paid).toEqual(expect.objectContaining({ tags: 'paid' }));

  // Each failure must be the matcher's own, and show the value that differs.
  const report = (assertion): string => {
    try {
      assertion();
      return 'It passed.';
    } catch (error) {
      return print(error);
    }
  };
  expect(report(() => expect(paid).toEqual(refunded))).toMatch(/key-paid/);
  expect(report(() => expect(paid).toMatchObject({ tags: 'refunded' }))).toMatch(/paid/);
}
