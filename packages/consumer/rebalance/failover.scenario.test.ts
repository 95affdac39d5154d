import { until, useOwnCluster } from '../../../scripts/scenario';
import { stage } from '../push/push.fixture';
import { bodies, delivered, faultsOf, problemsOf, range, sharedEvenly } from './group.fixture';

const cluster = useOwnCluster({ failover: true });
const TIMEOUT_MS = 180_000;

/** Has a concurrent and an orderly group consume, changes the master, and then deploys. */
async function deployAfter(changeMaster) {
  const groups = await Promise.all(
    [false, true].map(async (consumeOrderly) => {
      const staged = await stage(cluster, [], { queues: 4 });
      const start = () => staged.start(undefined, { consumeOrderly, requestTimeoutMs: 3000 });
      const members = [await start(), await start()];
      await sharedEvenly(members, staged.topic, 4);
      await cluster.publish(staged.topic, bodies(0, 200));
      await staged.idle();
      return { ...staged, start, members };
    }),
  );
  await changeMaster();
  const deploy = async ({ topic, start, idle, members }) => {
    await members[0].shutdown();
    await sharedEvenly([members[1]], topic, 4);
    await until(() => cluster.publish(topic, bodies(200, 201)));
    await cluster.publish(topic, bodies(201, 220));
    await idle();
    await until(() => members[1].status().ready && problemsOf(members[1]).length === 0);
    await members[1].shutdown();
    const successor = await start();
    await cluster.publish(topic, bodies(220, 240));
    await idle();
    await successor.shutdown();
    expect(delivered(...members, successor)).toEqual(range(0, 240));
    expect(faultsOf(successor)).toEqual([]);
  };
  await Promise.all(groups.map(deploy));
}

test(
  'a deploy straight after a planned switch of the master repeats nothing',
  () => deployAfter(() => cluster.switchMaster('broker-a')),
  TIMEOUT_MS,
);

test(
  'after the master is killed and a slave is promoted, the queues of a member that leaves are read',
  () =>
    deployAfter(async () => {
      await cluster.killServer(await cluster.masterOf('broker-a'));
      await cluster.masterOf('broker-a');
    }),
  TIMEOUT_MS,
);
