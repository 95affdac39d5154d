import { open, stat } from 'node:fs/promises';
import path from 'node:path';
import { until, useOwnCluster } from '../../../scripts/scenario';
import { sleep } from '../../support/time';
import { stage } from '../push/push.fixture';
import { bodies, delivered, faultsOf, range } from '../group/group.fixture';

const cluster = useOwnCluster({ brokerConfig: { flushConsumerOffsetInterval: '200' } });

/** Makes the broker lose each topic's messages from offset 15 on, as when its host crashes before they are on disk. */
async function loseTails(topics) {
  if (cluster.mock) return topics.forEach((topic) => cluster.mock.loseMessages(topic, { fromOffset: 15 }));
  const lost = await Promise.all(topics.map(async (topic) => (await cluster.messages(topic))[15]));
  const end = Math.min(...lost.map(({ commitLogOffset }) => commitLogOffset.toNumber()));
  const [{ storePath }] = cluster.real.brokers;
  // Only messages are to be lost, so the offsets must be on disk.
  const since = Date.now() + 200;
  await until(async () => (await stat(path.join(storePath, 'config', 'consumerOffset.json'))).mtimeMs > since);
  await cluster.killServer('broker-a');
  await using log = await open(path.join(storePath, 'commitlog', '0'.repeat(20)), 'r+');
  await log.write(Buffer.alloc(1 << 20), 0, 1 << 20, end);
  await cluster.startServer('broker-a');
}

test('after a broker has lost its tail, the messages in its place are read, and the older ones are not repeated', async () => {
  const faults = await cluster.faults();
  const cases = [
    { stopped: false, count: 3 },
    { stopped: false, count: 30 },
    { stopped: true, count: 3 },
    { stopped: true, count: 30 },
  ];
  const each = (work) => Promise.all(cases.map(work));
  const options = { namesrvAddr: faults.namesrvAddr };
  await each(async (it) => Object.assign(it, await stage(cluster, bodies(0, 15))));
  await sleep(5);
  await each(async (it) => {
    await cluster.publish(it.topic, bodies(15, 20));
    it.members = [await it.start(undefined, options)];
    await it.idle();
    if (it.stopped) await it.members[0].shutdown();
  });
  await sleep(5);

  // The new messages are all there before a member reaches the broker again.
  await faults.refuseConnections('broker-a');
  await loseTails(cases.map(({ topic }) => topic));
  await each(({ topic, count }) => cluster.publish(topic, bodies(100, 100 + count)));
  await faults.heal();

  await each(async ({ stopped, count, members, start, idle }) => {
    if (stopped) members.push(await start(undefined, options));
    await until(() => delivered(...members).length >= 20 + count);
    await idle();
    expect(delivered(...members)).toEqual([...range(0, 20), ...range(100, 100 + count)]);
    expect(members.flatMap(faultsOf).filter((code) => code.startsWith('QUEUE_'))).toEqual(['QUEUE_TRUNCATED']);
    await members.at(-1).shutdown();
  });
});
