import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { LocalFileOffsetStore, MemoryOffsetStore } from 'rocketmq-remoting';
import { MockCluster } from 'rocketmq-remoting/testing';
import { until, useCluster } from '../../../scripts/scenario';
import { queueKey } from '../../protocol/message-queue';
import { latch, stage } from '../push/push.fixture';
import { bodies, delivered, problemsOf, range } from '../group/group.fixture';

const cluster = useCluster();
const directory = mkdtempSync(path.join(tmpdir(), 'broadcast-'));
afterAll(() => rmSync(directory, { recursive: true }));

const broadcast = (offsetStore = new MemoryOffsetStore()) => ({ messageModel: 'BROADCASTING', offsetStore });
const onDisk = () => broadcast(new LocalFileOffsetStore({ directory }));

/** A user's store, which answers as a database driver does. */
function table() {
  const rows = new Map();
  const store = {
    failing: false,
    rows,
    async read(queue) {
      if (store.failing) throw new Error('the database is down');
      return rows.get(queueKey(queue)) ?? null;
    },
    async write(offsets) {
      if (store.failing) throw new Error('the database is down');
      for (const { queue, offset } of offsets) rows.set(queueKey(queue), offset);
    },
  };
  return store;
}

test.concurrent('each of 3 members gets all 100 messages sent after its start, and none from before', async () => {
  const { topic, start, idle, committed } = await stage(cluster, ['-1'], { queues: 2, brokers: 2 });
  const members = await Promise.all([1, 2, 3].map(() => start(undefined, onDisk())));
  await cluster.publish(topic, bodies(0, 100));
  await idle();
  for (const member of members) expect(delivered(member)).toEqual(range(0, 100));
  await Promise.all(members.map((member) => member.shutdown()));
  expect(await committed()).toEqual([0, 0, 0, 0]);
});

test.concurrent(
  'after a restart under a new id, exactly what was sent meanwhile arrives, on new queues too',
  async () => {
    const { topic, start, idle } = await stage(cluster, [], { queues: 4 });
    const before = await start(undefined, onDisk());
    await cluster.publish(topic, bodies(0, 2));
    await until(() => before.seen.length === 2);
    await before.shutdown();
    await cluster.setQueues(topic, 2, 'broker-b');
    await cluster.publish(topic, bodies(2, 52));
    await using after = await start(undefined, onDisk());
    await idle();
    expect(delivered(after)).toEqual(range(2, 52));
  },
);

test.concurrent('a failure is retried in place by that member alone, and then dead-lettered', async () => {
  const { topic, group, start, idle } = await stage(cluster);
  const options = { maxReconsumeTimes: 2, suspendCurrentQueueTimeMs: 50 };
  const failing = await start(([{ body }]) => String(body) === '0' && 'RECONSUME_LATER', {
    ...broadcast(),
    ...options,
  });
  const healthy = await start(undefined, { ...broadcast(), ...options });
  await cluster.publish(topic, bodies(0, 2));
  await idle();
  expect(delivered(failing)).toEqual([0, 0, 0, 1]);
  expect(delivered(healthy)).toEqual([0, 1]);
  await until(async () => (await cluster.deadLetters(group)).length > 0);
  expect((await cluster.deadLetters(group)).map(({ body }) => String(body))).toEqual(['0']);
});

test.concurrent('a message that is waiting for its retry at a shutdown comes after the restart', async () => {
  const { topic, start, idle } = await stage(cluster);
  const store = table();
  const before = await start(() => 'RECONSUME_LATER', { ...broadcast(store), suspendCurrentQueueTimeMs: 60_000 });
  await cluster.publish(topic, ['0']);
  await until(() => before.seen.length === 1);
  await before.shutdown();
  const after = await start(undefined, broadcast(store));
  await idle();
  expect(delivered(after)).toEqual([0]);
});

test.concurrent('orderly broadcast keeps each queue in order for every member', async () => {
  const { topic, start, idle } = await stage(cluster);
  const failOnce = ([{ queueOffset, reconsumeTimes }]) => queueOffset === 1 && !reconsumeTimes && 'RECONSUME_LATER';
  const options = { consumeOrderly: true, suspendCurrentQueueTimeMs: 50 };
  const members = await Promise.all([1, 2].map(() => start(failOnce, { ...broadcast(), ...options })));
  await cluster.publish(topic, bodies(0, 3));
  await idle();
  for (const member of members) expect(member.bodies()).toEqual(['0', '1', '1', '2']);
});

