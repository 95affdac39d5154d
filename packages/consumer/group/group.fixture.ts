import { queueKey } from '../../protocol/message-queue';
import { sleep } from '../../support/time';
import { until } from '../../../scripts/scenario';

/** The keys of the queues of a topic that a member is reading or has paused. */
export const queuesOf = (member, topic) =>
  member
    .status()
    .queues.filter((queue) => queue.topic === topic && ['consuming', 'paused'].includes(queue.state))
    .map(queueKey);

export const problemsOf = (member) => member.status().problems.map(({ code }) => code);
export const faultsOf = (member) => member.events.fault.map(({ code }) => code);

/** What these members have delivered, as sorted numbers. A repeat shows as a number twice. */
export const delivered = (...members) => members.flatMap((member) => member.bodies().map(Number)).sort((a, b) => a - b);
export const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);
export const bodies = (from, to) => range(from, to).map(String);

/** Waits until the members read `total` different queues, in even shares. */
export function sharedEvenly(members, topic, total) {
  const shares = () => members.map((member) => queuesOf(member, topic));
  const isEven = (sizes) => Math.max(...sizes) - Math.min(...sizes) <= 1;
  return until(
    () => {
      const all = shares().flat();
      return all.length === total && new Set(all).size === total && isEven(shares().map(({ length }) => length));
    },
    () => `even shares of ${total} queues, not ${JSON.stringify(shares())}`,
  );
}

/** Publishes numbered messages steadily. `stop()` gives how many. */
export function steadyLoad(cluster, topic) {
  let count = 0;
  let running = true;
  const done = (async () => {
    for (; running; await sleep(30)) await cluster.publish(topic, bodies(count, (count += 8)));
  })();
  const stop = async () => {
    running = false;
    await done;
    return count;
  };
  return { stop, [Symbol.asyncDispose]: stop };
}

/** Waits until each member has delivered some more. */
export function progress(...members) {
  const before = members.map(({ seen }) => seen.length);
  return until(() => members.every(({ seen }, index) => seen.length > before[index] + 10), 'each member to deliver');
}

/** Matches the lock or unlock requests that name a queue of the topic. */
export const naming = (code, topic) => (request) => request.code === code && request.body.includes(`"${topic}"`);
