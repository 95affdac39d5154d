import { RequestCode, until, useCluster } from '../../scripts/scenario';
import { failureOf, numbered, pushConsumer, started, startProducer } from '../client/clients.fixture';

const cluster = useCluster();
const PATIENT = { timeoutMs: 30_000 };
let instances = 0;

const start = ({ namesrvAddr } = cluster, options = {}) =>
  startProducer({ namesrvAddr, instanceName: `rpc-${instances++}`, ...options });

/** A service that answers each request with its body in capitals, after `before(request)`. */
async function service({ before = () => undefined, via = cluster, namespace = undefined } = {}) {
  const topic = cluster.newTopicName();
  await cluster.createTopic({ name: namespace ? `${namespace}%${topic}` : topic, queues: 1, brokers: 2 });
  const replier = await start(via, { namespace });
  const outcomes = [];
  const listener = async (request) => {
    await before(request);
    const reply = {
      body: String(request.body).toUpperCase(),
      tags: 'answer',
      properties: { to: request.msgId },
      flag: 7,
    };
    outcomes.push(await replier.reply(request, reply));
  };
  const options = { namesrvAddr: cluster.namesrvAddr, namespace, consumerGroup: cluster.newGroup() };
  const consumer = await started(pushConsumer(options, topic, { listener }));
  const ask = async (producer, body, given = PATIENT) => String((await producer.request({ topic, body }, given)).body);
  const stop = () => consumer.shutdown().then(() => replier.shutdown());
  return { topic, replier, consumer, outcomes, ask, [Symbol.asyncDispose]: stop };
}

test.concurrent.each([undefined, 'ns'])('each request gets its own reply, in the namespace %s', async (namespace) => {
  await using server = await service({ namespace });
  await using producer = await start(cluster, { namespace });
  const reply = await producer.request({ topic: server.topic, body: '你好 a' }, PATIENT);
  const properties = { to: server.consumer.seen[0].msgId };
  expect(reply.toJSON()).toMatchObject({ body: '你好 A', tags: 'answer', flag: 7, properties });
  expect(reply.storeHost).toBe(cluster.addressOf(reply.messageQueue.brokerName));

  const bodies = [...numbered('q', 200), 'compressed'.repeat(1000)];
  const answers = await Promise.all(bodies.map((body) => server.ask(producer, body)));
  expect(answers).toEqual(bodies.map((body) => body.toUpperCase()));
  expect(producer.status()).toMatchObject({ counters: { answered: 202 }, pendingRequests: 0, problems: [] });
});

test.concurrent('producers that share connections get their own replies, also after one has left', async () => {
  await using server = await service();
  const options = { instanceName: server.topic, checkTransaction: () => 'UNKNOWN' };
  await using first = await start(cluster, options);
  await using second = await start(cluster, options);
  expect(first.status().clientId).toBe(second.status().clientId);
  expect(await Promise.all([server.ask(first, 'a'), server.ask(second, 'b')])).toEqual(['A', 'B']);
  await first.shutdown();
  expect(await Promise.all([server.ask(second, 'c'), server.ask(second, 'd')])).toEqual(['C', 'D']);
});

test.concurrent('a reply finds a requester that has reconnected since its request', async () => {
  await using faults = await cluster.faults();
  await using server = await service({ before: ({ body }) => String(body) === 'cut' && faults.cutConnections() });
  await using producer = await start(faults);
  for (const body of ['first', 'cut', 'last']) expect(await server.ask(producer, body)).toBe(body.toUpperCase());
});

test.concurrent(
  'replies come again after a broker has forgotten the requester at the close of an old connection',
  async () => {
    await using faults = await cluster.faults();
    await using server = await service();
    await using producer = await start(faults);
    await server.ask(producer, 'a');
    faults.cutConnections();
    await Promise.all([server.ask(producer, 'b'), server.ask(producer, 'c')]);
    const clientID = server.consumer.seen[0].properties.REPLY_TO_CLIENT;
    for (const broker of cluster.brokerNames) {
      await cluster.call(
        broker,
        RequestCode.HEART_BEAT,
        {},
        { clientID, producerDataSet: [{ groupName: server.topic }] },
      );
      await cluster.call(broker, RequestCode.UNREGISTER_CLIENT, { clientID, producerGroup: server.topic });
    }
    expect(await server.ask(producer, 'd')).toBe('D');
  },
);

test.concurrent("a reply goes by way of another broker when the request's own is down", async () => {
  await using faults = await cluster.faults();
  const before = ({ messageQueue }) => faults.refuseConnections(messageQueue.brokerName);
  await using server = await service({ before, via: faults });
  await using producer = await start();
  expect(await server.ask(producer, 'a')).toBe('A');
});

test.concurrent('a timeout or an abort leaves nothing behind, and a late reply does no harm', async () => {
  let [isHeld, isLeft] = [true, false];
  const before = ({ body }) => until(() => (String(body) === 'left' ? isLeft : !isHeld));
  await using server = await service({ before });
  await using producer = await start();
  const stopping = new AbortController();
  const aborted = failureOf(server.ask(producer, 'aborted', { ...PATIENT, signal: stopping.signal }));
  await until(() => server.consumer.seen.length === 1);
  stopping.abort();
  expect(await aborted).toBe(stopping.signal.reason);
  const timeouts = await Promise.all(
    ['late', 'left'].map((it) => failureOf(server.ask(producer, it, { timeoutMs: 500 }))),
  );
  expect(timeouts).toMatchObject(Array(2).fill({ code: 'NO_REPLY', message: expect.stringContaining('500 ms') }));
  await until(() => server.consumer.seen.length === 3 && producer.status().pendingMessages === 0);
  expect(producer.status()).toMatchObject({ pendingRequests: 0, counters: { timedOut: 2, answered: 0 } });

  isHeld = false;
  await until(() => server.outcomes.length === 2);
  expect(await server.ask(producer, 'next')).toBe('NEXT');
  await until(() => server.outcomes.length === 3);
  await producer.shutdown();
  isLeft = true;
  await until(() => server.outcomes.length === 4);
  expect(server.outcomes).toEqual([true, true, true, false]);
});

test.concurrent('what is not a request, or not a reply, is refused', async () => {
  const topic = await cluster.createTopic({ queues: 1 });
  await cluster.publish(topic, [
    'plain',
    { body: 'x', properties: { REPLY_TO_CLIENT: 'a', CLUSTER: 'DefaultCluster' } },
  ]);
  const [plain, request] = await cluster.messages(topic);
  await using producer = await start();
  await expect(producer.reply(plain, { body: 'x' })).rejects.toThrow(/no REPLY_TO_CLIENT property/);
  await expect(producer.reply('id', { body: 'x' })).rejects.toThrow(/a message that a consumer received/);
  await expect(producer.reply(request, 'x')).rejects.toThrow(/an object with a body/);
  await expect(producer.reply(request, { body: 'x', delayMs: 5 })).rejects.toThrow(/cannot have delayMs/);
  await expect(producer.request([{ topic, body: 'x' }])).rejects.toThrow(/not a batch/);
  await expect(producer.request({ topic, body: 'x' }, { timeout: 1 })).rejects.toThrow(/Write timeoutMs/);
  await expect(producer.request({ topic, body: '' })).rejects.toThrow(/body is empty/);
});
