import { JavaPeer } from '../../../scripts/java/peer';
import { until, useCluster } from '../../../scripts/scenario';
import { queueKey } from '../../protocol/message-queue';
import { stage } from '../push/push.fixture';
import { bodies, delivered, problemsOf, progress, queuesOf, range, sharedEvenly, steadyLoad } from './group.fixture';

const cluster = useCluster();
const numbersOf = (java) => java.messages.map(({ body }) => Number(body));

/** Waits until each of the queues has exactly one owner. Java asks again for a refused lock after 20 s. */
function ownedOnce(java, members, topic, total) {
  const hasOneOwnerEach = async () => {
    const theirs = (await java.assigned()).filter((queue) => queue.topic === topic).map(queueKey);
    const all = [...theirs, ...members.flatMap((member) => queuesOf(member, topic))];
    return theirs.length === total / (members.length + 1) && all.length === total && new Set(all).size === total;
  };
  return until(hasOneOwnerEach, 'one owner for each queue', 60_000);
}

test.concurrent('with a Java member, 24 queues on 2 brokers and mixed-case ids, each queue has one owner', async () => {
  const { topic, group, start } = await stage(cluster, [], { queues: 12, brokers: 2 });
  await using java = await JavaPeer.start({ namesrvAddr: cluster.namesrvAddr, instanceName: 'Zulu' });
  const members = await Promise.all(['alpha', 'Bravo'].map((instanceName) => start(undefined, { instanceName })));
  await java.consume({ group, topic });
  await ownedOnce(java, members, topic, 24);
  await cluster.publish(topic, bodies(0, 240));
  await until(() => java.messages.length + delivered(...members).length >= 240);
  expect([...numbersOf(java), ...delivered(...members)].sort((a, b) => a - b)).toEqual(range(0, 240));
  expect(java.messages).toHaveLength(80);

  await java.stop();
  await sharedEvenly(members, topic, 24);
  expect(members.flatMap(problemsOf)).toEqual([]);
});

test.concurrent('orderly queues pass from a Java member and on again in order, with nothing lost', async () => {
  const { topic, group, start, idle } = await stage(cluster, [], { queues: 2, brokers: 2 });
  await using java = await JavaPeer.start({ namesrvAddr: cluster.namesrvAddr });
  await java.consume({ group, topic, mode: 'orderly' });
  await using load = steadyLoad(cluster, topic);
  await java.waitForMessages(20);
  const member = await start(undefined, { consumeOrderly: true });
  await ownedOnce(java, [member], topic, 4);
  await progress(member);
  await member.shutdown();
  await ownedOnce(java, [], topic, 4);
  const count = await load.stop();
  await idle();

  await until(() => new Set([...numbersOf(java), ...delivered(member)]).size === count, 'every message');
  // Ours took each queue at or before the end of Java's first stretch, went on without a gap, and Java went on from there.
  for (const key of new Set(member.seen.map(({ messageQueue }) => queueKey(messageQueue)))) {
    const ours = member.seen.filter((m) => queueKey(m.messageQueue) === key).map(({ queueOffset }) => queueOffset);
    const theirs = java.messages.filter((m) => queueKey(m) === key).map(({ queueOffset }) => queueOffset);
    expect(ours).toEqual(range(ours[0], ours[0] + ours.length));
    const resumedAt = theirs.find((offset, index) => offset !== index);
    expect([undefined, ours.at(-1) + 1]).toContain(resumedAt);
  }
});

test.concurrent('a Java member that subscribes to other tags is reported', async () => {
  const { topic, group, start } = await stage(cluster, [], { queues: 2 });
  await using java = await JavaPeer.start({ namesrvAddr: cluster.namesrvAddr });
  const member = await start(undefined, { selector: 'paid' });
  await java.consume({ group, topic, tags: 'refunded' });
  await until(() => problemsOf(member).includes('SUBSCRIPTION_CONFLICT'));
  await java.stop();
  await until(() => problemsOf(member).length === 0);
});
