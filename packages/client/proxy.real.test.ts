import { randomBytes } from 'node:crypto';
import { MessageSelector, MQAdmin } from 'rocketmq-remoting';
import { startCluster } from '../../scripts/cluster';
import { defaultVersion } from '../../scripts/java';
import { RequestCode, until } from '../../scripts/scenario';
import { Relay } from '../../scripts/scenario/relay';
import { cli } from '../cli/cli.fixture';
import { exerciseTransactions } from '../producer/features.fixture';
import { VERSION_5 } from '../protocol/codes';
import {
  bodiesOf,
  exerciseEveryConsumer,
  failureOf,
  numbered,
  patient,
  pullConsumer,
  pushConsumer,
  received,
  started,
  startProducer,
  stateOf,
} from './clients.fixture';

(defaultVersion() === '4.9.7' ? describe.skip : describe)("the proxy's remoting port, with two brokers behind", () => {
  let cluster, direct, proxied, admin, producer;

  beforeAll(async () => {
    cluster = await startCluster({ brokers: 2, proxy: true, brokerConfig: { autoCreateTopicEnable: 'false' } });
    direct = { ...patient, namesrvAddr: cluster.namesrvAddr };
    proxied = { namesrvAddr: cluster.proxyAddr };
    admin = new MQAdmin(direct);
    producer = await startProducer(proxied);
  }, 180_000);
  afterAll(() => Promise.all([admin?.shutdown(), producer?.shutdown(), cluster?.stop()]));

  // These wait side by side: a proxy remembers for 20 s that a topic, or a retry topic, was missing.
  test.concurrent('every consumer and the producer work, on both brokers, by way of the proxy alone', async () => {
    const addresses = new Set();
    const consumer = { ...proxied, rpcHook: { doBeforeRequest: (address) => void addresses.add(address) } };
    const deliveries = await exerciseEveryConsumer({ topic: 'orders', prefix: 'proxied', consumer, admin: direct });
    expect(new Set(deliveries.map((message) => message.messageQueue.brokerName)).size).toBe(2);
    expect([...addresses]).toEqual([cluster.proxyAddr]);
  });

  test.concurrent('a topic that does not exist yet is only a warning, and is read once it does', async () => {
    await using consumer = await started(pushConsumer({ ...proxied, consumerGroup: 'patient' }, 'later'));
    expect(consumer.status().problems).toMatchObject([{ code: 'TOPIC_NOT_FOUND' }]);
    await admin.createTopic('later', { queues: 1 });
    await using sender = await startProducer(direct);
    await sender.send({ topic: 'later', body: 'at last' });
    await until(() => consumer.seen.length > 0, stateOf(consumer), 60_000);
  });

  test.concurrent('a topic that is created while its group is down is read from its beginning', async () => {
    const options = { ...proxied, consumerGroup: 'early', consumeFromWhere: 'CONSUME_FROM_MAX_OFFSET' };
    await (await started(pushConsumer(options, 'meanwhile'))).shutdown();
    await admin.createTopic('meanwhile', { queues: 1 });
    await using sender = await startProducer(direct);
    await sender.send({ topic: 'meanwhile', body: 'first' });
    await using consumer = pushConsumer(options, 'meanwhile');
    await until(() => consumer.fetchSubscribeMessageQueues('meanwhile'), 'the proxy to find the topic', 60_000);
    expect(bodiesOf(await received(await started(consumer), 1))).toEqual(['first']);
  });

  test.concurrent('dlq list prints the dead letters of a group, and refuses a misspelt one', async () => {
    const [topic, group] = ['doomed', 'mourners'];
    await admin.createTopic(topic, { queues: 1 });
    const listener = (message, context) => context.deadLetter(message);
    await using consumer = await started(pushConsumer({ ...direct, consumerGroup: group }, topic, { listener }));
    await using sender = await startProducer(direct);
    const { msgId } = await sender.send({ topic, body: 'dead' });
    await until(() => consumer.fetchSubscribeMessageQueues(`%DLQ%${group}`), 'the dead-letter topic', 60_000);
    const list = (name) => cli(proxied, ['dlq', 'list', name]);
    await until(async () => (await list(group)).stdout.includes(msgId), 'the dead letter to be listed', 60_000);
    expect(await list('mourner')).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('spelling') });
  });

  test.concurrent('a 3.9 MB message goes up and down an 8 Mbit/s link once', async () => {
    const topic = 'large';
    await admin.createTopic(topic, { queues: 1 });
    await using link = await Relay.start(new Map([['namesrv', cluster.proxyAddr]]), VERSION_5);
    link.limitBandwidth(1_000_000);
    const carried = [];
    link.intercept([RequestCode.SEND_MESSAGE_V2, RequestCode.PULL_MESSAGE], async ({ code, body, forward }) => {
      const reply = await forward();
      if (Math.max(body.length, reply?.body?.length ?? 0) > 1_000_000) carried.push(code);
    });
    const options = { namesrvAddr: link.namesrvAddr };
    await using sender = await startProducer({ ...options, sendMsgTimeoutMs: 3000 });
    await sender.send({ topic, body: randomBytes(3_900_000) });
    const reading = { ...options, consumerGroup: 'far', consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' };
    await using consumer = await started(pushConsumer(reading, topic));
    await received(consumer, 1);
    expect(carried).toEqual([RequestCode.SEND_MESSAGE_V2, RequestCode.PULL_MESSAGE]);
  });

  test.concurrent.each(['NORMAL', 'FIFO'])(
    'a %s topic takes sharding keys, however they are sent',
    async (messageType) => {
      const topic = `keyed-${messageType}`;
      await admin.createTopic(topic, { queues: 1, messageType });
      const message = { topic, body: 'x', shardingKey: 'user-7' };
      const ways = [(it) => it.send(message), (it) => it.send([message, message]), (it) => it.sendOneway(message)];
      for (const way of ways) {
        await using sender = await startProducer(proxied);
        await way(sender);
      }
      const options = { ...direct, consumerGroup: topic, consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET' };
      await using consumer = await started(pushConsumer(options, topic));
      expect((await received(consumer, 4)).map(({ shardingKey }) => shardingKey)).toEqual(Array(4).fill('user-7'));
    },
  );

  test.concurrent('transactions and recall work, and a request is refused by name', async () => {
    await admin.createTopic('ledger', { queues: 1, messageType: 'TRANSACTION' });
    await admin.createTopic('timed', { queues: 1, messageType: 'DELAY' });
    await exerciseTransactions(proxied, 'ledger');
    await producer.recall((await producer.send({ topic: 'timed', body: 'x', delayMs: 600_000 })).recallHandle);
    await using requester = await startProducer(proxied);
    const refusal = await failureOf(requester.request({ topic: 'timed', body: 'x' }, { timeoutMs: 30_000 }));
    expect(refusal).toMatchObject({ code: 'NOT_SUPPORTED', message: expect.stringContaining('proxy') });
  });

  test('a backlog of 100 MB is drained by pipelined pulls, and large live messages follow, each once', async () => {
    const [topic, count] = ['backlog', 50_000];
    await admin.createTopic(topic, { queues: 2 });
    await using filler = await startProducer(direct);
    for (let from = 0; from < count; from += 500) {
      await filler.send(numbered(from, 500).map((text) => ({ topic, body: text.padEnd(2000) })));
    }
    const inFlight = { now: 0, most: 0 };
    const isBacklogPull = ({ code, ext }) => code === RequestCode.PULL_MESSAGE && ext.suspendTimeoutMillis === 0;
    const rpcHook = {
      doBeforeRequest: (_, request) =>
        isBacklogPull(request) && (inFlight.most = Math.max(inFlight.most, ++inFlight.now)),
      doAfterResponse: (_, request) => isBacklogPull(request) && inFlight.now--,
    };
    const options = { ...proxied, consumerGroup: 'drainer', consumeFromWhere: 'CONSUME_FROM_FIRST_OFFSET', rpcHook };
    await using consumer = await started(pushConsumer(options, topic));
    await received(consumer, count);
    // Each of these wakes a long poll with a reply that fills the proxy's write buffer.
    const large = Array.from({ length: 40 }, () => ({ topic, body: randomBytes(200_000) }));
    await Promise.all(large.map((message) => filler.send(message)));
    const total = count + large.length;
    await received(consumer, total);
    await consumer.shutdown();

    expect([consumer.seen.length, new Set(consumer.seen.map(({ msgId }) => msgId)).size]).toEqual([total, total]);
    expect(inFlight.most).toBeGreaterThan(4);
    expect(consumer.faults).toEqual([]);
    expect((await admin.lag('drainer', { topic })).map(({ lag }) => lag)).toEqual([0, 0, 0, 0]);
  });

  test('SQL92 filters, and a selector that does not compile is refused though the proxy accepts it', async () => {
    const topic = 'amounts';
    await admin.createTopic(topic, { queues: 1 });
    for (const amount of ['1', '9', '3', '7']) await producer.send({ topic, body: amount, properties: { amount } });
    const consumerOf = (consumerGroup, sql) =>
      pullConsumer({ ...proxied, consumerGroup }, topic, { selector: MessageSelector.bySql(sql) });
    await using good = await started(consumerOf('good', 'amount > 5'));
    await until(() => good.status().queues.every(({ lag }) => lag === 0), stateOf(good));
    expect(bodiesOf(good.seen).sort()).toEqual(['7', '9']);
    expect(await failureOf(consumerOf('bad', 'amount >').start())).toMatchObject({ code: 'SELECTOR_REFUSED' });

    await cluster.mqadmin(['updateBrokerConfig', '-c', 'DefaultCluster', '-k', 'enablePropertyFilter', '-v', 'false']);
    await using unserved = await started(consumerOf('unserved', 'amount > 5'));
    await until(() => unserved.status().problems.some(({ message }) => /SQL92/.test(message)), stateOf(unserved));
    expect([unserved.seen, unserved.status().ready]).toEqual([[], false]);
  });
});
