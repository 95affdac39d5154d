import { Ledger } from './ledger';

/** Messages 0 to 4 of one queue, stored 100 ms apart, and their deliveries as `[key, at]`. */
function judge(deliveries, outage?) {
  const queue = 'broker-a/0';
  const ledger = new Ledger();
  for (const [key, at] of deliveries) ledger.record({ key, queue, offset: key, at });
  const sent = [0, 1, 2, 3, 4].map((key) => ({ key, queue, offset: key, at: key * 100 }));
  return { passed: ledger.hasPassed(sent), ...ledger.close(sent, outage) };
}

const promptly = (keys) => keys.map((key, index) => [key, 400 + index]);

test.each([
  ['a clean run', [0, 1, 2, 3, 4], { passed: true, lost: 0, repeated: 0, outOfOrder: 0 }],
  ['a gap', [0, 1, 3, 4], { passed: false, lost: 1, repeated: 0, outOfOrder: 1 }],
  ['a replay', [0, 1, 2, 1, 2, 3, 4], { lost: 0, repeated: 2, outOfOrder: 0 }],
  ['a swap', [0, 2, 1, 3, 4], { lost: 0, repeated: 0, outOfOrder: 2 }],
  ['two owners at once', [0, 1, 2, 1, 3, 2, 4], { repeated: 2, outOfOrder: 2 }],
])('the ledger sees %s', (_, keys, expected) => {
  expect(judge(promptly(keys))).toMatchObject(expected);
});

test.each([
  ['other keys that go ahead', [0, 3, 1, 2, 4], 0],
  ['a swap within a key', [0, 4, 1, 2, 3], 1],
])('by key, the ledger judges %s', (_, offsets, outOfOrder) => {
  const ledger = new Ledger({ byKey: true });
  for (const [at, offset] of offsets.entries()) ledger.record({ key: offset, queue: 'broker-a/0', offset, at });
  expect(ledger.close([])).toMatchObject({ outOfOrder });
});

test('a pause runs from when a message waits, less an outage of its own broker', () => {
  const deliveries = [10, 110, 5200, 5201, 5202].map((at, key) => [key, at]);
  expect(judge(deliveries).pauseMs).toBe(5000);
  expect(judge(deliveries, { from: 0, to: 5000, brokerName: 'broker-a' }).pauseMs).toBe(200);
  expect(judge(deliveries, { from: 0, to: 5000, brokerName: 'broker-b' }).pauseMs).toBe(5000);
});
