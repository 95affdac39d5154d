import { setTimeout as sleep } from 'node:timers/promises';
import { MemoryOffsetStore } from '../..';
import { RequestCode, until, useCluster } from '../../../scripts/scenario';
import { newStage, numbers, range, sorted, take } from './lite-pull.fixture';

const cluster = useCluster();
const scenario = test.concurrent;

scenario('polls give every message once, in order within each queue, 10 at most by default', async () => {
  const stage = await newStage(cluster, 400, { queues: 2, brokers: 2 });
  await using consumer = await stage.start();
  const polls = [];
  while (polls.flat().length < 400) polls.push(numbers(await consumer.poll()));
  expect(Math.max(...polls.map((poll) => poll.length))).toBe(10);
  for (const queue of range(0, 4))
    expect(polls.flat().filter((n) => n % 4 === queue)).toEqual(range(0, 100).map((n) => n * 4 + queue));
  expect(consumer.assignment()).toEqual(stage.queues);
});

scenario('an empty poll waits out its timeout, across held pulls, and a waiting one wakes for a message', async () => {
  const stage = await newStage(cluster);
  await using consumer = await stage.start();
  const [timeoutMs, began] = [cluster.kind === 'real' ? 10_000 : 500, performance.now()];
  expect(await consumer.poll(timeoutMs)).toEqual([]);
  expect(performance.now() - began).toBeGreaterThanOrEqual(timeoutMs);
  const polled = consumer.poll(600_000);
  await stage.publish(0, 1);
  expect(numbers(await polled)).toEqual([0]);
});

scenario('minMessages may exceed the usual buffer, and gives what there is at the timeout', async () => {
  const stage = await newStage(cluster, 1503);
  await using consumer = await stage.start({ pullThresholdForQueue: 100 });
  expect(numbers(await take(consumer, 1500))).toEqual(range(0, 1500));
  await until(() => consumer.status().queues[0].pullOffset === 1503);
  expect(numbers(await consumer.poll({ minMessages: 50, timeoutMs: 50 }))).toEqual([1500, 1501, 1502]);
});

scenario('an aborted poll rejects and loses nothing; a loop of poll(0) gets messages', async () => {
  const stage = await newStage(cluster, 3);
  await using consumer = await stage.start();
  const signal = AbortSignal.timeout(200);
  await expect(consumer.poll({ minMessages: 4, signal })).rejects.toMatchObject({ name: 'TimeoutError' });
  await stage.publish(3, 4);
  const seen = [];
  while (seen.length < 4) seen.push(...numbers(await consumer.poll(0)));
  expect(seen).toEqual([0, 1, 2, 3]);
});

scenario('a poll pending at shutdown is empty, and polling on does not hold the shutdown up', async () => {
  const consumer = await (await newStage(cluster)).start();
  const polled = consumer.poll(600_000);
  let down = false;
  void consumer.shutdown().then(() => (down = true));
  expect(await polled).toEqual([]);
  while (!down) expect(await consumer.poll()).toEqual([]);
  await expect(consumer.commit()).rejects.toThrow('SHUTDOWN_ALREADY');
});

scenario('misuse gets an error that names it', async () => {
  const stage = await newStage(cluster);
  await expect(stage.create().poll()).rejects.toThrow('CREATE_JUST');
  await expect(stage.start({ pollTimeoutMillis: 1 })).rejects.toThrow('pollTimeoutMs');
  const twice = stage.create();
  for (const selector of ['paid', ['paid']]) twice.subscribe(stage.topic, selector);
  expect(() => twice.subscribe(stage.topic, 'refunded')).toThrow('already subscribed with "paid"');
  await using consumer = await stage.start();
  await expect(consumer.start()).rejects.toThrow('RUNNING');
  await expect(consumer.poll(-1)).rejects.toThrow('timeout');
  await expect(consumer.poll({ timeout: 1 })).rejects.toThrow('timeoutMs');
  await expect(consumer.poll({ minMessages: 5, maxMessages: 2 })).rejects.toThrow('over maxMessages');
  await expect(consumer.commit([{ queueOffset: 1 }])).rejects.toThrow('messages that were polled');
  expect(() => consumer.assign(stage.queues)).toThrow('cannot be mixed');
  void consumer.poll();
  await expect(consumer.poll()).rejects.toThrow('Another poll is still waiting');
});

