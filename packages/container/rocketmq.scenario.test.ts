import { setTimeout as sleep } from 'node:timers/promises';
import { FatalListenerStartupError, rocketMQSource } from '.';
import { RequestCode, startOwnCluster, until, useCluster } from '../../scripts/scenario';
import { MessageSelector } from '../protocol/selector';
import { createContainer, eventually, gate, numbers, startContainer } from './container.fixture';
import { containerContract, expectRestartLosesNothing } from './contract.fixture';

async function stageOn(cluster, { queues: count = 1, partitions = 1, missing = false } = {}) {
  const topics = Array.from({ length: count }, () => cluster.newTopicName());
  const consumerGroup = cluster.newGroup();
  const sourceOptions = { namesrvAddr: cluster.namesrvAddr, consumerGroup, topics };
  const stage = {
    queues: topics,
    sourceOptions,
    source: rocketMQSource(sourceOptions),
    secondSource: rocketMQSource({ ...sourceOptions, instanceName: 'second' }),
    create: () => Promise.all(topics.map((name) => cluster.createTopic({ name, queues: partitions }))),
    publish: (bodies, { queue = topics[0], headers } = {}) =>
      cluster.publish(
        queue,
        bodies.map((body) => ({ body, properties: headers })),
      ),
    deadLetters: async () => (await cluster.deadLetters(consumerGroup)).map(({ body }) => String(body)),
    async backlog() {
      let sum = 0;
      for (const topic of [...topics, `%RETRY%${consumerGroup}`]) {
        for (const queue of await cluster.queues(topic)) sum += await cluster.maxOffset(queue);
        for (const offset of await cluster.committed(consumerGroup, topic)) sum -= offset;
      }
      return sum;
    },
  };
  if (!missing) await stage.create();
  return stage;
}

const cluster = useCluster();

describe('the contract on RocketMQ', () => containerContract((options) => stageOn(cluster, options), cluster.delayMs));

