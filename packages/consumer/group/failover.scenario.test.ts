import { until, useOwnCluster } from '../../../scripts/scenario';
import { stage } from '../push/push.fixture';
import { bodies, delivered, faultsOf, problemsOf, range, sharedEvenly } from './group.fixture';

const cluster = useOwnCluster({ failover: true });
const TIMEOUT_MS = 180_000;

/** Has a concurrent and an orderly group consume, changes the master, deploys, and perhaps changes the master again. */
async function deployAfter(changeMaster, changeAgain = async () => undefined) {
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
  const publish = async ({ topic, idle }, from, to) => {
    await until(() => cluster.publish(topic, bodies(from, from + 1)), 'the new master to take messages');
    await cluster.publish(topic, bodies(from + 1, to));
    await idle();
  };
  const each = (step) => Promise.all(groups.map(step));
  await each(async (group) => {
    const { topic, start, members } = group;
    await members[0].shutdown();
    await sharedEvenly([members[1]], topic, 4);
    await publish(group, 200, 220);
    await until(() => members[1].status().ready && problemsOf(members[1]).length === 0);
    await members[1].shutdown();
    members.push(await start());
    await publish(group, 220, 240);
  });
  await changeAgain();
  await each(async (group) => {
    await publish(group, 240, 260);
    const successor = group.members[2];
    await successor.shutdown();
    expect(delivered(...group.members)).toEqual(range(0, 260));
    expect(faultsOf(successor).filter((code) => ['LOCK_LOST', 'HANDOVER_UNFENCED'].includes(code))).toEqual([]);
  });
}

const switchMaster = () => cluster.switchMaster('broker-a');

test(
  'a new group that is down while the master changes keeps its start',
  async () => {
    const { topic, start, idle } = await stage(cluster, bodies(0, 4), { queues: 2 });
    const options = { consumeFromWhere: 'CONSUME_FROM_MAX_OFFSET' };
    await (await start(undefined, options)).shutdown();
    await cluster.publish(topic, bodies(4, 12));
    await switchMaster();
    await using member = await start(undefined, options);
    await idle();
    expect(delivered(member)).toEqual(expect.arrayContaining(range(4, 12)));
  },
  TIMEOUT_MS,
);

test(
  'a deploy straight after a planned switch of the master repeats nothing, and leaves no lock for a switch back',
  () => deployAfter(switchMaster, switchMaster),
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