describe("a user's store", () => {
  test.concurrent('holds the start offsets by the time start() resolves, and its failure fails the start', async () => {
    const { start } = await stage(cluster, bodies(0, 6), { queues: 2 });
    const store = Object.assign(table(), { failing: true });
    await expect(start(undefined, broadcast(store))).rejects.toMatchObject({ code: 'OFFSET_STORE_FAILED' });
    store.failing = false;
    await start(undefined, broadcast(store));
    expect([...store.rows.values()]).toEqual([3, 3]);
  });

  test.concurrent('that fails while running is reported, and catches up', async () => {
    const { topic, start } = await stage(cluster);
    const store = table();
    const member = await start(undefined, broadcast(store));
    store.failing = true;
    await cluster.publish(topic, bodies(0, 3));
    await until(() => member.seen.length === 3 && problemsOf(member).includes('OFFSET_STORE_FAILED'));
    store.failing = false;
    await until(() => [...store.rows.values()][0] === 3 && member.status().ready);
  });

  test.concurrent('shared by a clustering group hands queues over without a repeat', async () => {
    const { topic, start, committed } = await stage(cluster, bodies(0, 4), { queues: 2 });
    const offsetStore = table();
    const work = latch();
    const old = await start(() => work.opened, { offsetStore });
    await until(() => old.seen.length === 4);
    const next = await start(undefined, { offsetStore });
    const left = old.shutdown();
    work.open();
    await left;
    await cluster.publish(topic, bodies(4, 8));
    await until(() => [...offsetStore.rows].filter(([, offset]) => offset === 4).length === 2);
    expect(delivered(old, next)).toEqual(range(0, 8));
    expect(await committed()).toEqual([0, 0]);
  });
});

describe('an offset file', () => {
  /** The same topic on a mock, as the second cluster, with `count` messages that are numbered from 100. */
  async function elsewhere(topic, count) {
    const other = await MockCluster.start({ version: cluster.version, topics: { [topic]: 1 } });
    other.publish(bodies(100, 100 + count).map((body) => ({ topic, body })));
    return other;
  }

  test.concurrent.each([
    ['more', 100],
    ['as many', 60],
    ['fewer', 10],
  ])('skips nothing on a second cluster that has %s messages, and older ones', async (_, count) => {
    const { topic, start, idle } = await stage(cluster);
    await using other = await elsewhere(topic, count);
    const first = await start(undefined, onDisk());
    await cluster.publish(topic, bodies(0, 60));
    await idle();
    await first.shutdown();

    const second = await start(undefined, { ...onDisk(), namesrvAddr: other.namesrvAddr });
    await until(() => second.seen.length >= count);
    await second.shutdown();
    expect(delivered(second)).toEqual(range(100, 100 + count));
    expect(second.events.fault).toMatchObject([
      { code: 'QUEUE_RECREATED', message: expect.stringContaining('directory') },
    ]);

    await using back = await start(undefined, onDisk());
    await until(() => back.seen.length === 60);
  });

  test.concurrent('that holds only start offsets skips nothing on a second cluster', async () => {
    const { topic, start } = await stage(cluster, bodies(0, 60));
    await using other = await elsewhere(topic, 100);
    await (await start(undefined, onDisk())).shutdown();
    await using second = await start(undefined, { ...onDisk(), namesrvAddr: other.namesrvAddr });
    await until(() => second.seen.length === 100);
  });

  test.concurrent('stays in use when the same cluster is reached at other addresses', async () => {
    const { topic, start, idle } = await stage(cluster, bodies(0, 10));
    await (await start(undefined, onDisk())).shutdown();
    await cluster.publish(topic, bodies(10, 15));
    await using member = await start(undefined, { ...onDisk(), namesrvAddr: (await cluster.faults()).namesrvAddr });
    await idle();
    expect({ got: delivered(member), faults: member.events.fault }).toEqual({ got: range(10, 15), faults: [] });
  });
});