describe('rocketMQSource', () => {
  test.concurrent('workers added while running all get work, also when messages come one by one', async () => {
    const { source, publish } = await stageOn(cluster);
    const done = gate();
    await using container = await startContainer({ source, listener: () => done });
    container.setConcurrentConsumers(40);
    for (let count = 1; count <= 40; count++) {
      await publish(['a']);
      await eventually(() => expect(container.status().busyConsumers).toBe(count));
    }
    done.open();
  });

  test.concurrent('a topic may have a selector, and a delivery carries its MessageExt', async () => {
    const { sourceOptions, queues } = await stageOn(cluster);
    const seen = [];
    await using _ = await startContainer({
      source: rocketMQSource({ ...sourceOptions, topics: { [queues[0]]: 'paid' } }),
      listener: ({ payload, message, messageId }) => seen.push([payload, message.tags, messageId]),
    });
    const [, paid] = await cluster.publish(queues[0], [
      { body: 'a', tags: 'new' },
      { body: 'b', tags: 'paid' },
    ]);
    await eventually(() => expect(seen).toEqual([['b', 'paid', paid.msgId]]));
  });

  test.concurrent('requeues end in the dead-letter topic after maxReconsumeTimes', async () => {
    const stage = await stageOn(cluster);
    const attempts = [];
    await using _ = await startContainer({
      source: rocketMQSource({ ...stage.sourceOptions, maxReconsumeTimes: 1 }),
      listener: ({ attempt, nack }) => attempts.push(attempt) && nack(),
    });
    await stage.publish(['a']);
    await eventually(async () => expect(await stage.deadLetters()).toEqual(['a']));
    expect(attempts).toEqual([1, 2]);
  });

  test.concurrent('consumeOrderly keeps each queue in order across workers and failures', async () => {
    const stage = await stageOn(cluster, { partitions: 2 });
    const seen = [[], []];
    await using _ = await startContainer({
      source: rocketMQSource({ ...stage.sourceOptions, consumeOrderly: true }),
      concurrentConsumers: 8,
      listener: async ({ message: { messageQueue, queueOffset }, attempt }) => {
        await sleep(4 - (queueOffset % 5));
        if (queueOffset === 3 && attempt === 1) throw new Error('boom');
        seen[messageQueue.queueId].push(String(queueOffset));
      },
    });
    await stage.publish(numbers(40));
    await eventually(() => expect(seen).toEqual([numbers(20), numbers(20)]));
  });

  test.concurrent('consumeOrderly lets no call overlap one that was acknowledged early, or aborted', async () => {
    const stage = await stageOn(cluster);
    const seen = [];
    const [first, second] = [gate(), gate()];
    const holds = [first, second];
    await using _ = await startContainer({
      source: rocketMQSource({ ...stage.sourceOptions, consumeOrderly: true }),
      concurrentConsumers: 2,
      listener: ({ payload, ack, signal }) => {
        seen.push({ payload, signal });
        if (payload === 'a') ack();
        return holds.shift();
      },
    });
    const expectOnly = async (payloads) => {
      await eventually(() => expect(seen).toHaveLength(payloads.length));
      await sleep(200);
      expect(seen.map(({ payload }) => payload)).toEqual(payloads);
    };
    await stage.publish(['a', 'b']);
    await expectOnly(['a']);
    first.open();
    await eventually(async () => expect(await stage.backlog()).toBe(1));
    await cluster.resetOffset(stage.sourceOptions.consumerGroup, stage.queues[0], 'begin');
    await eventually(() => expect(seen[1].signal.aborted).toBe(true));
    await expectOnly(['a', 'b']);
    second.open();
    await expectOnly(['a', 'b', 'a', 'b']);
  });

  test.concurrent('stop during a retry backoff uses up no attempt, so nothing becomes a dead letter', async () => {
    const stage = await stageOn(cluster);
    const attempts = [];
    await using container = await startContainer({
      source: rocketMQSource({ ...stage.sourceOptions, maxReconsumeTimes: 0 }),
      retry: { maxAttempts: 5, backoffMs: 600_000 },
      listener: ({ attempt }) => attempts.push(attempt) === 1 && Promise.reject(new Error('boom')),
    });
    await stage.publish(['a']);
    await eventually(() => expect(attempts).toEqual([1]));
    await container.stop();
    expect(await stage.deadLetters()).toEqual([]);
    await container.start();
    await eventually(() => expect(attempts).toEqual([1, 1]));
  });

  test.concurrent.each(['a free worker', 'a try in place', 'its converter'])(
    'consumeOrderly starts no call without the lock on a message that waited for %s',
    async (waitsFor) => {
      const stage = await stageOn(cluster, { partitions: 2 });
      await using relay = await cluster.faults();
      const [hold, began] = [gate(), gate()];
      const seen = [];
      const options = { namesrvAddr: relay.namesrvAddr, consumeOrderly: true, orderlyLeaseMs: 2000 };
      const waitOnce = (step) => step === waitsFor && seen.length < 2 && (began.open(), hold);
      await stage.publish(['a', 'b']);
      await using _ = await startContainer({
        source: rocketMQSource({ ...stage.sourceOptions, ...options }),
        retry: { maxAttempts: 2, backoffMs: 0 },
        converter: (body) => (waitsFor === 'its converter' ? Promise.resolve(waitOnce(waitsFor)) : body),
        listener: async () => {
          if (seen.push('call') > 1) return;
          await waitOnce('a free worker');
          if (waitsFor === 'a try in place') await waitOnce(waitsFor).then(() => Promise.reject(new Error('boom')));
        },
      });
      await began;
      const locks = relay.intercept(RequestCode.LOCK_BATCH_MQ, () => answered);
      const answered = gate();
      await sleep(2000);
      const before = seen.length;
      hold.open();
      await sleep(300);
      expect(seen).toHaveLength(before);
      locks.remove();
      answered.open();
      await eventually(async () => expect(await stage.backlog()).toBe(0));
    },
  );

  test.concurrent(
    'a queue is handed on while a call on a message that is already acknowledged still runs',
    async () => {
      const stage = await stageOn(cluster);
      const [hold, began] = [gate(), gate()];
      const listener = () => (began.open(), hold);
      const options = { acknowledgeMode: 'NONE', shutdownTimeoutMs: 600_000 };
      await using container = await startContainer({ source: stage.source, listener, ...options });
      await stage.publish(['a']);
      await began;
      void container.stop();
      const seen = [];
      await using _ = await startContainer({
        source: stage.secondSource,
        listener: ({ payload }) => seen.push(payload),
      });
      await stage.publish(['b']);
      await eventually(() => expect(seen).toEqual(['b'])).finally(hold.open);
    },
  );

  test.concurrent('one queue fills a batch that is larger than its usual buffer', async () => {
    const stage = await stageOn(cluster);
    const sizes = [];
    await using _ = await startContainer({
      source: rocketMQSource({ ...stage.sourceOptions, pullThresholdForQueue: 10 }),
      batchSize: 100,
      receiveTimeoutMs: 600_000,
      batchListener: ({ length }) => sizes.push(length),
    });
    await stage.publish(numbers(300));
    await eventually(() => expect(sizes).toEqual([100, 100, 100]));
  });

  test.concurrent('enableTrace records each try, and whether it worked', async () => {
    const [stage, traceTopic] = [await stageOn(cluster), await cluster.createTopic()];
    await using _ = await startContainer({
      source: rocketMQSource({ ...stage.sourceOptions, enableTrace: true, traceTopic }),
      retry: { maxAttempts: 2, backoffMs: 0 },
      // What a container's listener returns means nothing.
      listener: ({ attempt }) => (attempt === 1 ? Promise.reject(new Error('boom')) : 'RECONSUME_LATER'),
    });
    const [{ msgId }] = await stage.publish(['a']);
    const records = await until(async () => {
      const all = (await cluster.messages(traceTopic)).flatMap(({ body }) => String(body).split('\u0002'));
      const ofMessage = all.map((text) => text.split('\u0001')).filter((fields) => fields.includes(msgId));
      return ofMessage.length === 4 && ofMessage;
    }, 'the records');
    const after = records.filter(([type]) => type === 'SubAfter');
    expect(after.map(([, , , , success]) => success).sort()).toEqual(['false', 'true']);
  });

  // The mock does not pass this request on to a member.
  (cluster.kind === 'real' ? test.concurrent : test.skip)(
    'a message that an operator has consumed directly goes through the converter, and is never retried',
    async () => {
      const stage = await stageOn(cluster);
      const [{ consumerGroup }, [topic]] = [stage.sourceOptions, stage.queues];
      const seen = [];
      const listener = ({ payload }) => seen.push(payload) === 3 && Promise.reject(new Error('boom'));
      await using container = await startContainer({ source: stage.source, listener });
      await stage.publish(['a']);
      await eventually(async () => expect(await stage.backlog()).toBe(0));
      const [{ offsetMsgId: msgId }] = await cluster.messages(topic);
      const [clientId] = await cluster.members(consumerGroup);
      const fields = { consumerGroup, clientId, msgId, brokerName: 'broker-a', topic };
      const consume = async () =>
        String((await cluster.call('broker-a', RequestCode.CONSUME_MESSAGE_DIRECTLY, fields)).body);
      expect(await consume()).toContain('CR_SUCCESS');
      expect(await consume()).toContain('CR_LATER');
      expect(container.status()).toMatchObject({ busyConsumers: 0, unsettled: 0 });
      await container.stop();
      expect({ seen, backlog: await stage.backlog() }).toEqual({ seen: ['a', 'a', 'a'], backlog: 0 });
    },
  );

  test.concurrent('options that the container owns or cannot honour are refused', async () => {
    const { sourceOptions } = await stageOn(cluster);
    expect(() => rocketMQSource({ ...sourceOptions, consumeConcurrency: 4 })).toThrow(/concurrentConsumers/);
    expect(() => rocketMQSource({ ...sourceOptions, topics: {} })).toThrow(/topics must not be empty/);
    const source = rocketMQSource({ ...sourceOptions, consumeOrderly: true });
    await expect(startContainer({ source, batchListener() {}, batchSize: 2 })).rejects.toThrow(/consumeOrderly/);
  });

  test.concurrent('start waits for a name server that is down', async () => {
    const stage = await stageOn(cluster);
    await using relay = await cluster.faults();
    const refusal = relay.intercept(RequestCode.GET_ROUTEINFO_BY_TOPIC, ({ socket }) => socket.destroy());
    const source = rocketMQSource({ ...stage.sourceOptions, namesrvAddr: relay.namesrvAddr });
    await using container = createContainer({ source, listener() {} });
    container.once('fault', () => refusal.remove());
    await container.start();
    expect(container.emitted()).toEqual(['fault', 'started']);
  });

  test.concurrent('the offset follows acknowledgements, and stays before the oldest open delivery', async () => {
    const stage = await stageOn(cluster);
    const hold = gate();
    const listener = ({ payload }) => payload === '5' && hold;
    await using _ = await startContainer({ source: stage.source, listener, concurrentConsumers: 2 });
    await stage.publish(numbers(10));
    await eventually(async () => expect(await stage.backlog()).toBe(5));
    hold.open();
    await eventually(async () => expect(await stage.backlog()).toBe(0));
  });

  test.concurrent('a selector that the broker refuses is fatal', async () => {
    const { sourceOptions, queues } = await stageOn(cluster);
    const topics = { [queues[0]]: MessageSelector.bySql('amount >') };
    const container = createContainer({ source: rocketMQSource({ ...sourceOptions, topics }), listener() {} });
    await expect(container.start()).rejects.toThrow(FatalListenerStartupError);
  });

  test.concurrent('a broker crash under load loses nothing', async () => {
    await using own = await startOwnCluster();
    const stage = await stageOn(own, { partitions: 4 });
    await expectRestartLosesNothing(stage, async () => {
      await own.killServer('broker-a');
      await own.startServer('broker-a');
    });
  });
});