scenario('a tag filter passes only its tags, and the commit passes the rest; requests are of stream type', async () => {
  const [stage, faults] = [await newStage(cluster), await cluster.faults()];
  const pulls = faults.intercept(RequestCode.PULL_MESSAGE);
  await cluster.publish(
    stage.topic,
    range(0, 9).map((n) => ({ body: String(n), tags: 'abc'[n % 3] })),
  );
  await using consumer = await stage.start({ namesrvAddr: faults.namesrvAddr }, 'a || b');
  expect(numbers(await take(consumer, 6))).toEqual([0, 1, 3, 4, 6, 7]);
  await consumer.poll(0);
  await stage.untilCommitted([9]);
  expect((await pulls.first).ext.ReqT).toBe('0');
});

scenario('in broadcast every member gets every message, and resumes from its own store', async () => {
  const stage = await newStage(cluster, 20);
  const stores = [new MemoryOffsetStore(), new MemoryOffsetStore()];
  const member = (index) => stage.start({ messageModel: 'BROADCASTING', offsetStore: stores[index] });
  const [first, second] = [await member(0), await member(1)];
  expect([numbers(await take(first, 20)), numbers(await take(second, 5))]).toEqual([range(0, 20), range(0, 5)]);
  await Promise.all([first, second].map((each) => each.commit().then(() => each.shutdown())));
  await using again = await member(1);
  expect([await again.committed(stage.queue), numbers(await take(again, 15))]).toEqual([5, range(5, 20)]);
  expect(await stage.committed()).toEqual([0]);
});

scenario('a paused queue gives nothing, buffered or not, until it is resumed', async () => {
  const stage = await newStage(cluster, 20, { queues: 2 });
  await using consumer = await stage.start();
  await until(() => consumer.status().queues.every((queue) => queue.pullOffset === 10));
  consumer.pause(stage.queues[0]);
  expect(numbers(await take(consumer, 10)).every((n) => n % 2 === 1)).toBe(true);
  expect(await consumer.poll(100)).toEqual([]);
  consumer.resume();
  expect(numbers(await take(consumer, 10))).toEqual(range(0, 10).map((n) => n * 2));
});

// Not concurrent: a 5.x name server can miss a change of queues made while other topics are being created.
test('added queues are announced and read from their beginning', async () => {
  const stage = await newStage(cluster);
  await using consumer = await stage.start({ consumeFromWhere: 'CONSUME_FROM_MAX_OFFSET' });
  const changed = new Promise((resolve) => consumer.once('queuesChanged', resolve));
  await cluster.setQueues(stage.topic, 2);
  await cluster.publish(stage.topic, [{ body: '7', queueId: 1 }]);
  expect(await changed).toEqual({ topic: stage.topic, queues: await consumer.fetchMessageQueues(stage.topic) });
  expect(numbers(await take(consumer, 1))).toEqual([7]);
});

const pool = () => async (consumer, messages, done) => {
  for (const message of messages) done.push(sleep(Number(message.body) % 50).then(() => consumer.commit(message)));
  await sleep(5);
};
scenario.each([
  ['polling', {}, () => sleep(10)],
  ['committing each poll', { autoCommit: false }, (consumer) => sleep(10).then(() => consumer.commit())],
  [
    'acknowledging',
    { autoCommit: false },
    (consumer, messages) => sleep(10).then(() => messages.map((each) => consumer.ack(each))),
  ],
  ['a pool', { autoCommit: false }, pool()],
])('members that come and go repeat nothing and lose nothing: %s', async (_, options, work) => {
  const stage = await newStage(cluster, 0, { queues: 2, brokers: 2 });
  const seen = [];
  const join = async () => {
    const consumer = await stage.start(options);
    let [running, count] = [true, 0];
    const done = [];
    const loop = (async () => {
      while (running) {
        const messages = await consumer.poll(50);
        count += messages.length;
        await work(consumer, messages, done);
        seen.push(...numbers(messages));
      }
      await Promise.all(done);
      if (options.autoCommit !== false) await consumer.commit();
      await consumer.shutdown();
      expect(consumer.faults).toEqual([]);
    })();
    await until(() => count > 0);
    return () => ((running = false), loop);
  };
  let [sent, sending] = [0, true];
  const sender = (async () => {
    while (sending) await stage.publish(sent, (sent += 40)).then(() => sleep(40));
  })();
  let leave = await join();
  for (let round = 0; round < 3; round++) {
    const next = await join();
    await leave();
    leave = next;
  }
  sending = false;
  await sender;
  await cluster.waitForIdle(stage.group, stage.topic);
  await leave();
  expect(sorted(seen)).toEqual(range(0, sent));
});

