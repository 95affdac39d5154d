import { now } from '../support/time';
import { Tally, TopicStats } from './topic-stats';

test('rates add up the queues of a topic and cover the last minute; failures cover an hour', () => {
  const [stats, start] = [new TopicStats(), now()];
  const [a, b] = [new Tally(), new Tally()];
  for (let second = 1; second <= 100; second++) {
    if (second <= 10) {
      a.addCall(10);
      b.addCall(30);
      a.addPull(4);
      Object.assign(a, { pulled: 5, consumed: 3 });
      Object.assign(b, { consumed: 1, failed: 1 });
    }
    stats.collect(
      [a, b].map((tally) => ['orders', tally]),
      start + second * 1000,
    );
    if (second !== 10) continue;
    const rates = { pullRT: 4, pullTPS: 5, consumeRT: 20, consumeOKTPS: 4, consumeFailedTPS: 1 };
    for (const [name, rate] of Object.entries(rates)) expect(stats.statusOf('orders')[name]).toBeCloseTo(rate, 0);
  }
  expect(Object.values(stats.statusOf('orders'))).toEqual([0, 0, 0, 0, 0, 10]);
  stats.collect([], start + 3_700_000);
  expect(stats.statusOf('orders').consumeFailedMsgs).toBe(0);
});
