import { RequestCode, ResponseCode, until, useCluster } from '../../scripts/scenario';
import { bodiesOf, failureOf, startProducer } from '../client/clients.fixture';

const cluster = useCluster();
const isV5 = cluster.version === '5.5.1';
const [onV5, onV4] = isV5 ? [test.concurrent, test.skip] : [test.skip, test.concurrent];
const SEND = RequestCode.SEND_MESSAGE_V2;
/** Long enough for a recall to be in time on a busy machine. The mock's clock is moved past it. */
const DELAY_MS = cluster.kind === 'real' ? 6000 : 60_000;

/** The topic's messages, once the one that is due last has come. */
async function afterLast(topic) {
  cluster.mock?.advanceTime(2 * DELAY_MS);
  await until(async () => bodiesOf(await cluster.messages(topic)).includes('last'));
  return bodiesOf(await cluster.messages(topic)).sort();
}

// On the mock these move one clock, so they take turns.
const onV5InTurn = isV5 && cluster.kind === 'mock' ? test : onV5;

onV5InTurn(
  'a timed message comes when it is due, unless it is recalled, and cannot be recalled afterwards',
  async () => {
    const topic = cluster.newTopicName();
    await cluster.createTopic({ name: `ns%${topic}` });
    const options = { namesrvAddr: cluster.namesrvAddr, namespace: 'ns' };
    await using producer = await startProducer(options);
    const send = (body, delay) => producer.send({ topic, body, ...delay });
    const byDelay = await send('by delay', { delayMs: DELAY_MS });
    const byTime = await send('by time', { deliverAt: (cluster.mock?.now() ?? Date.now()) + DELAY_MS });
    await using other = await startProducer({ ...options, instanceName: 'other' });
    for (const { recallHandle } of [byDelay, byTime, byDelay]) await other.recall(recallHandle);
    const last = await send('last', { delayMs: DELAY_MS + 1000 });
    if (cluster.mock) {
      const waiting = cluster.mock.delayedMessages(`ns%${topic}`);
      expect(waiting).toMatchObject([{ dueAt: expect.any(Number), message: { msgId: last.msgId } }]);
    }
    expect(await afterLast(`ns%${topic}`)).toEqual(['last']);
    const [message] = await cluster.messages(`ns%${topic}`);
    expect(message.storeTimestamp - message.bornTimestamp).toBeGreaterThanOrEqual(DELAY_MS - 5);
    expect(await failureOf(producer.recall(byDelay.recallHandle))).toMatchObject({ code: 'RECALL_TOO_LATE' });
  },
);

onV5InTurn('a recall also cancels the copy that a retried send left on another broker', async () => {
  const topic = await cluster.createTopic({ queues: 1, brokers: 2 });
  await using faults = await cluster.faults();
  faults.interceptOnce(SEND, async ({ forward, delay, socket }) => {
    await forward();
    // The two copies are then due in different seconds.
    await delay(1000);
    socket.destroy();
  });
  await using producer = await startProducer({ namesrvAddr: faults.namesrvAddr });
  const { recallHandle } = await producer.send({ topic, body: 'twice', delayMs: DELAY_MS });
  expect(producer.status().counters.retried).toBe(1);
  await producer.recall(recallHandle);
  await producer.send({ topic, body: 'last', delayMs: DELAY_MS + 1000 });
  expect(await afterLast(topic)).toEqual(['last']);
});

onV5('a broker with recall or timers turned off gives an error that names the setting', async () => {
  const topic = await cluster.createTopic();
  await using faults = await cluster.faults();
  await using producer = await startProducer({ namesrvAddr: faults.namesrvAddr });
  const message = { topic, body: 'x', delayMs: 3_600_000 };
  const { recallHandle } = await producer.send(message);
  const refuse = (request, code, remark) => faults.intercept(request, ({ reply }) => reply({ code, remark }));
  refuse(RequestCode.RECALL_MESSAGE, ResponseCode.NO_PERMISSION, 'recall failed, operation is forbidden');
  const sends = refuse(
    SEND,
    ResponseCode.SYSTEM_ERROR,
    'accurate timer message is not enabled, timerWheelEnable is false',
  );
  const naming = (setting) => ({ code: 'NOT_SUPPORTED', retriable: false, message: expect.stringContaining(setting) });
  expect(await failureOf(producer.recall(recallHandle))).toMatchObject(naming('recallMessageEnable=true'));
  expect(await failureOf(producer.send(message))).toMatchObject(naming('timerWheelEnable=true'));
  expect(sends.requests).toHaveLength(1);
  await expect(producer.recall(undefined)).rejects.toThrow(/recall handle is missing/);
  await expect(producer.recall('C0A8000100002A9F')).rejects.toThrow(/recallHandle of a send/);
});

onV4('on 4.9, delayMs works if it is one of the levels, and there is no recall', async () => {
  const topic = await cluster.createTopic({ queues: 1 });
  await using producer = await startProducer({ namesrvAddr: cluster.namesrvAddr });
  const result = await producer.send({ topic, body: 'later', delayMs: cluster.delayMs });
  const [message] = await until(async () => (await cluster.messages(topic)).length > 0 && cluster.messages(topic));
  expect(message.storeTimestamp - message.bornTimestamp).toBeGreaterThanOrEqual(cluster.delayMs - 5);
  expect(result).not.toHaveProperty('recallHandle');
  await expect(producer.send({ topic, body: 'x', delayMs: 1234 })).rejects.toThrow(`its levels: ${cluster.delayMs}.`);
  const handle = Buffer.from(`v1 ${topic} broker-a ${Date.now() + 60_000} ID`).toString('base64');
  await expect(producer.recall(handle)).rejects.toThrow(/needs RocketMQ 5.3.2/);
});

test.concurrent('a delay level above 18 is sent if the broker has it, and refused if not', async () => {
  const topic = await cluster.createTopic({ brokers: 2 });
  await using faults = await cluster.faults();
  const body = Buffer.from(`a=b\nmessageDelayLevel=${'1s '.repeat(18)}1d\n`);
  const isConfigOfB = ({ code, server }) => code === RequestCode.GET_BROKER_CONFIG && server === 'broker-b';
  faults.intercept(isConfigOfB, ({ reply }) => reply({ code: 0, body }));
  const sends = faults.intercept(SEND, () => undefined);
  await using producer = await startProducer({ namesrvAddr: faults.namesrvAddr });
  const sendTo = (brokerName) =>
    producer.send({ topic, body: 'x', delayLevel: 19 }, { queue: { topic, brokerName, queueId: 0 } });
  await expect(sendTo('broker-a')).rejects.toThrow(/has only 18 levels/);
  await sendTo('broker-b');
  expect(sends.requests.map(({ ext }) => ext.properties)).toEqual([expect.stringContaining('DELAY\u000119\u0002')]);
});
