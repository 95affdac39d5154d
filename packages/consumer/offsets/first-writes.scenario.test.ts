/** A real broker can acknowledge a group's first two commits on a topic and keep one, about once in a thousand. */
import { RequestCode, ResponseCode, useCluster } from '../../../scripts/scenario';
import { sleep } from '../../support/time';
import { stage } from '../push/push.fixture';
import { bodies, delivered, range } from '../group/group.fixture';

const cluster = useCluster();
const isCommitOn =
  (topic) =>
  ({ code, ext }) =>
    code === RequestCode.UPDATE_CONSUMER_OFFSET && ext.topic === topic;
const swallow = ({ reply }) => reply({ code: ResponseCode.SUCCESS });

test.concurrent('a lost first commit after a broker crash is written again, not taken for a reset', async () => {
  const { topic, group, start, idle } = await stage(cluster, bodies(0, 10));
  const faults = await cluster.faults();
  await using member = await start(undefined, { namesrvAddr: faults.namesrvAddr });
  // Past the time in which a predecessor's late write would explain the offset.
  await sleep(3200);
  await cluster.publish(topic, ['10']);
  await idle();

  await faults.refuseConnections('broker-a');
  await cluster.commit(group, (await cluster.queues(topic))[0], 0);
  const lost = faults.interceptOnce(isCommitOn(topic), swallow);
  await faults.heal('broker-a');
  await lost.first;
  await cluster.publish(topic, ['11']);
  await idle();
  expect(delivered(member)).toEqual(range(0, 12));
});

test.concurrent("a new group's start offsets are all kept", async () => {
  const { topic, start, idle } = await stage(cluster, bodies(0, 8), { queues: 4 });
  const faults = await cluster.faults();
  let table = 'missing';
  faults.intercept(isCommitOn(topic), async (request) => {
    if (table === 'being made') swallow(request);
    if (table !== 'missing') return;
    table = 'being made';
    await request.delay(100);
    await request.forward();
    table = 'made';
  });
  const options = { namesrvAddr: faults.namesrvAddr, consumeFromWhere: 'CONSUME_FROM_MAX_OFFSET' };
  await using member = await start(undefined, options);
  await cluster.publish(topic, bodies(8, 12));
  await idle();
  expect(delivered(member)).toEqual(range(8, 12));
});
