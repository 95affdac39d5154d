import { RequestCode, ResponseCode, until, useCluster } from '../../../scripts/scenario';
import { isRetryTopic } from '../../protocol/names';
import { sleep } from '../../support/time';
import { latch, stage } from '../push/push.fixture';
import { bodies, delivered, range, sharedEvenly } from '../group/group.fixture';

const cluster = useCluster();
/** 4.9 tells connected members of a reset, and stores nothing. 5.x stores it, and tells one pull. */
const onServer = cluster.version === '5.5.1' ? test.concurrent : test.skip;
const RESET_REMARK = 'OFFSET_RESET';
const isRewound = (member) =>
  member.status().queues.some(({ topic, consumedOffset }) => !isRetryTopic(topic) && consumedOffset === 0);

/** A member behind a relay, at the end of a queue of 10 with its pull held. It began at offset 5. */
async function caughtUp(options = {}) {
  const staged = await stage(cluster, bodies(0, 10));
  const { topic, group } = staged;
  const [queue] = await cluster.queues(topic);
  await cluster.commit(group, queue, 5);
  const faults = await cluster.faults();
  const member = await staged.start(undefined, { namesrvAddr: faults.namesrvAddr, ...options });
  await staged.idle();
  const reset = () => cluster.resetOffset(group, topic, 'begin');
  /** The reset reaches a pull whose answer nobody reads, as one held for a closed connection does. */
  const swallow = async () => {
    const fields = { consumerGroup: group, topic, queueId: 0, queueOffset: 10, maxMsgNums: 1, subscription: '*' };
    const rest = { sysFlag: 4, commitOffset: 0, suspendTimeoutMillis: 0, subVersion: 0, expressionType: 'TAG' };
    return (await cluster.request('broker-a', RequestCode.PULL_MESSAGE, { ...fields, ...rest })).remark;
  };
  const replayed = async (...members) => {
    await until(() => delivered(member, ...members).length >= 15, 'the replay');
    await until(async () => (await staged.committed())[0] === 10);
    expect(delivered(member, ...members)).toEqual([...range(0, 10), ...range(5, 10)].sort((a, b) => a - b));
  };
  return { ...staged, queue, faults, member, reset, swallow, replayed };
}

describe.each([false, true])('orderly: %s', (consumeOrderly) => {
  test.concurrent('a reset survives the reconnect and re-commit that follow it', async () => {
    const { faults, member, reset, replayed } = await caughtUp({ consumeOrderly });
    member.pause();
    await reset();
    await until(() => isRewound(member));
    faults.cutConnections();
    member.resume();
    await replayed();
  });

  test.concurrent('commits that a broker has forgotten are written again, and nothing repeats', async () => {
    const { group, queue, faults, member, committed } = await caughtUp({ consumeOrderly });
    await faults.refuseConnections();
    await cluster.commit(group, queue, 5);
    await faults.heal();
    await until(async () => (await committed())[0] === 10);
    expect(delivered(member)).toEqual(range(5, 10));
  });
});

onServer('a reset that a pull left on a closed connection swallows is obeyed', async () => {
  const { topic, faults, member, reset, committed } = await caughtUp();
  const isPull = ({ code, ext }) => code === RequestCode.PULL_MESSAGE && ext.topic === topic;
  await cluster.publish(topic, ['10']);
  await until(async () => (await committed())[0] === 11);
  // From here on no pull reaches the broker, so only the one that it already holds can take the reset.
  const stopped = faults.intercept(isPull, ({ reply }) => reply({ code: ResponseCode.SYSTEM_BUSY }));
  const check = latch();
  faults.intercept(
    ({ code, ext }) => code === RequestCode.QUERY_CONSUMER_OFFSET && ext.topic === topic && stopped.requests.length > 0,
    async ({ forward }) => (await forward(), check.open()),
  );
  faults.cutConnections();
  await check.opened;
  await reset();
  await cluster.publish(topic, ['11']);
  await until(() => isRewound(member));
  stopped.remove();
  await until(async () => (await committed())[0] === 12);
  expect(delivered(member).filter((body) => body < 5)).toEqual(range(0, 5));
});

onServer("a reset that the previous owner's pull swallows is obeyed by the next", async () => {
  const { topic, start, member, reset, swallow, replayed } = await caughtUp();
  await member.shutdown();
  const next = await start();
  await sharedEvenly([next], topic, 1);
  next.pause();
  await reset();
  await swallow();
  next.resume();
  await replayed(next);
});

onServer('a reset survives a shutdown that comes before any pull has heard of it', async () => {
  const { start, member, reset, replayed } = await caughtUp();
  await reset();
  await member.shutdown();
  await replayed(await start());
});

// It has to wait until the member's first commits are older than any that a broker crash could undo.
(cluster.kind === 'real' ? onServer : test.skip)('a reset made and swallowed during an outage is obeyed', async () => {
  const { faults, reset, swallow, replayed } = await caughtUp();
  await sleep(17_000);
  await faults.refuseConnections();
  await reset();
  await until(async () => (await swallow()) !== RESET_REMARK);
  await faults.heal();
  await replayed();
});
