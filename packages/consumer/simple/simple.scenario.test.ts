import { SimpleConsumer } from 'rocketmq-remoting';
import { until, useCluster } from '../../../scripts/scenario';
import { sleep } from '../../support/time';
import { bodyOf, popStage, popTest } from '../pop/pop.fixture';
import { numbered } from '../push/push.fixture';

const cluster = useCluster();
const it = popTest(cluster);
const logger = { debug() {}, info() {}, warn() {}, error() {} };
const made = [];
afterAll(() => Promise.all(made.map((consumer) => consumer.shutdown())));

async function simpleStage(messages, options = {}, topicOptions = undefined) {
  const staged = await popStage(cluster, messages, topicOptions);
  const { group: consumerGroup, topic } = staged;
  const consumer = new SimpleConsumer({
    consumerGroup,
    namesrvAddr: cluster.namesrvAddr,
    instanceName: consumerGroup,
    requestTimeoutMs: 10_000,
    logger,
    ...options,
  });
  made.push(consumer);
  consumer.subscribe(topic);
  await consumer.start();
  const next = async (more = {}) => (await consumer.receive({ timeoutMs: 30_000, ...more }))[0];
  return { ...staged, consumer, next };
}

it('receive takes only what it is asked for, from every broker, and what is acknowledged does not come back', async () => {
  const { consumer, committed, returned, outlast } = await simpleStage(
    numbered(100),
    { invisibleTimeMs: 3000 },
    { queues: 2, brokers: 2 },
  );
  const first = await consumer.receive({ maxMessages: 3 });
  await until(async () => (await committed()).reduce((a, b) => a + b) === 3);
  await Promise.all(first.map((message) => consumer.ack(message)));
  const seen = first.map(bodyOf);
  const worker = async () => {
    while (seen.length < 100) {
      const messages = await consumer.receive({ maxMessages: 8, timeoutMs: 200 });
      await Promise.all(messages.map((message) => consumer.ack(message)));
      seen.push(...messages.map(bodyOf));
    }
  };
  await Promise.all([worker(), worker(), worker()]);
  await outlast(3000);
  expect({ first: first.length, seen: seen.sort(), returned: await returned() }).toEqual({
    first: 3,
    seen: numbered(100).sort(),
    returned: [],
  });
  expect(consumer.status()).toMatchObject({
    counters: { consumed: 100 },
    bufferedBytes: expect.any(Number),
    problems: [],
  });
});

it('a message that is never acknowledged comes back up to the limit, and is then a dead letter', async () => {
  const { consumer, next, dead, topic } = await simpleStage(['a'], { maxReconsumeTimes: 1, invisibleTimeMs: 1000 });
  const deliveries = [await next(), await next()];
  const stop = new AbortController();
  const third = consumer.receive({ timeoutMs: 30_000, signal: stop.signal });
  const [letter] = await dead(1);
  stop.abort(new Error('enough'));
  await expect(third).rejects.toThrow('enough');
  expect(deliveries.map(({ reconsumeTimes }) => reconsumeTimes)).toEqual([0, 1]);
  expect(letter.properties.RETRY_TOPIC).toBe(topic);
});

it('changeInvisibleDuration keeps a message hidden, or brings it back sooner', async () => {
  const { consumer, next, returned, outlast } = await simpleStage(['kept', 'sooner']);
  const kept = await next({ invisibleTimeMs: 2000 });
  await Promise.all([consumer.changeInvisibleDuration(kept, 2500), consumer.changeInvisibleDuration(kept, 60_000)]);
  await consumer.changeInvisibleDuration(await next(), 0);
  await outlast(2500);
  await consumer.ack(kept);
  expect({ next: bodyOf(await next()), returned: await returned() }).toEqual({ next: 'sooner', returned: ['sooner'] });
});

it('settling twice, or after the time is over, brings back no message that was acknowledged', async () => {
  const { consumer, next, returned, outlast, group, dead } = await simpleStage(['twice', 'dead', 'late']);
  const twice = await next();
  await Promise.all([consumer.ack(twice), consumer.ack(twice), consumer.deadLetter(twice)]);
  await expect(consumer.changeInvisibleDuration(twice, 0)).rejects.toMatchObject({ code: 'ILLEGAL_STATE' });
  const rejected = await next({ invisibleTimeMs: 3000 });
  await Promise.all([consumer.deadLetter(rejected), consumer.deadLetter(rejected), consumer.ack(rejected)]);
  const late = await next({ invisibleTimeMs: 1000 });
  await consumer.ack(await next());
  for (const settle of [
    () => consumer.changeInvisibleDuration(late, 0),
    () => consumer.deadLetter(late),
    () => consumer.ack(late),
  ]) {
    await expect(settle()).rejects.toMatchObject({ code: 'INVISIBLE_TIME_OVER' });
  }
  await Promise.all([outlast(2000), dead(1)]);
  expect({ returned: await returned(), dead: (await cluster.deadLetters(group)).map(bodyOf) }).toEqual({
    returned: ['late'],
    dead: ['dead'],
  });
});

it("messages of the group's retry topic, such as redriven ones, are received, come back and are committed", async () => {
  const { consumer, next, group, topic } = await simpleStage([]);
  const retryTopic = `%RETRY%${group}`;
  await until(async () => (await cluster.queues(retryTopic)).length > 0);
  await cluster.publish(retryTopic, [{ body: 'redriven', properties: { RETRY_TOPIC: topic } }]);
  const first = await next();
  await consumer.changeInvisibleDuration(first, 50);
  const second = await next();
  await consumer.ack(second);
  await cluster.waitForIdle(group, retryTopic);
  expect([first, second].map(({ topic, reconsumeTimes }) => [topic, reconsumeTimes])).toEqual([
    [topic, 0],
    [topic, 1],
  ]);
});

it('receive gives nothing at its timeout and at shutdown, and is refused afterwards', async () => {
  const { consumer } = await simpleStage([]);
  expect(await consumer.receive({ timeoutMs: 0 })).toEqual([]);
  const waiting = consumer.receive({ timeoutMs: 600_000 });
  await sleep(10);
  await consumer.shutdown();
  expect(await waiting).toEqual([]);
  await expect(consumer.receive()).rejects.toMatchObject({ code: 'ILLEGAL_STATE' });
});

(cluster.version === '4.9.7' ? test : test.skip)('4.9 is refused at the start', async () => {
  await expect(simpleStage([])).rejects.toThrow(/does not have POP.*DefaultLitePullConsumer/);
});
