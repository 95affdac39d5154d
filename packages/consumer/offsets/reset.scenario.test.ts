import { setTimeout as sleep } from 'node:timers/promises';
import { DefaultMQPushConsumer } from '../..';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { encodeFrame, Flag, HeaderEncoding } from '../../remoting/command';
import { newStage, range } from '../lite-pull/lite-pull.fixture';

const cluster = useCluster();

/** Each calls `work` with one offset at a time, and counts the message as done when that resolves. */
const kinds = {
  async push(stage, options, work) {
    const consumer = stage.create({ ...options, consumeConcurrency: 1 }, DefaultMQPushConsumer);
    consumer.subscribe(stage.topic, '*', ([message]) => work(message.queueOffset));
    await consumer.start();
    return consumer;
  },
  async 'lite pull'(stage, options, work) {
    const consumer = await stage.start({ ...options, autoCommit: false });
    void (async () => {
      for await (const message of consumer) {
        await work(message.queueOffset);
        consumer.ack(message);
      }
    })();
    return consumer;
  },
};

/** A consumer whose work on offset 500 is running, and which will stop at 10 if it sees that again. */
async function runTo500(kind) {
  const [stage, faults] = [await newStage(cluster, 10), await cluster.faults()];
  // Offset 10 gets a millisecond of its own, so that a reset by time finds exactly it.
  for (const [from, to] of [
    [10, 11],
    [11, 501],
  ])
    await sleep(10).then(() => stage.publish(from, to));
  const pulls = faults.intercept(RequestCode.PULL_MESSAGE);
  const [seen, finish] = [[], {}];
  const consumer = await kinds[kind](stage, { namesrvAddr: faults.namesrvAddr }, async (offset) => {
    if ([501, 502].includes(seen.push(offset))) await new Promise((resolve) => (finish[offset] = resolve));
  });
  await until(() => finish[500]);
  await stage.untilCommitted([500]);
  const { socket } = await pulls.first;
  const send220 = (body) => {
    const ext = { topic: stage.topic, group: stage.group, timestamp: 0, isForce: true };
    const envelope = { encoding: HeaderEncoding.JSON, version: 0, opaque: 0, flag: Flag.ONE_WAY };
    socket.write(
      encodeFrame({ code: RequestCode.RESET_CONSUMER_CLIENT_OFFSET, ext, body: Buffer.from(body) }, envelope),
    );
  };
  return { ...stage, consumer, seen, finish, send220 };
}

const resets = {
  '220 with queues as keys': ({ send220, queue }) => send220(`{"offsetTable":{${JSON.stringify(queue)}:10}}`),
  '220 with a list': ({ send220, queue }) => send220(JSON.stringify({ offsetTable: [{ ...queue, offset: 10 }] })),
  async "the broker's own reset, which is server-side on 5.x"({ group, topic, publish }) {
    await cluster.resetOffset(group, topic, (await cluster.messages(topic))[10].storeTimestamp);
    // Ends the held pull, which 5.x would otherwise tell some seconds later.
    await publish(501, 502);
  },
};

describe.each(Object.keys(kinds))('%s', (kind) => {
  test.concurrent.each(Object.keys(resets))(
    'a reset to 10 restarts there, and the late result commits nothing: %s',
    async (how) => {
      const run = await runTo500(kind);
      await using consumer = run.consumer;
      await resets[how](run);
      await until(() => consumer.status().queues.some((queue) => queue.committedOffset === 10));
      run.finish[500]();
      await until(() => run.finish[10]);
      await sleep(300);
      expect(await run.committed()).toEqual([10]);
      run.finish[10]();
      await cluster.waitForIdle(run.group, run.topic);
      expect(run.seen).toEqual([...range(0, 501), ...range(10, await cluster.maxOffset(run.queue))]);
    },
  );

  test.concurrent('a malformed 220 only raises an event', async () => {
    const run = await runTo500(kind);
    await using consumer = run.consumer;
    const good = { ...run.queue, offset: 10 };
    const bodies = ['{"offsetTable":{{', '', '{}', JSON.stringify({ offsetTable: [good, { ...good, offset: -1 }] })];
    for (const body of bodies) run.send220(body);
    await until(() => consumer.faults.length === bodies.length);
    run.finish[500]();
    await run.untilCommitted([501]);
    expect([new Set(consumer.faults), run.seen]).toEqual([new Set(['PROTOCOL_VIOLATION']), range(0, 501)]);
  });
});
