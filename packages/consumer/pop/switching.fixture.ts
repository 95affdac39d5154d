import { until } from '../../../scripts/scenario';
import { sleep } from '../../support/time';
import { latch, numbered } from '../push/push.fixture';
import { bodyOf, popStage, seenBy } from './pop.fixture';

/** What has to hold on both of the broker's engines. */
export function testSwitching(cluster, it) {
  it('a group that has pulled ahead, and left a retry and a held pull behind, loses nothing when it changes to POP', async () => {
    const backlog = numbered(50).map((body) => ({ body, queueId: 0 }));
    const { start, startPull, topic } = await popStage(cluster, backlog, { queues: 2 });
    const reached = latch();
    const puller = await startPull(
      async ([message], context) => {
        if (bodyOf(message) === '3') context.retry(message);
        if (bodyOf(message) !== '9') return;
        reached.open();
        await until(() => context.stopping.aborted);
      },
      { consumeConcurrency: 1 },
    );
    await reached.opened;
    await puller.shutdown();
    const popper = await start(undefined, { consumeConcurrency: 1 });
    // While the consumer has no free worker, only the pull that the broker still holds can meet this message.
    popper.pause(topic);
    await sleep(300);
    await cluster.publish(topic, [{ body: 'late', queueId: 1 }]);
    await sleep(300);
    popper.resume();
    await until(
      () => popper.seen.length >= 42,
      () => `42 messages, not ${popper.bodies()}`,
      60_000,
    );
    expect(popper.bodies().sort()).toEqual([...numbered(50).slice(10), '3', 'late'].sort());
  });

  it('a group that changes to pull gets its waiting retries and the rest, each once', async () => {
    const { start, startPull, topic } = await popStage(cluster, numbered(50));
    const popper = await start(
      async ([message], context) => {
        if (bodyOf(message) === '0') context.retry(message, { delayMs: 3000 });
        await sleep(150);
      },
      { consumeConcurrency: 3 },
    );
    await until(() => popper.seen.length >= 3);
    await popper.shutdown();
    const puller = await startPull();
    await until(() => seenBy(popper, puller).length >= 51);
    expect(seenBy(popper, puller).sort()).toEqual([...numbered(50), '0'].sort());
    expect(puller.seen.find((message) => bodyOf(message) === '0')).toMatchObject({ topic, reconsumeTimes: 1 });
  });

  it('a group that stops with a backlog, or gains a member, repeats nothing', async () => {
    const { start, topic } = await popStage(cluster, numbered(24), { queues: 2 });
    const slow = () => start(() => sleep(150), { consumeConcurrency: 3 });
    const members = [await slow()];
    await until(() => members[0].seen.length >= 3);
    await members[0].shutdown();
    members.push(await slow());
    await until(() => members[1].seen.length >= 3);
    members.push(await slow());
    await until(() => new Set(seenBy(...members)).size === 24);
    await cluster.publish(topic, ['last']);
    await until(() => seenBy(...members).includes('last'));
    expect(seenBy(...members).sort()).toEqual([...numbered(24), 'last'].sort());
  });
}
