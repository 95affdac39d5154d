import { DefaultMQProducer, DefaultMQPushConsumer } from '..';
import { until, useCluster } from '../../scripts/scenario';

const cluster = useCluster();

test('a JSON message that was delayed and retried is forwarded whole, and with nothing of its past', async () => {
  const [topic, audit] = await Promise.all([cluster.createTopic(), cluster.createTopic()]);
  const { namesrvAddr } = cluster;
  await using producer = new DefaultMQProducer({ producerGroup: cluster.newGroup(), namesrvAddr });
  await using consumer = new DefaultMQPushConsumer({ consumerGroup: cluster.newGroup(), namesrvAddr });
  let retried;
  consumer.subscribe(topic, '*', ([message]) =>
    message.reconsumeTimes === 0 ? 'RECONSUME_LATER' : (retried = message),
  );
  await Promise.all([producer.start(), consumer.start()]);
  const fields = { tags: 'paid', keys: ['a', 'b'], shardingKey: 'user-1', flag: 5 };
  const properties = { traceparent: '00-1-2-01', TENANT: 'north', __TypeId__: 'Order' };
  await producer.send({ topic, json: { id: 2n ** 63n - 1n }, ...fields, properties, delayLevel: 1 });
  await until(() => retried, 'the retry');

  await expect(producer.send({ ...retried, topic: audit })).rejects.toThrow(/Send message.copyTo\(topic\)/);
  await expect(producer.send([retried])).rejects.toThrow(/Send message.copyTo\(topic\)/);
  await expect(producer.send({ topic: audit, body: '1', properties: retried.properties })).rejects.toThrow(
    /userProperties/,
  );
  await producer.send(retried.copyTo(audit));

  const copy = await until(async () => (await cluster.messages(audit))[0], 'the copy');
  expect(copy).toMatchObject({ ...fields, topic: audit, reconsumeTimes: 0 });
  expect(copy.userProperties).toEqual(properties);
  expect(copy.body.toString()).toBe('{"id":9223372036854775807}');
  expect(copy.json()).toEqual({ id: 2n ** 63n - 1n });
  expect(copy.msgId).not.toBe(retried.msgId);
});