scenario('onAssigned may seek before any message, is retried if it throws, and onRevoked may commit', async () => {
  const stage = await newStage(cluster, 20, { queues: 2 });
  const calls = [];
  const consumer = stage.create({
    autoCommit: false,
    async onAssigned(queues) {
      if (calls.push('assigned') === 1) throw new Error('The database is down.');
      for (const queue of queues) await consumer.seek(queue, 7);
    },
    async onRevoked(queues, { lost }) {
      await consumer.commit();
      calls.push(...queues.map(({ queueId }) => `revoked ${queueId} ${lost}`));
    },
  });
  consumer.subscribe(stage.topic);
  await consumer.start();
  expect(sorted(numbers(await take(consumer, 6)))).toEqual(range(14, 20));
  await consumer.poll(0);
  await consumer.shutdown();
  expect(calls.filter((call) => call !== 'assigned').sort()).toEqual(['revoked 0 false', 'revoked 1 false']);
  expect([consumer.faults, await stage.committed()]).toEqual([['CALLBACK_FAILED'], [10, 10]]);
});

scenario('a hung onAssigned shows in the status, and holds up no other queue and no shutdown', async () => {
  const [stage, other] = [await newStage(cluster, 1), await newStage(cluster, 2)];
  const revoked = [];
  let resume;
  const consumer = await stage.start({
    stalledAfterMs: 1000,
    drainTimeoutMs: 600_000,
    onAssigned: ([{ topic }]) => topic === stage.topic && new Promise((resolve) => (resume = resolve)),
    onRevoked: (queues, { lost }) => revoked.push({ queues, lost }),
  });
  await until(() => consumer.status().problems.length > 0 && !consumer.status().live);
  expect(consumer.status()).toMatchObject({
    ready: false,
    queues: [{ state: 'acquiring' }],
    problems: [{ code: 'STALLED', message: expect.stringContaining('onAssigned') }],
  });
  consumer.subscribe(other.topic);
  expect(numbers(await take(consumer, 2))).toEqual([0, 1]);
  expect(consumer.status()).toMatchObject({ live: true, ready: false });
  await consumer.commit();
  await consumer.shutdown();
  expect(revoked).toEqual([{ queues: other.queues, lost: false }]);
  resume();
  await until(() => revoked.length > 1);
  expect(revoked[1]).toEqual({ queues: stage.queues, lost: true });
});

scenario('a queue whose onAssigned hangs is handed over at once, and the status recovers', async () => {
  const stage = await newStage(cluster, 2);
  const options = { stalledAfterMs: 1000, drainTimeoutMs: 600_000, onAssigned: () => new Promise(() => undefined) };
  await using hung = await stage.start({ ...options, instanceName: 'hung-z' });
  await until(() => hung.status().problems.length > 0);
  await using next = await stage.start({ instanceName: 'hung-a' });
  expect(numbers(await take(next, 2))).toEqual([0, 1]);
  await until(() => hung.status().problems.every(({ code }) => code !== 'STALLED'));
  expect(hung.status()).toMatchObject({ live: true, ready: true });
});

scenario('a member that stops polling loses its queue after drainTimeoutMs, and its poll comes again', async () => {
  const stage = await newStage(cluster, 5);
  const revoked = [];
  const onRevoked = (queues, details) => revoked.push([queues, details]);
  await using stuck = await stage.start({ instanceName: 'stuck-z', drainTimeoutMs: 200, onRevoked });
  const messages = await take(stuck, 5);
  await using next = await stage.start({ instanceName: 'stuck-a' });
  expect(numbers(await take(next, 5))).toEqual(range(0, 5));
  stuck.ack(messages[0]);
  await stuck.commit(messages);
  expect([revoked, stuck.faults]).toEqual([[[stage.queues, { lost: true }]], ['DRAIN_TIMEOUT']]);
  expect(await stage.committed()).toEqual([0]);
});

scenario('the broker hears at once of a subscription that follows a time with none', async () => {
  const stage = await newStage(cluster);
  await using consumer = await stage.start();
  const brokerHasTopic = async () => {
    const ext = { consumerGroup: stage.group };
    return (await cluster.call('broker-a', RequestCode.GET_CONSUMER_CONNECTION_LIST, ext)).body.includes(stage.topic);
  };
  consumer.unsubscribe(stage.topic);
  await until(async () => consumer.status().queues.length === 0 && !(await brokerHasTopic()));
  consumer.subscribe(stage.topic);
  // The next periodic heartbeat is 30 s after the last.
  await until(brokerHasTopic, 'the new subscription', 20_000);
});
