import { setTimeout as sleep } from 'node:timers/promises';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { newStage, numbers, range, sorted, take } from './lite-pull.fixture';

const cluster = useCluster();
const scenario = test.concurrent;

describe('seek', () => {
  scenario('goes to an offset or either end, and the last of several calls wins', async () => {
    const { queue, start, publish, committed } = await newStage(cluster, 100);
    await using consumer = await start({ autoCommit: false });
    const stale = await take(consumer, 5);
    for (const [target, first] of [
      [50, 50],
      [3, 3],
      ['begin', 0],
    ]) {
      await consumer.seek(queue, target);
      expect(numbers(await take(consumer, 2))).toEqual([first, first + 1]);
    }
    await consumer.commit(stale);
    expect(await committed()).toEqual([0]);
    void consumer.seek(queue, new Date(0));
    void consumer.seek(queue, 70);
    expect(numbers(await take(consumer, 1))).toEqual([70]);
    await consumer.seek(queue, 'end');
    await consumer.commit();
    await publish(100, 101);
    expect([await committed(), numbers(await take(consumer, 1))]).toEqual([[100], [100]]);
  });

  scenario('a bad target names the valid range or the owned queues, and moves nothing', async () => {
    const { queue, topic, start } = await newStage(cluster, 10);
    await using consumer = await start();
    await take(consumer, 2);
    for (const offset of [-1, 11]) await expect(consumer.seek(queue, offset)).rejects.toThrow('range is 0 to 10');
    for (const target of [1.5, 'first', new Date(NaN)])
      await expect(consumer.seek(queue, target)).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
    await expect(consumer.seek({ ...queue, queueId: 9 }, 0)).rejects.toThrow(`It owns ${topic}@broker-a#0.`);
    expect(numbers(await take(consumer, 1))).toEqual([2]);
  });

  scenario('on an empty queue every target is 0', async () => {
    const { queue, start, publish } = await newStage(cluster);
    await using consumer = await start();
    for (const target of [0, 'begin', 'end', new Date(0), new Date()]) await consumer.seek(queue, target);
    await expect(consumer.seek(queue, 1)).rejects.toThrow('range is 0 to 0');
    await publish(0, 1);
    expect(numbers(await take(consumer, 1))).toEqual([0]);
  });

  scenario('a date gives the first message at or after it, among many of the same millisecond', async () => {
    const { queue, topic, start, publish } = await newStage(cluster);
    for (const from of [0, 100, 200]) await publish(from, from + 100).then(() => sleep(10));
    const times = (await cluster.messages(topic)).map((message) => message.storeTimestamp);
    expect(new Set(times).size).toBeLessThan(times.length);
    await using consumer = await start();
    for (const time of new Set(times.flatMap((at) => [at - 1, at, at + 1]))) {
      const first = times.filter((at) => at < time).length;
      expect([time, await consumer.offsetForTimestamp(queue, time)]).toEqual([time, first]);
    }
    await consumer.seek(queue, new Date(times[150]));
    expect(numbers(await take(consumer, 1))).toEqual([times.indexOf(times[150])]);
  });

  // A real broker deletes only whole commit log files, hours later.
  (cluster.kind === 'mock' ? scenario : test.skip)(
    'after expiry the range begins at the oldest message left',
    async () => {
      const { queue, topic, start, publish } = await newStage(cluster, 50);
      await using consumer = await start();
      cluster.mock.expireMessages(topic, { beforeOffset: 20 });
      await expect(consumer.seek(queue, 19)).rejects.toThrow('range is 20 to 50');
      for (const target of ['begin', new Date(0)]) {
        await consumer.seek(queue, target);
        expect(numbers(await take(consumer, 1))).toEqual([20]);
      }
      cluster.mock.expireMessages(topic, { beforeOffset: 50 });
      await expect(consumer.seek(queue, 49)).rejects.toThrow('range is 50 to 50');
      await consumer.seek(queue, 'begin');
      await publish(50, 51);
      expect(numbers(await take(consumer, 1))).toEqual([50]);
    },
  );
});

describe('assign', () => {
  async function startAssigned(stage, queues, options?) {
    const consumer = stage.create(options);
    consumer.assign(queues);
    await consumer.start();
    return consumer;
  }

  scenario('reads just those queues, commits for the group and never joins it', async () => {
    const stage = await newStage(cluster, 20, { queues: 2, brokers: 2 });
    await using consumer = stage.create();
    const queues = await consumer.fetchMessageQueues(stage.topic);
    consumer.assign([queues[0], queues[3]]);
    expect(() => consumer.subscribe(stage.topic)).toThrow('cannot be mixed');
    await consumer.start();
    expect(sorted(numbers(await take(consumer, 10)))).toEqual([0, 3, 4, 7, 8, 11, 12, 15, 16, 19]);
    await consumer.commit();
    expect([queues, await stage.committed()]).toEqual([stage.queues, [5, 0, 0, 5]]);
    expect([await cluster.members(stage.group), consumer.faults]).toEqual([[], []]);
  });

  scenario("a new group's start offsets are stored by the time start() resolves", async () => {
    const stage = await newStage(cluster, 12, { queues: 1, brokers: 2 });
    const options = { consumeFromWhere: 'CONSUME_FROM_MAX_OFFSET', autoCommit: false };
    await using consumer = await startAssigned(stage, stage.queues, options);
    expect(await stage.committed()).toEqual([6, 6]);
    await stage.publish(12, 14);
    expect(sorted(numbers(await take(consumer, 2)))).toEqual([12, 13]);
  });

  scenario('after the start it takes effect at once, and a seek may follow at once', async () => {
    const stage = await newStage(cluster, 40, { queues: 2 });
    const [even, odd] = stage.queues;
    await using consumer = await startAssigned(stage, [even]);
    expect(numbers(await take(consumer, 2))).toEqual([0, 2]);
    consumer.assign([odd]);
    expect(numbers(await take(consumer, 2))).toEqual([1, 3]);
    consumer.assign([even]);
    expect(numbers(await take(consumer, 2))).toEqual([4, 6]);
    consumer.assign([odd]);
    consumer.assign([even]);
    await consumer.seek(even, 10);
    expect(numbers(await take(consumer, 2))).toEqual([20, 22]);
    consumer.assign([even], 'new');
    await cluster.publish(stage.topic, [{ body: '40', tags: 'new', queueId: 0 }]);
    expect(numbers(await take(consumer, 1))).toEqual([40]);
    consumer.assign([]);
    expect([consumer.assignment(), await consumer.poll(50), consumer.faults]).toEqual([[], [], []]);
  });

  scenario('a stale reply that arrives after a queue was left and regained moves no position', async () => {
    const [stage, faults] = [await newStage(cluster, 20), await cluster.faults()];
    let release;
    const isBacklogPull = ({ code, ext }) => code === RequestCode.PULL_MESSAGE && ext.maxMsgNums !== '1';
    const held = faults.interceptOnce(isBacklogPull, async ({ forward }) => {
      await forward();
      await new Promise((resolve) => (release = resolve));
    });
    await using consumer = await startAssigned(stage, stage.queues, { namesrvAddr: faults.namesrvAddr });
    await until(() => release);
    consumer.assign([]);
    await until(() => consumer.status().queues.length === 0);
    consumer.assign(stage.queues);
    expect(numbers(await take(consumer, 5))).toEqual(range(0, 5));
    release();
    await held.first;
    expect(await consumer.committed(stage.queue)).toBeLessThan(6);
    expect([numbers(await take(consumer, 15)), await consumer.poll(100)]).toEqual([range(5, 20), []]);
  });
});
