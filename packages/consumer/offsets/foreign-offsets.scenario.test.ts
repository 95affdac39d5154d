import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { newStage, numbers, range, take } from '../lite-pull/lite-pull.fixture';

const cluster = useCluster();

/** Counts the reads of the stored offset that begin after this call, once they have been answered. */
function watchReads(faults, topic) {
  const reads = { answered: 0 };
  faults.intercept(
    ({ code, ext }) => code === RequestCode.QUERY_CONSUMER_OFFSET && ext.topic === topic,
    async ({ forward }) => {
      await forward();
      reads.answered++;
    },
  );
  return reads;
}

test.concurrent.each([
  ['ahead of it', 1059],
  ['behind it', 70],
])('an assign reader neither follows nor overwrites an offset that its group stores %s', async (_, stored) => {
  const { topic, group, queue, create, committed } = await newStage(cluster, 1100);
  await cluster.commit(group, queue, 60);
  const faults = await cluster.faults();
  await using reader = create({ autoCommit: false, namesrvAddr: faults.namesrvAddr });
  const skipped = [];
  reader.on('messagesSkipped', (event) => skipped.push(event));
  reader.assign([queue]);
  await reader.start();
  await reader.seek(queue, 0);
  for (const message of await take(reader, 100)) reader.ack(message);
  await until(async () => (await committed())[0] === 100);

  await cluster.commit(group, queue, stored);
  const reads = watchReads(faults, topic);
  // The second read begins only after whatever the first has led to.
  await until(() => reads.answered >= 2);
  expect(numbers(await take(reader, 10))).toEqual(range(100, 110));
  expect({ skipped, committed: await committed() }).toEqual({ skipped: [], committed: [stored] });
});

test.concurrent('a member reports the jump to an offset that a peer has stored', async () => {
  const { group, queue, start } = await newStage(cluster, 100);
  await using member = await start({ autoCommit: false });
  const skipped = [];
  member.on('messagesSkipped', (event) => skipped.push(event));
  await cluster.commit(group, queue, 80);
  await until(() => skipped.length > 0);
  expect(skipped).toEqual([{ queue, from: 0, to: 80, reason: 'moved' }]);
  expect(numbers(await take(member, 20))).toEqual(range(80, 100));
});
