import { deflateSync } from 'node:zlib';
import { parseBody } from '../../packages/protocol/json';
import { RemotingClient } from '../../packages/remoting/remoting-client';
import { RequestCode, ResponseCode, until, useCluster } from '.';

const cluster = useCluster();

test('what is published can be read back from the queue it was put in', async () => {
  const topic = await cluster.createTopic({ queues: 2, brokers: 2 });
  const published = await cluster.publish(topic, [
    ...'abcdefgh',
    { body: deflateSync('zipped'), sysFlag: 0x301, queueId: 1, tags: 't', keys: ['k1', 'k2'], properties: { n: 5 } },
  ]);
  const stored = await cluster.messages(topic);
  expect(stored.map((m) => String(m.body))).toEqual([...'aebf', 'zipped', ...'cgdh']);
  expect(stored[4]).toMatchObject({ ...published[8], tags: 't', keys: ['k1', 'k2'], properties: { n: '5' } });
  expect(stored[7]).toMatchObject(published[3]);
});

test('waitForIdle names what is behind, and ends once that is committed', async () => {
  const [topic, group] = [await cluster.createTopic({ queues: 2 }), cluster.newGroup()];
  const [{ messageQueue }] = await cluster.publish(topic, ['a']);
  await expect(cluster.waitForIdle(group, topic, 20)).rejects.toThrow(`${topic}@broker-a#0 is at 0 of 1`);
  await cluster.commit(group, messageQueue, 1);
  await cluster.waitForIdle(group, topic);
  expect(await cluster.committed(group, topic)).toEqual([1, 0]);
});

test('dead letters are found', async () => {
  const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
  await cluster.publish(topic, ['a']);
  expect(await cluster.deadLetters(group)).toEqual([]);
  const [{ commitLogOffset }] = await cluster.messages(topic);
  const fields = { offset: String(commitLogOffset), group, delayLevel: -1, originTopic: topic };
  await cluster.call('broker-a', RequestCode.CONSUMER_SEND_MSG_BACK, fields);
  expect(String((await until(async () => (await cluster.deadLetters(group))[0])).body)).toBe('a');
});

test('the relay carries broker traffic both ways, and can answer, rewrite, drop, cut and refuse it', async () => {
  const [topic, group] = [await cluster.createTopic({ queues: 1 }), cluster.newGroup()];
  await cluster.publish(topic, ['a']);
  const faults = await cluster.faults();
  const notices = [];
  const client = new RemotingClient({ onRequest: async ({ code }) => void notices.push(code) });
  const ask = (address, code, ext, body?, ms = 10_000) => client.to(address).request({ code, ext, body }, ms);
  try {
    const route = await ask(faults.namesrvAddr, RequestCode.GET_ROUTEINFO_BY_TOPIC, { topic });
    const broker = parseBody(route.body).brokerDatas[0].brokerAddrs[0];
    const max = (ms?) => ask(broker, RequestCode.GET_MAX_OFFSET, { topic, queueId: 0 }, undefined, ms);

    const toClient = faults.intercept(RequestCode.NOTIFY_CONSUMER_IDS_CHANGED);
    const data = { groupName: group, consumeType: 'CONSUME_PASSIVELY', messageModel: 'CLUSTERING' };
    const beat = { clientID: 'me', consumerDataSet: [{ ...data, subscriptionDataSet: [] }] };
    await ask(broker, RequestCode.HEART_BEAT, {}, Buffer.from(JSON.stringify(beat)));
    await until(() => notices.includes(RequestCode.NOTIFY_CONSUMER_IDS_CHANGED));
    expect(await toClient.first).toMatchObject({ server: 'broker-a', toClient: true, ext: { consumerGroup: group } });
    expect(await cluster.members(group)).toEqual(['me']);

    faults.interceptOnce(RequestCode.GET_MAX_OFFSET, ({ reply }) => reply({ code: ResponseCode.SYSTEM_BUSY }));
    expect((await max()).code).toBe(ResponseCode.SYSTEM_BUSY);
    faults.interceptOnce(RequestCode.GET_MAX_OFFSET, async ({ forward, reply }) => {
      const real = await forward();
      reply({ ...real, ext: { offset: Number(real.ext.offset) + 10 } });
    });
    expect((await max()).ext.offset).toBe('11');
    faults.interceptOnce(RequestCode.GET_MAX_OFFSET, ({ drop }) => drop());
    await expect(max(50)).rejects.toMatchObject({ code: 'TIMEOUT' });
    faults.interceptOnce(RequestCode.GET_MAX_OFFSET, ({ socket }) => socket.destroy());
    await expect(max()).rejects.toMatchObject({ code: 'CONNECTION_FAILED' });
    await until(async () => (await cluster.members(group)).length === 0);

    await faults.refuseConnections('broker-a');
    await expect(max()).rejects.toMatchObject({ code: 'CONNECTION_FAILED' });
    await faults.heal();
    expect((await max()).ext.offset).toBe('1');
  } finally {
    client.close();
  }
});
