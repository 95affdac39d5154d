import { RequestCode, ResponseCode, until, useCluster } from '../../scripts/scenario';
import { Permission } from '../protocol/codes';
import { retryTopicOf } from '../protocol/names';
import { stage } from './push/push.fixture';
import { bodies, delivered, faultsOf, queuesOf, range } from './group/group.fixture';

const cluster = useCluster();
const SETTINGS = [RequestCode.GET_SUBSCRIPTIONGROUP_CONFIG, RequestCode.GET_ALL_SUBSCRIPTIONGROUP_CONFIG];
const failOnce = ([{ reconsumeTimes }]) => reconsumeTimes === 0 && 'RECONSUME_LATER';
const twice = (numbers) => numbers.flatMap((number) => [number, number]);
const readsRetries = (member, group, count = 1) => until(() => queuesOf(member, retryTopicOf(group)).length === count);

/** Options for a member whose questions about its group's settings are refused with `code`, if there is one. */
async function refused(code) {
  const faults = await cluster.faults();
  if (code !== undefined) faults.intercept(SETTINGS, ({ reply }) => reply({ code }));
  return { namesrvAddr: faults.namesrvAddr };
}

// A loop, because the tests of separate describe blocks would not run side by side.
for (const [which, code, warnings] of [
  ['that can read its settings', undefined, ['RETRY_QUEUES_WRONG']],
  ['whose settings an ACL withholds', ResponseCode.NO_PERMISSION, []],
  ['whose settings a proxy withholds', ResponseCode.REQUEST_CODE_NOT_SUPPORTED, []],
]) {
  test.concurrent(`a group ${which} keeps a failed message and says why, if it has no retry queue`, async () => {
    const { group, start, idle, committed } = await stage(cluster, ['0']);
    await cluster.configureGroup(group, { retryQueueNums: 0 });
    const member = await start(failOnce, await refused(code));
    const fault = await until(() => member.events.fault.find((error) => error.code === 'SEND_BACK_FAILED'));
    expect(fault.message).toContain('retryQueueNums=0');
    expect(await committed()).toEqual([0]);
    await idle();
    expect(delivered(member)).toEqual([0, 0]);
    expect(faultsOf(member)).toEqual([...warnings, 'SEND_BACK_FAILED']);
  });

  test.concurrent.each([0, 8])(`a group ${which} gets every retry after retryQueueNums is set to %i`, async (count) => {
    const { topic, group, start } = await stage(cluster, ['0']);
    const member = await start(failOnce, await refused(code));
    await until(() => member.seen.length === 2);
    await cluster.configureGroup(group, { retryQueueNums: count });
    await cluster.publish(topic, bodies(1, 11));
    await until(() => new Set(member.seen.filter((m) => m.reconsumeTimes > 0).map((m) => m.msgId)).size === 11);
    // With 8, a send-back that was under way may have reached the one queue that is read, and so comes twice.
    if (count === 0) expect(delivered(member)).toEqual(twice(range(0, 11)));
    expect(faultsOf(member)).toEqual(warnings);
  });

  test.concurrent(`a group ${which} stores a dead letter after retryQueueNums is set to 0`, async () => {
    const { topic, group, start, idle } = await stage(cluster);
    await start(([message], context) => context.deadLetter(message), await refused(code));
    await cluster.configureGroup(group, { retryQueueNums: 0 });
    await cluster.publish(topic, ['0']);
    await idle();
    await until(async () => (await cluster.deadLetters(group)).length === 1);
  });
}

test.concurrent('with the usual settings the broker copies failed messages, and they share few reads', async () => {
  const { start } = await stage(cluster, bodies(0, 100));
  const faults = await cluster.faults();
  const [reads, sends] = [faults.intercept(SETTINGS), faults.intercept(RequestCode.SEND_MESSAGE_V2)];
  const member = await start(failOnce, { namesrvAddr: faults.namesrvAddr });
  await until(() => member.seen.length === 200);
  expect(delivered(member)).toEqual(twice(range(0, 100)));
  expect(sends.requests).toEqual([]);
  expect(reads.requests.length).toBeLessThan(100);
});

test.concurrent.each([
  ['is listed as read-only, as an acting master is', true],
  ['refuses writes before its route says so', false],
])('a retry goes to another broker when its own %s', async (_, listed) => {
  const { topic, group, start } = await stage(cluster, [], { queues: 1, brokers: 2 });
  const faults = await cluster.faults();
  if (listed) await cluster.setQueues(retryTopicOf(group), 1, 'broker-a', Permission.READ);
  const writes = faults.intercept(
    ({ code, server }) =>
      server === 'broker-a' && [RequestCode.SEND_MESSAGE_V2, RequestCode.CONSUMER_SEND_MSG_BACK].includes(code),
    ({ reply }) => reply({ code: ResponseCode.SERVICE_NOT_AVAILABLE }),
  );
  const member = await start(failOnce, { namesrvAddr: faults.namesrvAddr });
  await readsRetries(member, group, 2);
  await cluster.publish(topic, bodies(0, 2));
  await until(() => member.seen.length === 4);
  expect(member.seen.slice(2).map(({ messageQueue }) => messageQueue.brokerName)).toEqual(['broker-b', 'broker-b']);
  expect(writes.requests.filter(({ code }) => code === RequestCode.SEND_MESSAGE_V2)).toHaveLength(listed ? 0 : 1);
  expect(faultsOf(member)).toEqual([]);
});
