import { SimpleConsumer } from 'rocketmq-remoting';
import { until, useCluster } from '../../scripts/scenario';
import { popStage, popTest } from '../consumer/pop/pop.fixture';
import { latch } from '../consumer/push/push.fixture';
import { collect, newAdmin, numbered } from '../producer/producer.fixture';

const cluster = useCluster();
const it = popTest(cluster);
const made = [];
afterAll(() => Promise.all(made.map((consumer) => consumer.shutdown())));
const codesOf = async (admin, group) => (await admin.diagnose(group, { observeMs: 300 })).map(({ code }) => code);

it('lag and diagnose tell busy members from paused ones, and skip refuses', async () => {
  const [{ start, group, topic }, admin, done] = [await popStage(cluster, numbered(5)), newAdmin(cluster), latch()];
  const member = await start(() => done.opened, { consumeConcurrency: 2 });
  await until(() => member.seen.length === 2);
  const row = await until(async () => (await admin.lag(group)).find((it) => it.topic === topic && it.lag === 3));
  expect(row).toMatchObject({ held: 2, owner: undefined });
  expect(await codesOf(admin, group)).toEqual(['POP_GROUP', 'MEMBER_BUSY', 'SUMMARY']);
  const queue = { topic, brokerName: row.brokerName, queueId: 0 };
  await expect(admin.skip(group, queue, 2)).rejects.toThrow(/uses POP/);

  member.pause();
  done.open();
  expect(await codesOf(admin, group)).toEqual(['PAUSED', 'POP_GROUP', 'SUMMARY']);
  member.resume();
  await until(() => member.seen.length === 5);
  expect(await codesOf(admin, group)).toEqual(['POP_GROUP', 'SUMMARY']);
});

it('messages that have come back count as lag, and a member that does not receive is a problem', async () => {
  const [{ group, topic }, admin] = [await popStage(cluster, numbered(3)), newAdmin(cluster)];
  const consumer = new SimpleConsumer({ namesrvAddr: cluster.namesrvAddr, consumerGroup: group, instanceName: group });
  made.push(consumer);
  consumer.subscribe(topic);
  await consumer.start();
  expect(await codesOf(admin, group)).toEqual(['NOT_POPPING', 'POP_GROUP', 'SUMMARY']);
  await until(async () => (await consumer.receive({ maxMessages: 1, invisibleTimeMs: 1000 })).length > 0);
  await consumer.shutdown();
  const lags = async () => Object.fromEntries((await admin.lag(group)).map((row) => [row.topic, row.lag]));
  const retries = `%RETRY%${group}_${topic}`;
  await until(async () => (await lags())[retries] === 1);
  expect(await lags()).toEqual({ [topic]: 2, [retries]: 1 });
});

it('dead letters are listed and redriven, and a reset repeats messages', async () => {
  const [{ start, group, topic, dead }, admin] = [await popStage(cluster, ['bad']), newAdmin(cluster)];
  let failing = true;
  const work = () => {
    if (failing) throw new Error('no');
  };
  const member = await start(work, { maxReconsumeTimes: 0 });
  await dead(1);
  failing = false;
  await until(async () => (await collect(admin.deadLetters(group, { topic }))).length === 1);
  await admin.redrive(group);
  await until(() => member.seen.length === 2);
  await admin.resetOffset(group, topic, 'begin');
  await until(() => member.seen.length === 3);
  expect(member.seen.map((message) => [message.topic, String(message.body)])).toEqual(Array(3).fill([topic, 'bad']));
});
